"""`build`, `load`, and the format in docs/artifacts.md."""

import array
import ctypes
import hashlib
import json
import pickle
import struct

import pytest

import jitactors
from jitactors import Artifact

from ..support import ADD, COUNTER, ROOT, constant, forwarder, glibc_only, run_script, x86_only

FIRST = """
define i64 @first(ptr %items, i64 %n) {
  %item = load i64, ptr %items
  ret i64 %item
}
"""
COSINE = """
declare double @cos(double)
define double @f() {
  %value = call double @cos(double 0.0)
  ret double %value
}
"""
USES_CXX = """
declare ptr @__cxa_get_globals()
define ptr @f() {
  %value = call ptr @__cxa_get_globals()
  ret ptr %value
}
"""


def unpack(data):
    """Read the format as it is documented."""
    magic, version, size = struct.unpack_from("<8sII", data)
    assert (magic, version) == (b"JITACTOR", 1)
    assert data[-32:] == hashlib.sha256(data[:-32]).digest()
    return json.loads(data[16 : 16 + size]), data[16 + size : -32]


def pack(header, rest, version=1):
    encoded = json.dumps(header).encode()
    body = struct.pack("<8sII", b"JITACTOR", version, len(encoded)) + encoded + rest
    return body + hashlib.sha256(body).digest()


async def compiles(jit):
    return (await jit.statistics()).compiles


async def test_a_build_loads_nothing_and_a_load_compiles_nothing(jit):
    artifact = await jit.build(COUNTER)
    statistics = await jit.statistics()
    assert (statistics.compiles, statistics.modules, statistics.code_bytes) == (1, 0, 0)
    one, other = [(await jit.load(artifact))["bump"] for _ in range(2)]
    assert [one(), one(), other()] == [1, 2, 1]
    assert await compiles(jit) == 1


async def test_it_survives_bytes_and_pickle(jit):
    artifact = await jit.build("; caf\xe9 \U0001f600\n" + ADD, name="n\xe9")
    data = artifact.to_bytes()
    copies = [Artifact.from_bytes(kind(data)) for kind in (bytes, bytearray, memoryview)]
    copies += [pickle.loads(pickle.dumps(artifact, protocol)) for protocol in (0, 5)]
    for copy in copies:
        assert (copy, hash(copy), copy.to_bytes()) == (artifact, hash(artifact), data)
        assert (await jit.load(copy))["add"](2, 3) == 5
    assert await compiles(jit) == 1


async def test_pickles_name_only_what_is_public(jit):
    artifact = await jit.build(ADD)
    assert b"jitactors._" not in pickle.dumps(artifact)
    cloudpickle = pytest.importorskip("cloudpickle")
    assert b"jitactors._" not in cloudpickle.dumps(artifact)


async def test_another_process_builds_the_same_bytes_and_loads_ours(jit, tmp_path):
    (tmp_path / "add").write_bytes((await jit.build(ADD)).to_bytes())
    script = f"""
    import pathlib, jitactors
    data = pathlib.Path({str(tmp_path / "add")!r}).read_bytes()
    with jitactors.blocking.open_jit(compilers=1) as jit:
        print(jit.load(jitactors.Artifact.from_bytes(data))["add"](2, 3), jit.statistics().compiles)
        print(jit.build({ADD!r}).to_bytes() == data)
    """
    assert run_script(script) == "5 0\nTrue\n"


async def test_damaged_bytes_are_refused(jit):
    data = (await jit.build(ADD)).to_bytes()
    truncated = [data[:size] for size in range(len(data))]
    flipped = [data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in range(len(data))]
    for each in [*truncated, *flipped, data + b"\0"]:
        with pytest.raises(jitactors.JitError, match=r"damaged|not a jitactors") as caught:
            Artifact.from_bytes(each)
        assert isinstance(caught.value, ValueError)


async def test_a_newer_format_and_a_malformed_header_are_refused(jit):
    header, rest = unpack((await jit.build(ADD)).to_bytes())
    with pytest.raises(ValueError, match="has format 2; this release reads format 1"):
        Artifact.from_bytes(pack(header, rest, version=2))
    changes = [{"opt": 7}, {"signatures": {"add": "?"}}, {"sources": 1}, {"name": 1}]
    lacking = [{key: header[key] for key in header.keys() - {lost}} for lost in header]
    for each in [[], *lacking, *(header | change for change in changes)]:
        with pytest.raises(ValueError, match="header is malformed"):
            Artifact.from_bytes(pack(each, rest))
    assert Artifact.from_bytes(pack(header | {"unknown": 1}, rest)).to_bytes() == pack(header, rest)


async def test_mistakes_are_reported_by_the_half_that_can_see_them(jit):
    with pytest.raises(jitactors.CompileError):
        await jit.build("nonsense")
    with pytest.raises(jitactors.SignatureError):
        await jit.build(ADD, signatures={"add": "f64(f64, f64)"})
    artifact = await jit.build(forwarder())
    with pytest.raises(jitactors.LinkError, match=r"\bg\b"):
        await jit.load(artifact)
    with pytest.raises(TypeError, match="from_bytes"):
        await jit.load(artifact.to_bytes())
    with pytest.raises(TypeError):
        Artifact.from_bytes("text")


