"""A worker's first steps. It is tied to its parent before anything slow is imported."""

import gc
import os
import sys
from collections.abc import Iterator

from .._platform import confinement, interpreter
from .._protocol import wire
from .._protocol.orders import TimedOrder, WorkerSettings
from .._version import VERSION

_NICENESS, _BACKGROUND_NICENESS = 3, 6  # where cores are short, the event loop goes first


def main(parent: int, versions: str, channel_name: str) -> None:
    """`versions` has the application's Python and jitactors, which glue depends on."""
    if versions != (own := f"{interpreter.version()} {VERSION}"):
        sys.exit(f"`python` has Python and jitactors {own}, but the application has {versions}")
    gc.set_threshold(50_000)  # a large module is many objects, and no cycles
    sys.setrecursionlimit(50_000)  # types nest as deeply as LLVM lets them
    channel = confinement.Channel(channel_name)
    chunks = iter(lambda: channel.receive(1 << 18), b"")
    received = filter(None, map(wire.FrameReader().feed, chunks))
    if settings := next(received, None):
        niceness = _BACKGROUND_NICENESS if settings.background else _NICENESS
        confinement.confine(parent, settings.memory_limit, niceness)
        _serve(settings, channel, received)
    os._exit(0)  # there is nothing to save, and LLVM is slow to shut down


def _serve(
    settings: WorkerSettings, channel: confinement.Channel, received: Iterator[TimedOrder]
) -> None:
    from .server import Server

    server = Server(settings)
    channel.send(wire.frame(server.context.target))
    for order in received:
        for frame in wire.frames(server.answer(order), order.is_small):
            channel.send(frame)
        del order, frame  # they may be huge
        server.tidy(channel.stays_idle)
