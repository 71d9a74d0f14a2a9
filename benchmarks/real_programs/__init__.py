"""Real programs for the long tests and the benchmarks, from Debian's packages.

Each is compiled with a driver from this folder, which exports `run(workload, scale)` and returns a
checksum. The results are kept in .programs/. It needs apt-get, dpkg-dev, clang, make and tcl, and
rustc for the one in Rust.
"""

import ctypes
import functools
import pathlib
import subprocess
from typing import Any, NamedTuple

DRIVERS = pathlib.Path(__file__).parent
BUILT = DRIVERS.parents[1] / ".programs"

_UNOPTIMISED = ("-O2", "-Xclang", "-disable-llvm-passes", "-c", "-emit-llvm")


class Program(NamedTuple):
    """One program, as unoptimised bitcode and as a native library."""

    bitcode: pathlib.Path
    library: pathlib.Path
    libraries: list[Any]  # for `compile`

    def native(self, name: str = "run") -> Any:
        function = ctypes.CDLL(str(self.library))[name]
        function.restype, function.argtypes = ctypes.c_int64, [ctypes.c_int64] * 2
        return function


def _run(*command: Any, folder: pathlib.Path = BUILT) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout


@functools.cache
def _apt_options() -> list[str]:
    """Source entries for the system's own Debian mirror, which leave its lists alone."""
    (BUILT / "lists" / "partial").mkdir(parents=True, exist_ok=True)
    fields = "$(REPO_URI) $(RELEASE) $(COMPONENT)"
    targets = _run("apt-get", "indextargets", "--format", fields, "Origin: Debian").splitlines()
    (BUILT / "sources.list").write_text("".join(f"deb-src {each}\n" for each in sorted({*targets})))
    places = {
        "Etc::SourceList": "sources.list",
        "Etc::SourceParts": "none",
        "State::Lists": "lists",
    }
    options = [f"-oDir::{name}={BUILT / path}" for name, path in places.items()]
    _run("apt-get", *options, "update")
    return options


def _source(package: str) -> pathlib.Path:
    folder = BUILT / package
    folder.mkdir(parents=True, exist_ok=True)
    if not any(folder.glob("*/")):
        _run("apt-get", *_apt_options(), "source", package, folder=folder)
    return next(each for each in folder.iterdir() if each.is_dir())


def _unpacked(package: str) -> pathlib.Path:
    """A binary package that holds sources. It is not installed."""
    folder = BUILT / package
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "usr").exists():
        _run("apt-get", "download", package, folder=folder)
        _run("dpkg-deb", "--extract", *folder.glob("*.deb"), folder)
    return folder / "usr"


def _is_fresh(program: Program, driver: pathlib.Path) -> bool:
    outputs = program.bitcode, program.library
    return all(each.exists() and each.stat().st_mtime > driver.stat().st_mtime for each in outputs)


def _with_clang(driver: str, flags: Any, libraries: list[str]) -> Program:
    source = DRIVERS / driver
    program = Program(BUILT / f"{source.stem}.bc", BUILT / f"lib{source.stem}.so", libraries)
    if not _is_fresh(program, source):
        BUILT.mkdir(exist_ok=True)
        compiler = ["clang++", "-std=c++17"] if driver.endswith(".cpp") else ["clang"]
        common = [*compiler, "-w", "-fPIC", *flags(), source]
        _run(*common, *_UNOPTIMISED, "-o", program.bitcode)
        _run(*common, "-O1", "-shared", "-Wl,-Bsymbolic", "-lm", "-o", program.library)
    return program


def lua() -> Program:
    def flags() -> list[Any]:
        folder = _source("lua5.4") / "src"
        (folder / "lua5.4-deb-multiarch.h").write_text('#define DEB_HOST_MULTIARCH "any"\n')
        files = sorted(each.name for each in folder.glob("*.c") if each.stem not in ("lua", "luac"))
        (folder / "whole.h").write_text("".join(f'#include "{each}"\n' for each in files))
        return ["-DLUA_CORE", "-DLUA_LIB", "-DLUA_USE_POSIX", "-I", folder]

    return _with_clang("lua.c", flags, [])


def sqlite() -> Program:
    def flags() -> list[Any]:
        folder = _source("sqlite3")
        _run("./configure", folder=folder)
        _run("make", "sqlite3.c", folder=folder)
        return ["-I", folder]

    return _with_clang("sqlite.c", flags, [])


def _jsoncpp_flags() -> list[Any]:
    folder = _source("libjsoncpp")
    return ["-I", folder / "include", "-I", folder / "src" / "lib_json"]


def jsoncpp() -> Program:
    """C++ with virtual calls and exceptions."""
    return _with_clang("jsoncpp.cpp", _jsoncpp_flags, ["stdc++"])


def queues() -> Program:
    """Threaded C++, with thread-locals of its own and of its library's."""

    def flags() -> list[Any]:
        packages = "libthread-pool-dev", "libconcurrentqueue-dev"
        return [f"-I{_unpacked(each) / 'include'}" for each in packages]

    return _with_clang("queues.cpp", flags, ["stdc++"])


def strsim() -> Program:
    """Rust with its standard library."""
    BUILT.mkdir(exist_ok=True)
    standard = list(
        pathlib.Path(_run("rustc", "--print=target-libdir").strip()).glob("libstd-*.so")
    )
    program = Program(BUILT / "strsim.bc", BUILT / "libstrsim_driver.so", standard)
    if not _is_fresh(program, driver := DRIVERS / "strsim.rs"):
        crate = next(_unpacked("librust-strsim-dev").rglob("src/lib.rs")).read_text()
        (whole := BUILT / "whole.rs").write_text(
            f"mod strsim {{\n{crate}\n}}\n{driver.read_text()}"
        )
        common = ["rustc", "-Awarnings", "-O", "-Ccodegen-units=1", whole]
        unoptimised = "-Cno-prepopulate-passes", "--crate-type=lib", "--emit=llvm-bc"
        _run(*common, *unoptimised, "-o", program.bitcode)
        _run(*common, "--crate-type=cdylib", "-o", program.library)
    return program


# Small programs of our own, which each show one thing about tiering.


def nest() -> Program:
    return _with_clang("nest.c", list, [])


def shapes() -> Program:
    return _with_clang("shapes.cpp", list, ["stdc++"])


def closures() -> Program:
    return _with_clang("closures.c", list, [])
