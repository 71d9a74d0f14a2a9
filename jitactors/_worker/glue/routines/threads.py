"""Thread-local variables, and destructors that run when a thread ends. None of it uses Python.

A variable gets an index when any thread first asks for it. Each thread has a table of its copies by
index, which it reads without the lock. So one key serves any number of programs.
"""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

from ...._language.primitives import (
    NULL,
    address_of,
    at,
    atomic,
    external,
    function_at,
    routine,
    unlikely,
)
from ...._platform.layouts import ThreadLocal
from ...._platform.records import Bytes, Indexed, Int32, Record, Words, embedded, size_of
from ...._protocol import glue_keys
from .. import host
from . import c, core
from .c import shared

PREFIX = glue_keys.RUNTIME
# A program's count goes up by this for each pending destructor. Its low bit says that Python waits.
_PENDING = 2


class _Copy(Record):
    address: int
    owned: int  # the same, unless a library owns it


class _Header(Record):
    """What lies before a copy that we own."""

    holders: int
    block: int


class _Destructor(Record):
    next: _Destructor
    function: int  # 0 once it has run
    argument: int
    count: Words  # its program's


class _Thread(Record):
    table: _Copy
    length: int
    next: _Thread
    link: _Link  # the word that points here
    destructors: _Destructor
    rounds: int  # how often the C library has called `_end`


class _Link(Indexed[_Thread]):
    item: _Thread


class _FreeIndex(Record):
    next: _FreeIndex
    index: int


class _Process(Record):
    key: int
    mutex: Words = embedded(8)  # for all that follows, and for changes to any thread's table
    threads: _Thread
    last_index: int
    free_indexes: _FreeIndex


_process = external(_Process, "threads.process", is_defined=True)


@routine(symbol="start.threads")
def start_threads(key: int, end: object, mutex: Words, lock: object, unlock: object) -> Int32: ...
def destroy(argument: int) -> None: ...


def _start() -> Int32:
    """The constructor. Return 0, or the number of an error."""
    return start_threads(address_of(_process.key), _end, _process.mutex, _lock, _unlock)


def _lock() -> None:
    c.pthread_mutex_lock(_process.mutex)


def _unlock() -> None:
    c.pthread_mutex_unlock(_process.mutex)


def _zeros(size: int) -> int:
    """Like the C library, this ends the process if there is no memory for a thread-local."""
    if not (memory := c.calloc(size, 1)):
        c.abort()
    return memory


def _this_thread() -> _Thread:
    if thread := at(_Thread, c.pthread_getspecific(_process.key)):
        return thread
    thread = at(_Thread, _zeros(size_of(_Thread)))
    c.pthread_setspecific(_process.key, thread)
    _lock()
    _attach(at(_Link, address_of(thread.next)), _process.threads)
    _attach(at(_Link, address_of(_process.threads)), thread)
    _unlock()
    return thread


def _attach(link: _Link, thread: _Thread) -> None:
    """Make a word of the list point to a thread, or to null."""
    link[0] = thread
    if thread:
        thread.link = link


def address(variable: ThreadLocal) -> int:
    """The address of the calling thread's copy of a variable, or 0 for an undefined weak one."""
    if unlikely(not variable):
        return 0
    thread, index = at(_Thread, c.pthread_getspecific(_process.key)), variable.index
    if unlikely(not thread or index >= thread.length or not (copy := thread.table[index].address)):
        return _first_use(variable)
    return copy


def _first_use(variable: ThreadLocal) -> int:
    thread, owned = _this_thread(), _new_copy(variable) if variable.size else 0
    found = owned if owned else c.dlsym(variable.alignment, variable.initial)
    _lock()
    index = _index_of(variable)
    if index >= thread.length:
        old, new = thread.table, at(_Copy, _zeros(2 * index * size_of(_Copy)))
        c.memcpy(new, old, thread.length * size_of(_Copy))
        thread.table, thread.length = new, 2 * index
        c.free(old)
    thread.table[index].address, thread.table[index].owned = found, owned
    _unlock()
    return found


