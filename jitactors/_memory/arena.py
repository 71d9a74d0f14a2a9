"""One range of addresses: code in the lower half and data in the upper, in two mappings.

Invariants: no page is writable and executable. Free data is zero. Free code is traps, except in
pages that have gone back to the system. All of it lies within 2 GiB, which is as far as code can
reach for its data.
"""

import contextlib
import ctypes
import errno
import logging
import os
import threading

from .. import _os
from .._errors import JitError
from .._link import symbols
from .._link.host import HOST, SUPPORTED
from .._link.image import round_up
from .free_space import FreeSpace, Span

MAX_HALF = 1 << 30
GRAIN = 16  # every block's size and address is a multiple of this

_FORBIDDEN = (errno.EPERM, errno.EACCES, errno.ENOSYS, errno.EINVAL)

_log = logging.getLogger("jitactors")

# Held from before a fork until after it, so that no code is written behind the snapshot's back.
# Freeing does without it: finalizers free, and they must never wait for a lock.
_fork_lock = threading.RLock()
_open_arenas: set["Arena"] = set()
_snapshots: dict["Arena", list[tuple[int, bytes]]] = {}


class Arena:
    """Its owner calls it from one thread at a time."""

    def __init__(self, half: int, anonymous: bool = False) -> None:
        self._half = half = min(round_up(half, _os.PAGE_SIZE), MAX_HALF)
        self._pid = os.getpid()
        with _fork_lock:
            self._map(anonymous)
            _open_arenas.add(self)
        if isinstance(self._code, _os.SharedCode) and self._runs_stale_code():
            self._after_write.append(self._code.map_again)
        self.code_space = FreeSpace(self._start, self._data_start, _os.PAGE_SIZE)
        self.data_space = FreeSpace(self._data_start, self._data_start + half, _os.PAGE_SIZE)

    def _map(self, anonymous: bool) -> None:
        try:
            self._start = _os.map_data(2 * self._half)
        except OSError as error:
            raise JitError(f"cannot reserve {2 * self._half} bytes of addresses: {error}") from None
        self._data_start = self._start + self._half
        try:
            call = HOST.membarrier_call
            self._after_write = [] if call is None else [_os.instruction_barrier(call)]
            self._code = self._map_code(anonymous)
        except OSError as error:
            _os.unmap(self._start, 2 * self._half)
            if error.errno not in _FORBIDDEN:
                raise JitError(
                    f"cannot create a {self._half}-byte file for code: {error}"
                ) from None
            raise JitError(
                f"this system does not allow executable memory ({error}). "
                f"jitactors needs it, and supports {SUPPORTED}"
            ) from None

    def _map_code(self, anonymous: bool) -> _os.SharedCode | _os.AnonymousCode:
        if anonymous:
            try:
                return _os.AnonymousCode(self._start, self._half)
            except OSError as error:
                _log.warning("perf will not see the names of generated functions: %s", error)
        return _os.SharedCode(self._start, self._half)

    def _runs_stale_code(self) -> bool:
        """Whether this is an emulator that keeps its translation of code after the file changes."""
        true_then_false = [symbols.find(name) for name in ("Py_IsInitialized", "PyErr_Occurred")]
        if not all(true_then_false):
            return False  # the glue will report that
        table = (ctypes.c_size_t * 2)(*true_then_false)
        _os.store_word(self._data_start, ctypes.addressof(table))
        for index in range(2):
            self.write_code(self._start, HOST.gate(self._start, self._data_start, index))
            stale: bool = ctypes.PYFUNCTYPE(ctypes.c_bool)(self._start)()
        self._code.discard(self._start, _os.PAGE_SIZE)
        _os.discard_pages(self._data_start, _os.PAGE_SIZE)
        return stale

    @property
    def inherited(self) -> bool:
        """Whether this is a forked child. Not a flag, since drops can precede the fork hooks."""
        return os.getpid() != self._pid

    @property
    def mapped_bytes(self) -> int:
        return (self.code_space.pages_in_use + self.data_space.pages_in_use) * _os.PAGE_SIZE

    def is_code(self, address: int) -> bool:
        return address < self._data_start

    def take(self, code: bool, size: int, alignment: int) -> int | None:
        """Return the address of a new block, or None if no free run fits it."""
        found = (self.code_space if code else self.data_space).take(size, alignment)
        if found is None:
            return None
        address, pages = found
        if code and pages:
            try:
                self._fill_with_traps(pages[0], address)
                self._fill_with_traps(address + size, pages[1])
            except OSError:
                self.code_space.give_back(address, address + size)
                raise
        return address

    def give_back(self, start: int, end: int) -> None:
        code = self.is_code(start)
        pages = (self.code_space if code else self.data_space).give_back(start, end)
        edges: list[Span] = [(start, end)]
        if pages:
            edges = [(start, pages[0]), (pages[1], end)]
            (self._code.discard if code else _os.discard_pages)(pages[0], pages[1] - pages[0])
        for first, last in edges:
            if code:
                self._fill_with_traps(first, last)
            elif first < last:
                _os.zero_data(first, last - first)

    def _fill_with_traps(self, start: int, end: int) -> None:
        if start < end:
            self._write(start, HOST.trap * ((end - start) // len(HOST.trap)))

    def write_code(self, address: int, code: bytes) -> None:
        """Write to a block of one's own. Any thread may run the code once this returns."""
        with _fork_lock:
            self._write(address, code)

    def _write(self, address: int, code: bytes) -> None:
        self._code.write(address, code)
        for step in self._after_write if code else ():
            step(address, len(code))

    def close(self) -> None:
        _open_arenas.remove(self)
        self._code.close()
        _os.unmap(self._start, 2 * self._half)


def _before_fork() -> None:
    _fork_lock.acquire()
    for arena in list(_open_arenas):
        with contextlib.suppress(OSError):  # a finalizer has closed it meanwhile
            _snapshots[arena] = arena._code.snapshot()


def _after_fork(in_child: bool) -> None:
    try:
        for arena, snapshot in _snapshots.items():
            if in_child and arena in _open_arenas:
                arena._code.detach(snapshot)
    finally:
        _snapshots.clear()
        _fork_lock.release()


_os.on_fork(
    before=_before_fork,
    after_in_parent=lambda: _after_fork(in_child=False),
    after_in_child=lambda: _after_fork(in_child=True),
)
