"""Routines that every thunk uses.

A thunk is a vectorcall function. Its last argument, the *mode*, is the tuple of keyword names. With
the low bit set, it is instead the address of the cancel byte, and asks for the GIL to be released.
"""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

from ...._language.primitives import NULL, address_of, at, function_at, inline, on_stack, unlikely
from ...._platform.layouts import (
    OVERFLOWED,
    SIGNALLED,
    WITHHELD,
    Block,
    Blocks,
    CallFrame,
    ThreadRecord,
)
from ...._platform.objects import Lease, Member, Object, Objects, Sized
from ...._platform.records import Floats, Int32, Ints, Words
from .. import host
from . import c
from .c import shared

COUNT = (1 << 63) - 1  # the bits of a vectorcall's count that are no flag
SIGNED, UNSIGNED, UNFIT = range(3)


def thunk(function: object, args: Objects, count: int, mode: int) -> Object: ...
def arm_routine(frame: CallFrame) -> None: ...


@inline
def items_of(items: Object) -> Objects:
    return at(Objects, int(items) + host.TUPLE_ITEMS)


@inline
def keywords_of(mode: int) -> Sized:
    return at(Sized, 0 if mode & 1 else mode)


@inline
def new_reference(obj: Object, slot: int) -> Object:
    """What the slot at an address holds. Without the GIL, another thread may be replacing that."""
    member = on_stack(Member)
    member.kind, member.offset, member.flags = Member.OBJECT, slot - int(obj), 0
    return c.PyMember_GetOne(obj, member)


@inline
def this_thread() -> ThreadRecord:
    return at(ThreadRecord, c.pthread_getspecific(shared.thread_key))


@inline
def ring(word: Words) -> None:
    """Ring `_runtime/doorbell.py`. Generated code does so unasked, so errno stays as it was."""
    message, errno = on_stack(Words), c.errno()
    message[0], before = int(word), errno[0]
    c.write(shared.doorbell, message, 8)
    errno[0] = before


def call(function: object, obj: Object, count: int, x: int, y: int = 0, z: int = 0) -> Object:
    """Call Python with an object, unless that is null, and then with so many of these ints.

    PyObject_CallFunction would do, but Apple's way of passing variable arguments cannot be tested.
    """
    args, numbers, made, result = on_stack(Objects, 4), on_stack(Words, 3), 0, at(Object, 0)
    args[0], numbers[0], numbers[1], numbers[2] = obj, x, y, z
    while made < count and (number := c.PyLong_FromLongLong(numbers[made])):
        made += 1
        args[made] = number
    if made == count:
        first = at(Objects, address_of(args[int(not obj)]))
        result = c.PyObject_Vectorcall(at(Object, function), first, count + (int(obj) != 0), NULL)
    while made:
        c.Py_DecRef(args[made])
        made -= 1
    return result


@inline
def call_with_objects(function: Object, one: Object, other: Object) -> Object:
    args = on_stack(Objects, 2)
    args[0], args[1] = one, other
    return c.PyObject_Vectorcall(function, args, 2, NULL)


def call_method(obj: Object, name: object, args: Objects, count: int, mode: int) -> Object:
    if not (method := c.PyObject_GetAttrString(obj, name)):
        return method
    result = c.PyObject_Vectorcall(method, args, count & COUNT, keywords_of(mode))
    c.Py_DecRef(method)
    return result


def refuse(function: Object, args: Objects, count: int, mode: int) -> Object:
    """Let Python work out what is wrong with a call, and raise it."""
    c.PyErr_Clear()
    keywords = keywords_of(mode)
    if keywords and not keywords.size:
        return c.PyObject_Vectorcall(function, args, count & COUNT, NULL)
    return call_method(function, b"_refuse", args, count, mode)


