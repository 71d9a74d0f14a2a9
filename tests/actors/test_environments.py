"""Workers start wherever the application did, and fit the cores that it may use."""

import compileall
import functools
import os
import shutil
import sys
import zipfile

import pytest

import jitactors
from jitactors._api import settings
from jitactors._platform.linux import processes
from jitactors._runtime.lifetime.lifetimes import Program
from jitactors._worker.glue import translated

from ..support import HANG, ROOT, constant, linux_only, native_only, python

APPLICATION = """
import sys
sys.path[:0] = {path!r}
import jitactors
with jitactors.blocking.open_jit(compilers=1, cache_dir="cache") as jit:
    print(jit.compile({source!r})["f"](), jit.statistics().restarts, jitactors.__path__[0])
"""


def check_application(folder, *flags, home=ROOT, **variables):
    program = APPLICATION.format(path=[str(home), *sys.path], source=constant(42))
    finished = python(*flags, "-c", program, cwd=folder, env={**os.environ, **variables})
    assert (finished.stdout, finished.stderr) == (f"42 0 {home / 'jitactors'}\n", "")


@pytest.mark.parametrize("flag", ["-I", "-E"])
def test_workers_ignore_the_environment_if_the_application_does(flag, tmp_path):
    (ignored := tmp_path / "ignored").mkdir()
    (ignored / "struct.py").write_text("raise SystemExit('imported from PYTHONPATH')")
    check_application(tmp_path, flag, PYTHONPATH=str(ignored), PYTHONHOME=str(ignored))


def test_workers_start_with_warnings_as_errors(tmp_path):
    variables = {"PYTHONWARNINGS": "error", "PYTHONWARNDEFAULTENCODING": "1"}
    check_application(tmp_path, "-Werror", **variables)


def test_workers_start_from_a_zip_file(tmp_path):
    with zipfile.ZipFile(home := tmp_path / "application.zip", "w") as archive:
        for each in (ROOT / "jitactors").rglob("*"):
            if each.suffix in (".py", ".ll"):
                archive.write(each, each.relative_to(ROOT))
    check_application(tmp_path, home=home)


def test_workers_start_from_bytecode_alone(tmp_path):
    list(map(translated.ir_of, translated.FILES))  # as when the package is built
    package = (home := tmp_path / "home") / "jitactors"
    shutil.copytree(ROOT / "jitactors", package, ignore=shutil.ignore_patterns("__pycache__"))
    assert compileall.compile_dir(package, legacy=True, quiet=1)
    for each in list(package.rglob("*.py")):
        each.unlink()
    check_application(tmp_path, home=home)


def test_no_import_waits_for_the_lock_that_an_opening_jit_holds_while_it_imports():
    program = """if True:
        import threading, jitactors
        from jitactors._platform import fork
        names = lambda: [getattr(jitactors, each) for each in jitactors.__all__]
        with fork.lock:
            (thread := threading.Thread(target=names, daemon=True)).start()
            thread.join(60)
            print(thread.is_alive())
    """
    assert python("-c", program).stdout == "False\n"


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100000}


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Sixteen cores, and a function that writes the control groups."""

    def write(groups, files):
        for name, text in {"groups": groups, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    quotas = functools.partial(processes.cpu_quotas, str(tmp_path / "groups"), str(tmp_path))
    monkeypatch.setattr(processes, "cpu_quotas", quotas)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(16))
    monkeypatch.delenv("PYTHON_CPU_COUNT", raising=False)
    return write


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {}, 16),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "1000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
        ("0::/a/b:c", {"a/cpu.max": "400000 100000", "a/b:c/cpu.max": "100000 50000"}, 2),
        ("0::/a/b", {"a/cpu.max": "400000 100000", "a/b/cpu.max": "max 100000"}, 4),
        ("0::/a", {"a/b/cpu.max": "100000 100000", "c/cpu.max": "100000 100000"}, 16),
        ("5:memory:/a\n4:cpu,cpuacct:/a\n0::/", version_1("cpu,cpuacct/a", 300000), 3),
        ("4:cpu:/outside/the/container", version_1("cpu", 200000), 2),
        ("4:cpu:/", version_1("cpu", -1), 16),
    ],
)
@linux_only
def test_cpu_quotas_limit_the_cores(host, groups, files, cores):
    host(groups, files)
    assert settings.usable_cores() == cores


@pytest.mark.parametrize(
    ("variable", "option", "cores"),
    [("3", "", 3), ("32", "", 32), ("default", "", 16), ("3", "5", 5), ("3", "default", 16)],
)
@linux_only
def test_the_count_that_python_was_told_comes_first(host, variable, option, cores, monkeypatch):
    monkeypatch.setenv("PYTHON_CPU_COUNT", variable)
    monkeypatch.setattr(sys, "_xoptions", {"cpu_count": option} if option else {})
    assert settings.usable_cores() == cores


@linux_only
async def test_the_default_number_of_compilers(host, monkeypatch):
    host("0::/", {"cpu.max": "50000 100000"})
    async with jitactors.open_jit() as jit:
        assert len(jit.compilers) == 1
    monkeypatch.setenv("PYTHON_CPU_COUNT", "3")
    async with jitactors.open_jit() as jit:
        assert len(jit.compilers) == 3


@native_only
@linux_only
async def test_only_a_background_builds_limit_counts_cpu_time(monkeypatch, caplog):
    """SIGPROF comes from the timer of CPU time, and SIGALRM from that of real time."""
    real = Program.later_unit
    monkeypatch.setattr(Program, "later_unit", lambda *a: real(*a)._replace(sources=(HANG,)))
    async with jitactors.open_jit(compilers=1, compile_timeout=0.4) as jit:
        module = await jit.compile(constant(1), opt="tiered")
        assert module["f"]() == 1
        await jit.wait_idle()
        assert (module.opt, module["f"]()) == (0, 1)
        with pytest.raises(jitactors.CompileTimeout):
            await jit.compile(HANG)
    assert [each.partition(": ")[2] for each in caplog.messages] == [
        "it was ended by SIGPROF",
        "compiling took longer than compile_timeout, which is 0.4 s",
        "it was ended by SIGALRM",
    ]
