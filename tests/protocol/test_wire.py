"""The worker protocol, fuzzed."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jitactors._protocol.wire import FrameReader, ProtocolError, frame, frames

LEAVES = st.none() | st.booleans() | st.integers() | st.text() | st.binary()
VALUES = st.lists(st.recursive(LEAVES, st.lists, max_leaves=8), max_size=4).map(tuple)


@given(st.lists(VALUES, max_size=3), st.integers(1, 40))
def test_frames_survive_any_chunking(values, size):
    reader = FrameReader()
    for value in values:
        data = frame(value)
        *early, last = [reader.feed(data[at : at + size]) for at in range(0, len(data), size)]
        assert (early, last) == ([None] * len(early), value)


@given(VALUES, st.data())
def test_any_changed_byte_is_noticed(value, data):
    damaged = bytearray(frame(value))
    damaged[data.draw(st.integers(0, len(damaged) - 1))] ^= data.draw(st.integers(1, 255))
    with pytest.raises(ProtocolError):
        FrameReader().feed(bytes(damaged))


@given(VALUES, st.binary(min_size=1))
def test_stray_bytes_are_never_a_value(value, noise):
    for data in (noise, noise + frame(value), frame(value) + noise):
        with contextlib.suppress(ProtocolError):
            assert FrameReader().feed(data) is None


def test_a_frame_must_hold_a_tuple():
    with pytest.raises(ProtocolError, match="tuple"):
        FrameReader().feed(frame([1]))


LARGE = {
    "bytes": (1, [bytes(range(256)) * 8000]),
    "text": (("é\udc80" * 600_000, None),),
    "list": ([(str(number), number) for number in range(3000)], b"rest"),
    "tuple": (tuple(range(3000)),),
    "dict": (0, {str(number): number for number in range(3000)}),
    "several": (b"a" * 2_000_000, [b"b" * 2_000_000, ()]),
}


@pytest.mark.parametrize("kind", LARGE)
def test_a_large_value_crosses_in_slices(kind):
    reader, sent = FrameReader(), list(frames(LARGE[kind]))
    assert max(map(len, sent)) < len(frame(LARGE[kind])) / 2
    *early, last = map(reader.feed, sent)
    assert (early, last) == ([None] * len(early), LARGE[kind])
    assert reader.feed(frame(("next",))) == ("next",)


def test_a_value_may_have_any_number_of_fields():
    value = tuple(range(3000))
    assert FrameReader().feed(b"".join(frames(value))) == value
