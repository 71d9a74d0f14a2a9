"""A worker's first steps. It is tied to its parent before anything slow is imported."""

import gc
import os
import sys
from collections.abc import Iterator
from typing import Any

from .._platform import confinement, interpreter
from .._protocol import orders, wire
from .._version import VERSION

_NICENESS, _BACKGROUND_NICENESS = 3, 6  # where cores are short, the event loop goes first


def main(parent: int, versions: str, channel_name: str) -> None:
    """`versions` has the application's Python and jitactors, which glue depends on."""
    if versions != (own := f"{interpreter.version()} {VERSION}"):
        sys.exit(f"`python` has Python and jitactors {own}, but the application has {versions}")
    gc.set_threshold(50_000)  # a large module is many objects, and no cycles
    sys.setrecursionlimit(50_000)  # types nest as deeply as LLVM lets them
    channel = confinement.Channel(channel_name)
    received = _values(channel)
    for settings in map(orders.WorkerSettings._make, received):
        niceness = _BACKGROUND_NICENESS if settings.background else _NICENESS
        confinement.confine(parent, settings.memory_limit, niceness)
        _serve(settings, channel, received)
    os._exit(0)  # there is nothing to save, and LLVM is slow to shut down


def _values(channel: confinement.Channel) -> Iterator[tuple[Any, ...]]:
    chunks = iter(lambda: channel.receive(1 << 18), b"")
    return filter(None, map(wire.FrameReader().feed, chunks))


def _serve(
    settings: orders.WorkerSettings, channel: confinement.Channel, received: Iterator[orders.Order]
) -> None:
    from .server import Server

    server = Server(settings)
    channel.send(wire.frame(tuple(server.context.target)))
    for order in received:
        answer = tuple(server.answer(order))
        for frame in [wire.frame(answer)] if order[0] == orders.BUILD else wire.frames(answer):
            channel.send(frame)
        del order, answer, frame  # they may be huge
        server.tidy(channel.stays_idle)