async def test_options_come_from_the_artifact_unless_load_gives_them(jit):
    signatures = {"first": "i64(i64[n], n: i64)"}
    built = await jit.build([ADD, FIRST], opt=1, signatures=signatures, name="built")
    artifact = Artifact.from_bytes(built.to_bytes())
    module = await jit.load(artifact)
    assert (module.name, module.opt, module["add"](-2, 1)) == ("built", 1, -1)
    assert module["first"](array.array("q", [7])) == 7
    module = await jit.load(artifact, name="loaded", signatures={"add": "u64(u64, u64)"})
    assert (module.name, module["add"].signature) == ("loaded", "u64(u64, u64)")
    assert module["first"].signature == signatures["first"]
    assert await compiles(jit) == 1


@glibc_only
async def test_libraries_are_opened_at_load(jit):
    artifact = await jit.build(USES_CXX, libraries=["no-such-library"])
    with pytest.raises(jitactors.LinkError, match="no-such-library"):
        await jit.load(Artifact.from_bytes(artifact.to_bytes()))
    assert (await jit.load(artifact, libraries=["stdc++"]))["f"]() != 0


async def test_each_load_has_its_own_imports(jit):
    artifact = await jit.build(forwarder(to="supplied_later", plus=1))
    functions = [(await jit.compile(constant(10)))["f"], jitactors.callback("i64()", lambda: 20)]
    before = await compiles(jit)
    modules = [await jit.load(artifact, imports={"supplied_later": each}) for each in functions]
    assert [each["f"]() for each in modules] == [11, 21]
    assert await compiles(jit) == before


@pytest.mark.parametrize(("declared", "builds"), [(None, 2), (["cos"], 1)])
async def test_an_import_named_like_a_builtin_is_called(jit, declared, builds):
    artifact = Artifact.from_bytes((await jit.build(COSINE, imports=declared)).to_bytes())
    module = await jit.load(artifact, imports={"cos": jitactors.callback("f64(f64)", lambda x: 9)})
    assert module["f"]() == 9
    assert await compiles(jit) == builds
    assert (await jit.load(artifact))["f"]() == 1


async def test_a_loaded_module_tiers_up_and_swaps(jit):
    module = await jit.load(
        Artifact.from_bytes((await jit.build(COUNTER, opt="tiered")).to_bytes())
    )
    bump = module["bump"]
    assert (module.opt, bump()) == (0, 1)
    await jit.wait_idle()
    assert (module.opt, bump()) == (3, 2)
    await jit.reoptimize(module, opt=1)
    assert (module.opt, bump(), module.variable("count", ctypes.c_int64).value) == (1, 3, 3)
    assert await jit.free_generated_code([module]) == [module]
    await jit.reoptimize(module)
    assert bump() == 1


def bitcode(text):
    script = f"""
    import llvmlite.binding
    print(llvmlite.binding.parse_assembly({text!r}).as_bitcode().hex())
    """
    return bytes.fromhex(run_script(script))


async def test_one_from_elsewhere_is_rebuilt_from_its_sources(jit, tmp_path):
    (tmp_path / "g.ll").write_text(constant(40, "g"))
    artifact = await jit.build([forwarder(plus=2), tmp_path / "g.ll", bitcode(ADD)])
    (tmp_path / "g.ll").unlink()
    header, rest = unpack(artifact.to_bytes())
    # Its machine code must not even be read.
    rest = rest[: sum(each["size"] for each in header["sources"])] + b"foreign code"
    toolchain = header["toolchain"]
    changes = [
        {"processor": "another-cpu +feature"},
        {"toolchain": toolchain.replace("LLVM ", "LLVM 1")},
        {"toolchain": toolchain.replace(jitactors.__version__, "0.0.0")},
        {"toolchain": toolchain.rpartition(" ")[0] + " riscv64-unknown-linux-gnu"},
    ]
    for builds, change in enumerate(changes, 2):
        module = await jit.load(Artifact.from_bytes(pack(header | change, rest)))
        assert (module["f"](), module["add"](2, 3)) == (42, 5)
        assert await compiles(jit) == builds


@x86_only
@pytest.mark.parametrize(("cpu", "needs"), [("x86-64-v3", "avx2"), ("x86-64-v4", "avx512vl")])
async def test_a_fleet_build_is_used_wherever_it_can_run(jit, cpu, needs):
    async with jitactors.open_jit(compilers=1, cpu=cpu) as builder:
        artifact = await builder.build(ADD, name="add")
    assert repr(artifact) == f"<jitactors.Artifact 'add', opt=2, for {cpu}>"
    assert (await jit.load(artifact))["add"](2, 3) == 5
    with open("/proc/cpuinfo") as cpuinfo:
        assert await compiles(jit) == (0 if needs in cpuinfo.read().split() else 1)


async def test_the_stored_artifact_of_format_1_still_runs(jit):
    artifact = Artifact.from_bytes((ROOT / "tests" / "stored" / "format1.artifact").read_bytes())
    module = await jit.load(artifact, imports={"labs": jitactors.callback("i64(i64)", lambda x: 5)})
    assert (module.name, module.opt) == ("stored", 2)
    assert module["total"](array.array("q", [1, 20, 300])) == 321
    assert [module["bump"](), module["bump"](), module["imported"]()] == [1, 2, 5]
