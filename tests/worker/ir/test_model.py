"""Blocks, instructions, types, loops and live values, with LLVM as the judge."""

import llvmlite.binding as llvm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jitactors._protocol.data_layout import DataLayout
from jitactors._worker.ir import lexer
from jitactors._worker.llvm.binding import Context

from ...programs import ir_of, needs
from . import judge

UNUSUAL = """
%0 = type { i8, [2 x { i16, <2 x float> }] }
%pair = type <{ i64, %0 }>
%x = type { i1 }
@g = global %pair zeroinitializer
declare i32 @personality(...)
declare %pair @make(ptr byval(%0), %x, ...)
define <2 x i1> @f(%pair, ptr addrspace(1) %far, <2 x i64> %v, ptr %list)
    personality ptr @personality {
  %slot = alloca %0, i32 2
  %field = extractvalue %pair %0, 1, 1, 0, 1
  %lane = extractelement <2 x float> %field, i32 1
  %wide = shufflevector <2 x float> %field, <2 x float> poison, <3 x i32> <i32 0, i32 1, i32 0>
  %many = getelementptr inbounds %pair, ptr addrspace(1) %far, <2 x i64> %v
  %near = addrspacecast ptr addrspace(1) %far to ptr
  %swap = cmpxchg weak volatile ptr %near, i32 0, i32 1 syncscope("one") acquire monotonic
  %old = atomicrmw volatile fadd ptr %near, float %lane monotonic
  %next = va_arg ptr %list, %x
  br label %loop
loop:
  %carried = phi %x [ %next, %1 ], [ { i1 true }, %again ]
  %made = invoke noundef %pair (ptr, %x, ...) @make(ptr byval(%0) %slot, %x %carried, ptr align 8
      getelementptr inbounds (i8, ptr @g, i64 8)) to label %again unwind label %caught
again:
  %chosen = select fast i1 true, float %old, float %lane
  %n = fptosi float %chosen to i8
  %copy = load volatile %x, ptr %slot
  switch i8 %n, label %loop [ i8 1, label %done ]
caught:
  %pad = landingpad { ptr, i32 } cleanup catch ptr @g
  resume { ptr, i32 } %pad
done:
  store %pair %made, ptr @g
  %r = icmp samesign ult <2 x i64> %v, splat (i64 3)
  ret <2 x i1> %r
}
"""


@pytest.mark.parametrize("seed", range(20))
def test_unusual_instructions(seed):
    assert judge.check(UNUSUAL, seed) == 1


@needs("clang++")
@pytest.mark.parametrize("flags", [("-O0",), ("-O2", "-g")], ids=" ".join)
def test_real_programs(flags):
    names = "arithmetic.c", "linkage.c", "classes.cpp", "containers.cpp"
    assert sum(judge.check(ir_of(name, "-c", *flags), name, 60) for name in names) > 5


scalars = st.sampled_from(
    ["half", "bfloat", "float", "double", "fp128", "ptr", "ptr addrspace(1)", "ptr addrspace(270)"]
) | st.integers(1, 300).map("i{}".format)
vectors = st.builds("<{} x {}>".format, st.integers(1, 70), scalars)
sized = st.recursive(
    scalars | vectors,
    lambda inner: (
        st.builds("[{} x {}]".format, st.integers(0, 5), inner)
        | st.lists(inner, max_size=4).map(", ".join).map("{{ {} }}".format)
        | st.lists(inner, max_size=4).map(", ".join).map("<{{ {} }}>".format)
    ),
)


@pytest.fixture(scope="module")
def layout():
    return Context().layout


@settings(max_examples=300)
@given(kind=sized)
def test_sizes_are_llvms(layout, kind):
    module = judge.parsed(f"@g = external global {kind}")
    theirs, data = (
        module.get_global_variable("g").global_value_type,
        llvm.create_target_data(layout),
    )
    expected = data.get_abi_size(theirs), data.get_abi_alignment(theirs)
    assert DataLayout({}, 16).of(str(theirs))[:2] == expected


@given(taken=st.lists(st.sampled_from(["j.", "j1.", "j8.", "j57.", "j", "j..c"])))
def test_a_fresh_prefix_starts_no_name(taken):
    names = [f"%{each}0" for each in taken]
    assert not any(each.startswith(lexer.fresh_prefix(*names)) for each in names)
