"""The worker protocol, fuzzed."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jitactors._protocol import orders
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


def test_what_is_no_frame_is_refused():
    whole = frame(("value",))
    undecodable, unknown_record = whole[:12] + b"\xff" + whole[13:], frame((..., "Popen", "true"))
    for data in (undecodable, unknown_record, whole + b"more"):
        with pytest.raises(ProtocolError):
            FrameReader().feed(data)


@pytest.mark.parametrize("size", [3, 3000])
def test_records_keep_their_classes(size):
    piece = orders.Piece(b"x" * 100 * size, 2, True)
    split = orders.Split((("f", "i64()"),) * size, b"", [piece])
    answer = orders.Answer([[split, None]], [], [], False)
    received = FrameReader().feed(b"".join(frames(answer)))
    assert received == answer
    assert type(received.results[0][0].pieces[0]) is orders.Piece
    order, limit = FrameReader().feed(frame(orders.TimedOrder(orders.EmitPiece(piece), 1.5)))
    assert (type(order), order.piece, limit) == (orders.EmitPiece, piece, 1.5)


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
