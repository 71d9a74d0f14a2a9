"""A damaged object file gets a LinkError, quickly and in little memory."""

import contextlib
import functools
import struct
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jitactors import LinkError
from jitactors._link import elf, layout, patch
from jitactors._platform.host import HOST
from jitactors._protocol.image import FIXUP, REQUIRED
from jitactors._worker.llvm.binding import Context, LlvmModule

from ..support import EMULATED

SOURCE = """
@count = weak global i64 1
@zeros = global [64 x i8] zeroinitializer
@tentative = common global i64 0
@table = constant [2 x ptr] [ptr @g, ptr @count], section "own"
@__start_own = external global ptr
@picked = ifunc ptr (), ptr @g
@llvm.global_ctors = appending global [1 x {i32, ptr, ptr}] [{i32, ptr, ptr} {i32 9, ptr @g, ptr null}]
declare double @outside(ptr, ptr, ptr, ptr)
define ptr @g() {
  ret ptr @tentative
}
define double @f() section ".text.f" {
  %p = call ptr @picked()
  %x = call double @outside(ptr @count, ptr @zeros, ptr @__start_own, ptr %p)
  %y = fmul double %x, 1.2345
  ret double %y
}
"""  # noqa: E501
EXTREMES = [0, 1, 2, 3, 4, 8, 0xFF, 0xFFF1, 0xFFF2, 0xFFFF, 1 << 26, 1 << 31, 1 << 63, 2**64 - 1]


@functools.cache
def real_object():
    context = Context()
    with LlvmModule(context.header + SOURCE) as module:
        return context.emit_object(module, 2)


def link(data):
    """Lay it out in every way, and patch the results as a load would."""
    obj = elf.read(data, HOST.elf_machine)
    plan = layout.LinkPlan(["f"], ["count", "__start_own"], stubbed={"g": ("g", 1)}, unwinds=True)
    images = [
        layout.cut_out(obj, HOST, layout.LinkPlan(["f"]), range(len(obj.sections)), str),
        layout.lay_out([obj], HOST, plan._replace(later=True)),
        layout.lay_out([obj], HOST, plan),
    ]
    for image in filter(None, images):
        bases = patch.bases(image, 1 << 30, 1 << 29, [1 << 28] * len(image.externals))
        patch.apply(
            HOST,
            image,
            FIXUP.iter_unpack(image.fixups),
            [bytearray(image.code), bytearray(image.data)],
            bases,
        )
    return images[-1]


@contextlib.contextmanager
def little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


def damaged(changes):
    data = bytearray(real_object())
    for position, width, value in changes:
        start = position % (len(data) // width) * width
        data[start : start + width] = struct.pack("<Q", value)[:width]
    return bytes(data)


def test_the_undamaged_object_links():
    image = link(real_object())
    assert image.externals[0] == ("outside", REQUIRED)
    assert (len(image.constructors), len(image.resolvers)) == (1, 1)


def test_a_truncated_object_is_refused():
    for length in range(0, len(real_object()), 7):
        with pytest.raises(LinkError, match="malformed"):
            link(real_object()[:length])


def test_an_extreme_in_any_word():
    real_object()
    with little_memory():
        for position in range(len(real_object()) // 8):
            for value in (1 << 26, 2**64 - 1):
                with contextlib.suppress(LinkError):
                    link(damaged([(position, 8, value)]))


CHANGES = st.tuples(
    st.integers(0, 4095),
    st.sampled_from([1, 2, 4, 8]),
    st.sampled_from(EXTREMES) | st.integers(0, 300),
)


@settings(max_examples=50 if EMULATED else 400)
@given(st.lists(CHANGES, min_size=1, max_size=6))
def test_random_damage(changes):
    data = damaged(changes)
    with little_memory(), contextlib.suppress(LinkError):
        link(data)
