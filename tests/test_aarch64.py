"""What only an AArch64 process can show."""

import platform

import pytest

pytestmark = pytest.mark.skipif(platform.machine() != "aarch64", reason="it runs AArch64 code")


@pytest.mark.parametrize("kind", ["i8", "i64"])
async def test_outline_atomics(jit, kind):
    operations = {"xchg": 10, "add": 22, "and": 8, "or": 14, "xor": 6}
    source = "".join(
        f"""define {kind} @{name}(ptr %p) "target-features"="+outline-atomics,-lse" {{
          %old = atomicrmw {name} ptr %p, {kind} 10 seq_cst
          ret {kind} %old
        }}"""
        for name in operations
    )
    source += f"""define {kind} @cas(ptr %p) "target-features"="+outline-atomics,-lse" {{
      %pair = cmpxchg ptr %p, {kind} 12, {kind} 7 acq_rel acquire
      %old = extractvalue {{ {kind}, i1 }} %pair, 0
      ret {kind} %old
    }}"""
    module = await jit.compile(source)
    assert "__aarch64_cas" in (await jit.inspect(module)).assembly
    for name, expected in {**operations, "cas": 7}.items():
        cell = bytearray((12).to_bytes(8, "little"))
        assert (module[name](cell), int.from_bytes(cell, "little")) == (12, expected)


async def test_inline_assembly(jit):
    source = """define i64 @f(i64 %x) {
      %r = call i64 asm "add $0, $1, #41", "=r,r"(i64 %x)
      ret i64 %r
    }"""
    assert (await jit.compile(source))["f"](1) == 42
