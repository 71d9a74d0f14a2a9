"""The file from which Linux perf learns the names of generated functions.

The file has no notion of time, and perf may pick any line that covers an address. So when memory
is reused, the old lines are cancelled, and perf names the newest function at each address.
"""

import bisect
import logging
import os
import threading
from typing import NamedTuple

from .._platform import fork, processes

_NO_ADDRESS = b"0" * 16

_log = logging.getLogger("jitactors")


class _Line(NamedTuple):
    """The addresses that one line of the file covers."""

    start: int
    end: int
    position: int  # in the file
    name: str


class _Map:
    """The lines that we have written. They never move, since other code may append to the file."""

    def __init__(self) -> None:
        self.lock = threading.Lock()  # Jits in several threads share the file
        self._lines: list[_Line] = []  # sorted, and with no overlaps
        self._size = 0

    def write(self, file: int, functions: list[tuple[str, int, int]]) -> None:
        if os.fstat(file).st_size < self._size:  # someone has deleted or emptied it
            self._lines.clear()
        texts = [_text(*each) for each in functions]
        written = os.write(file, b"".join(texts))
        self._size = os.lseek(file, 0, os.SEEK_CUR)
        position = self._size - written
        stale: list[_Line] = []
        for (name, start, size), text in zip(functions, texts, strict=True):
            if position + len(text) <= self._size:  # a full disk cuts the write short
                stale += self._displace(_Line(start, start + size, position, name))
            position += len(text)
        _cancel(file, stale)

    def functions(self) -> list[tuple[str, int, int]]:
        return [(each.name, each.start, each.end - each.start) for each in self._lines]

    def _displace(self, line: _Line) -> list[_Line]:
        first = bisect.bisect_right(self._lines, line.start, key=lambda each: each.end)
        last = bisect.bisect_left(self._lines, line.end, key=lambda each: each.start)
        displaced, self._lines[first:last] = self._lines[first:last], [line]
        return displaced


def _text(name: str, start: int, size: int) -> bytes:
    return f"{start:016x} {size:x} {' '.join(name.split())}\n".encode(errors="replace")


def _cancel(file: int, lines: list[_Line]) -> None:
    import fcntl  # the package must import on systems that lack it

    fcntl.fcntl(file, fcntl.F_SETFL, 0)  # with O_APPEND, pwrite ignores the position
    for line in lines:
        os.pwrite(file, _NO_ADDRESS, line.position)


def announce(code: int, functions: list[tuple[str, int, int]], module: str) -> None:
    """Name the functions of a build, given as (name, offset from `code`, size)."""
    # Aliases share an address, and one name for it is enough.
    distinct = {at: (f"{e} [{module}]", code + at, size) for e, at, size in functions[::-1] if size}
    _append(list(distinct.values()))


def _append(functions: list[tuple[str, int, int]]) -> None:
    if not functions:
        return
    try:
        with _map.lock, open(processes.open_perf_map(), "wb", buffering=0) as file:
            _map.write(file.fileno(), functions)
    except OSError as error:
        _log.warning("cannot write the perf map: %s", error)


_map = _Map()


def _reset_in_child() -> None:
    """Write the map again for a forked child, since perf looks for it by the process's number."""
    global _map
    inherited, _map = _map.functions(), _Map()
    _append(inherited)


fork.on_fork(after_in_child=_reset_in_child)