def released(module: Object, args: Objects, count: int) -> Object:
    """The builtin released(function, arguments, cancel_address)."""
    function, given = args[0], at(Sized, args[1])
    mode = c.PyLong_AsUnsignedLongLong(args[2]) | 1
    return function_at(thunk, c.PyVectorcall_Function(function))(
        function, items_of(given), given.size, mode
    )


def enter(frame: CallFrame, module: Object, lease: Lease, mode: int, calls: int) -> bool:
    """Return False, with an exception set, if the call must not start."""
    thread, guard = this_thread(), lease.guard
    if unlikely(not thread or not calls or (thread.notices and guard)):
        guarded_at = int(frame) if guard else 0
        if not (none := call(shared.prepare, module, 2, calls, guarded_at)):
            return False
        c.Py_DecRef(none)
        thread = this_thread()
    frame.type, frame.blocks, frame.state, frame.diverted = NULL, NULL, 0, 0
    frame.must_stop = frame.is_armed = False
    frame.outer, frame.thread, frame.guard = thread.frame, thread, at(Words, guard)
    frame.depth = at(Ints, thread.depth)[0]
    thread.frame = frame  # last, since a signal handler may follow it at once
    if unlikely(mode | thread.notices or thread.is_cancelled):
        poll(frame)
        if mode:
            frame.state = c.PyEval_SaveThread()
    return True


def leave(frame: CallFrame) -> bool:
    """Return False, with the exception set, if the frame has one."""
    frame.thread.frame = outer = frame.outer
    if unlikely(int(frame.type) | frame.state | int(outer) or frame.is_armed):
        disarm(frame)
        poll(outer)
        if frame.state:
            c.PyEval_RestoreThread(frame.state)
        if frame.type:
            c.PyErr_Restore(frame.type, frame.value, frame.traceback)
            return False
    return True


def should_stop(frame: CallFrame) -> bool:
    """Whether a frame, which may be null, is guarded and has a reason to stop."""
    if not frame or not frame.guard:
        return False
    is_signalled = frame.thread.notices & (SIGNALLED | WITHHELD | OVERFLOWED) != 0
    return is_signalled | frame.must_stop | frame.thread.is_cancelled


def poll(frame: CallFrame) -> None:
    """If a frame should stop, have the guards try soon."""
    if should_stop(frame):
        function_at(arm_routine, shared.arm)(frame)


def disarm(frame: CallFrame) -> None:
    """Let the thread pass checkpoints again."""
    if frame.is_armed:
        frame.guard[0] = 0
        frame.is_armed = False


@inline
def link(place: Blocks, block: Block) -> None:
    """Make a word of a list point to a kernel's block, or to null."""
    place[0] = block
    if block:
        block.link = place


@inline
def unlink(block: Block) -> None:
    """Take a kernel's block off its list, if it is on one."""
    if block.link:
        link(block.link, block.next)
        block.link = NULL


def free_blocks(head: Blocks) -> None:
    while block := head[0]:
        unlink(block)
        c.free(block)


def integer(obj: Object, out: Words) -> Int32:
    """Store an int's 64 bits. Return whether they are signed, are unsigned, or cannot hold it."""
    overflow = on_stack(Ints)
    out[0] = c.PyLong_AsLongLongAndOverflow(obj, overflow)
    if overflow[0] and (index := c.PyNumber_Index(obj)):
        out[0] = c.PyLong_AsUnsignedLongLong(index)
        c.Py_DecRef(index)
    return UNFIT if c.PyErr_Occurred() else UNSIGNED if overflow[0] else SIGNED


def real(obj: Object, out: Floats) -> bool:
    """Convert anything but an exact float. Refuse NumPy's complex numbers, which lose a part."""
    if obj.type is not c.INT and not c.PyType_IsSubtype(obj.type, c.FLOAT):
        answer = c.PyObject_CallOneArg(shared.is_complex, obj)
        c.Py_DecRef(answer)
        if answer is not c.FALSE:
            return False
    out[0] = c.PyFloat_AsDouble(obj)
    return not c.PyErr_Occurred()