def _new_copy(variable: ThreadLocal) -> int:
    slack = size_of(_Header) + variable.alignment - 1
    block = _zeros(variable.size + slack)
    copy = (block + slack) & -variable.alignment
    header = at(_Header, copy)[-1]
    header.holders, header.block = 1, block
    if variable.initial:
        c.memcpy(copy, variable.initial, variable.size)
    return copy


def _index_of(variable: ThreadLocal) -> int:
    """Under the lock."""
    if variable.index:
        return variable.index
    if node := _process.free_indexes:
        variable.index, _process.free_indexes = node.index, node.next
        c.free(node)
    else:
        variable.index = _process.last_index = _process.last_index + 1
    return variable.index


def retain(copy: _Header) -> None:
    atomic("add", copy[-1].holders, 1)


def release(copy: _Header) -> None:
    if copy and atomic("sub", copy[-1].holders, 1) == 1:
        c.free(copy[-1].block)


def _clear(copy: _Copy) -> None:
    owned = copy.owned
    copy.address = copy.owned = 0
    release(at(_Header, owned))


def unregister(variable: ThreadLocal, program: int) -> None:
    """Free every thread's copy as a program ends, unless the variable is another's."""
    index = variable.index
    if variable.owner != program or not index:
        return
    node = at(_FreeIndex, _zeros(size_of(_FreeIndex)))
    _lock()
    thread = _process.threads
    while thread:
        if index < thread.length:
            _clear(thread.table[index])
        thread = thread.next
    node.next, node.index = _process.free_indexes, index
    _process.free_indexes, variable.index = node, 0
    _unlock()


def at_thread_exit(function: int, argument: int, count: Words) -> Int32:
    thread, node = _this_thread(), at(_Destructor, _zeros(size_of(_Destructor)))
    node.function, node.argument, node.count = function, argument, count
    node.next, thread.destructors = thread.destructors, node
    atomic("add", count[0], _PENDING)
    return 0


def watch(count: Words) -> int:
    """Return how many destructors are pending, and have the last of them ring."""
    return atomic("or", count[0], 1) // _PENDING


def ring(word: Words) -> None:
    core.ring(word)


def _count_down(count: Words) -> None:
    if atomic("sub", count[0], _PENDING) == _PENDING + 1:
        ring(count)


def create_key(key: object, function: int, has_destructors: Bytes) -> Int32:
    if function:
        has_destructors[0] = 1
    return c.pthread_key_create(key, function)


def set_key(key: int, value: int, has_destructors: Bytes, count: Words) -> Int32:
    """Set a key. An empty entry keeps the program until the C library has run its destructor."""
    if has_destructors[0] and value:
        node = _this_thread().destructors
        while node and node.count is not count:
            node = node.next
        if not node:
            at_thread_exit(0, 0, count)
    return c.pthread_setspecific(key, value)


def _run_destructors(thread: _Thread) -> None:
    """Run the newest first. One that registers another is followed by that one."""
    atomic("add", shared.ending_threads, _PENDING)
    node = head = thread.destructors
    while node:
        if function := node.function:
            node.function = 0
            function_at(destroy, function)(node.argument)
        node = node.next if thread.destructors is head else thread.destructors
        head = thread.destructors
    _count_down(at(Words, address_of(shared.ending_threads)))


def _end(thread: _Thread) -> None:
    """The destructor of our key. The C library goes through the keys up to four times.

    Other keys' destructors may use thread-locals and programs, so those last until the last round
    that is sure to come.
    """
    c.pthread_setspecific(_process.key, thread)
    if thread.destructors:
        _run_destructors(thread)
    thread.rounds += 1
    if thread.rounds != host.KEY_ROUNDS:
        return
    c.pthread_setspecific(_process.key, NULL)
    _lock()
    _attach(thread.link, thread.next)
    _unlock()
    for index in range(thread.length):
        _clear(thread.table[index])
    node = thread.destructors
    c.free(thread.table)
    c.free(thread)
    while node:  # a program may be freed the moment that its count falls
        count, done, node = node.count, node, node.next
        c.free(done)
        _count_down(count)
