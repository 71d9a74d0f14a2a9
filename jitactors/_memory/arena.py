"""One range of addresses: code in the lower half and data in the upper, in two mappings.

Invariants: no page is writable and executable. Free data is zero. Free code is traps, except in
pages that have gone back to the system. All of it lies within 2 GiB, which is as far as code can
reach for its data.
"""

import errno
import logging
import os

from .._errors import JitError
from .._platform import fork, memory, pages
from .._platform.host import HOST, SUPPORTED
from .._protocol.image import round_up
from . import code_ranges
from .free_space import FreeSpace, Span

MAX_HALF = 1 << 30
GRAIN = 16

_FORBIDDEN = (errno.EPERM, errno.EACCES, errno.ENOSYS, errno.EINVAL)

_ADVICE = {
    errno.EFBIG: "; lower memory_limit, or raise `ulimit -f`",
    errno.EMFILE: "; raise `ulimit -n`",
}

_log = logging.getLogger("jitactors")

_open_arenas: set["Arena"] = set()
_snapshots: dict["Arena", list[tuple[int, bytes]] | None] = {}  # None where the copy failed


class CodeWriter:
    """Puts bytes into code pages, and makes them safe to run."""

    def __init__(self, start: int, size: int, anonymous: bool) -> None:
        self.pages = memory.code_pages(start, size, anonymous)

    def write(self, address: int, code: bytes) -> None:
        with fork.lock:  # or the child's copy could miss code that it goes on to call
            self.pages.write(address, code)

    def detach(self, snapshot: list[tuple[int, bytes]] | None) -> None:
        """In a forked child, move to a copy of the code. With no snapshot, try to take one now."""
        try:
            self.pages.detach(self.pages.snapshot() if snapshot is None else snapshot)
        except (OSError, MemoryError) as error:
            _log.error(
                "this forked child has no copy of generated code, and must not call any: %s",
                repr(error),
            )


class Arena:
    """The two mappings, and their free space. Its owner calls it from one thread at a time."""

    def __init__(self, half: int, anonymous: bool = False, is_glue: bool = False) -> None:
        self._half = half = min(round_up(half, pages.PAGE_SIZE) + pages.PAGE_SIZE, MAX_HALF)
        self._pid = os.getpid()
        with fork.lock:
            self._map(anonymous)
            _open_arenas.add(self)
        # Every block's size and address is a multiple of its half's. Code's comes second.
        self.grains = GRAIN, self.writer.pages.grain
        self.code_space = FreeSpace(self._start, self.checkpoint, pages.PAGE_SIZE)
        self.data_space = FreeSpace(self._data_start, self._data_start + half, pages.PAGE_SIZE)
        self._range = code_ranges.add(self._start, self.checkpoint, is_glue)

    def _map(self, anonymous: bool) -> None:
        try:
            self._start = memory.map_data(2 * self._half)
        except OSError as error:
            raise JitError(
                f"cannot reserve {2 * self._half} bytes of addresses: {error}; "
                "lower memory_limit, or raise `ulimit -v` and `ulimit -d`"
            ) from None
        self._data_start = self._start + self._half
        self.checkpoint = self._data_start - pages.PAGE_SIZE  # a word that all the code can reach
        try:
            self.writer = CodeWriter(self._start, self.checkpoint - self._start, anonymous)
        except OSError as error:
            memory.unmap(self._start, 2 * self._half)
            if error.errno not in _FORBIDDEN:
                raise JitError(
                    f"cannot create a {self._half}-byte file for code: {error}"
                    + _ADVICE.get(error.errno or 0, "")
                ) from None
            raise JitError(
                f"this system does not allow executable memory ({error}). "
                f"jitactors needs it, and supports {SUPPORTED}"
            ) from None

    @property
    def inherited(self) -> bool:
        """Whether this is a forked child. Not a flag, since drops can precede the fork hooks."""
        return os.getpid() != self._pid

    @property
    def mapped_bytes(self) -> int:
        return (self.code_space.pages_in_use + self.data_space.pages_in_use) * pages.PAGE_SIZE

    def is_code(self, address: int) -> bool:
        return address < self._data_start

    def take(self, code: bool, size: int, alignment: int) -> int | None:
        """Return the address of a new block, or None if no free run fits it."""
        space = self.code_space if code else self.data_space
        if (found := space.take(size, alignment)) is None:
            return None
        address, fresh = found
        if fresh:
            try:
                memory.commit(fresh[0], fresh[1] - fresh[0])
                if code:
                    self._fill_with_traps(fresh[0], address)
                    self._fill_with_traps(address + size, fresh[1])
            except Exception:
                space.give_back(address, address + size)
                raise
        return address

    def give_back(self, start: int, end: int) -> None:
        """Free a span. This cannot fail, since the traps only help to find bugs."""
        code = self.is_code(start)
        empty = (self.code_space if code else self.data_space).give_back(start, end)
        edges: list[Span] = [(start, end)]
        if empty:
            edges = [(start, empty[0]), (empty[1], end)]
            discard = self.writer.pages.discard if code else memory.discard_pages
            discard(empty[0], empty[1] - empty[0])
        try:
            for first, last in edges:
                if code:
                    self._fill_with_traps(first, last)
                elif first < last:
                    pages.zero_data(first, last - first)
        except (OSError, MemoryError) as error:
            _log.warning("cannot fill freed code with traps: %s", repr(error))

    def _fill_with_traps(self, start: int, end: int) -> None:
        if start < end:
            # Without the lock, since a finalizer may get here. Nothing can reach this code.
            self.writer.pages.write(start, HOST.trap * ((end - start) // len(HOST.trap)))

    def close(self) -> None:
        _open_arenas.remove(self)
        code_ranges.remove(self._range)
        self.writer.pages.close()
        memory.unmap(self._start, 2 * self._half)


def _copy_before_fork() -> None:
    for arena in list(_open_arenas):
        _snapshots[arena] = None
        try:
            _snapshots[arena] = arena.writer.pages.snapshot()
        except (OSError, MemoryError) as error:
            if arena in _open_arenas:  # or else a finalizer has closed it meanwhile
                _log.error("cannot copy generated code before a fork: %s", repr(error))


def _after_fork(in_child: bool) -> None:
    while _snapshots:
        arena, snapshot = _snapshots.popitem()
        if in_child and arena in _open_arenas:
            arena.writer.detach(snapshot)


fork.hold_lock_during_fork(_copy_before_fork, _after_fork)
