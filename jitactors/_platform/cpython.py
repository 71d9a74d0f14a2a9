"""Classes whose fields generated code can read, and whose instances it can implement calls for."""

import ctypes
import functools
import struct
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from .._errors import JitError
from . import objects, pages
from .host import unsupported
from .layouts import Shared
from .objects import IS_FREE_THREADED as IS_FREE_THREADED
from .records import fields, offset_of, structure

_Class = TypeVar("_Class", bound=type)

shared = structure(Shared)(doorbell=-1)

_T_ULONGLONG, _T_PYSSIZET, _READONLY = 18, 19, 1
_PY_TP_CALL, _PY_TP_DOC, _PY_TP_MEMBERS = 50, 56, 72
_BASETYPE, _HAVE_VECTORCALL = 1 << 10, 1 << 11
_METH_FASTCALL = 0x80
_WORD = 8
# Without the GIL, an object starts with its owning thread, flags, the owner's count, and the count
# of all other threads. That has two bits of state below it.
_HEADER = struct.Struct("<QIIq")
_LOCAL_COUNT, _SHARED_COUNT, _MERGED = 12, 16, 3


class _Slot(ctypes.Structure):
    _fields_ = (("slot", ctypes.c_int), ("value", ctypes.c_void_p))


class _Spec(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("size", ctypes.c_int),
        ("item_size", ctypes.c_int),
        ("flags", ctypes.c_uint),
        ("slots", ctypes.POINTER(_Slot)),
    )


class _Method(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def api(name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    """A CPython function, with types of our own: those on ctypes.pythonapi are shared."""
    if unsupported():
        return lambda *ignored: None
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def _field(obj: object, layout: Any, name: str) -> Any:
    return getattr(structure(layout).from_address(id(obj)), name)


def check_layouts() -> None:
    """Raise unless objects are laid out as thunks assume."""
    pair, tags = (None, probe := object()), (8, 10) if sys.version_info >= (3, 12) else (1, -1)
    name = _field(int, objects.TypeObject, "name")
    found = {
        "an object's type": _field(probe, objects.Object, "type") == id(object),
        "a reference count": _is_count_readable(probe),
        "a float": _field(0.5, objects.Number, "real") == 0.5,
        "an int": tuple(_field(e << 20, objects.Int, "tag") for e in (1, -1)) == tags
        and sys.int_info.bits_per_digit == 30
        and _field(2**30 - 1, objects.Int, "digit") == 2**30 - 1,
        "a tuple": _field(pair, objects.Sized, "size") == 2
        and pages.words_at(id(pair) + objects.TUPLE_ITEMS)[1] == id(probe),
        "bytes": _field(b"abc", objects.Sized, "size") == 3,
        "a type's name": name > 1 << 12 and ctypes.string_at(name) == b"int",
    }
    if unknown := [what for what, is_as_assumed in found.items() if not is_as_assumed]:
        raise JitError(
            f"jitactors does not run on this Python, {sys.version.split()[0]}: "
            f"it does not know its layout of {' or '.join(unknown)}"
        )


def _is_count_readable(obj: object) -> bool:
    own, shared = reference_counts(obj)
    before, holders = own.value + (shared.value >> 2), [obj] * 3
    return bool(own.value + (shared.value >> 2) == before + len(holders))


def keep_forever(*objects: object) -> None:
    """Keep these alive even through interpreter exit, since native code points to them."""
    api("Py_IncRef", None, ctypes.py_object)(objects)


def native(layout: Any) -> Callable[[_Class], _Class]:
    """Make a class that has `__slots__` start with the fields of a layout, for native code to read.

    If one of those is `_thunk`, calling an instance runs the vectorcall function at that address,
    or `__call__` while it is 0. Only a type made from a spec can have that on every CPython.
    """

    def rebuild(given: Any) -> Any:
        if unsupported():
            return given
        own = {name: kind for name, kind in fields(layout).items() if name not in ("head", "type")}
        held = sorted(name for name, kind in own.items() if kind != "int")
        words = [(name, _T_ULONGLONG, offset_of(layout, name), 0) for name in own.keys() - held]
        start = _from_spec(given, object, words, objects.HEADER + _WORD * len(words), _BASETYPE)
        start = type(given.__name__, (start,), {"__slots__": held})
        namespace = {k: v for k, v in vars(given).items() if k not in given.__slots__}
        namespace["__slots__"] = tuple(each for each in given.__slots__ if each not in held)
        made = type(given.__name__, (start, *given.__bases__), namespace)
        if "_thunk" not in own:
            return made
        thunk = "__vectorcalloffset__", _T_PYSSIZET, offset_of(layout, "_thunk"), _READONLY
        return _from_spec(given, made, [thunk], made.__basicsize__, _HAVE_VECTORCALL)

    return rebuild


def _from_spec(like: type, base: type, members: list[Any], size: int, flags: int) -> Any:
    """A type that is named and described `like` another."""
    names = [ctypes.create_string_buffer(name.encode()) for name, *_ in members]
    table = (structure(objects.Member) * (len(members) + 1))(
        *[(ctypes.addressof(name), *each[1:]) for name, each in zip(names, members, strict=True)]
    )
    doc = ctypes.create_string_buffer((like.__doc__ or "").encode())
    slots = [(_PY_TP_DOC, ctypes.addressof(doc)), (_PY_TP_MEMBERS, ctypes.addressof(table))]
    if flags & _HAVE_VECTORCALL and "__call__" not in vars(like):
        call = ctypes.c_size_t.from_buffer_copy(ctypes.pythonapi.PyVectorcall_Call)
        slots.append((_PY_TP_CALL, call.value))
    name = f"{like.__module__}.{like.__name__}".encode()
    spec = _Spec(name, size, 0, flags, (_Slot * (len(slots) + 1))(*[_Slot(*e) for e in slots]))
    keep_forever(spec, table, names)
    make = api("PyType_FromSpecWithBases", ctypes.py_object, ctypes.c_void_p, ctypes.py_object)
    return make(ctypes.addressof(spec), (base,))


def builtin(name: str, address: int) -> Callable[..., Any]:
    """Wrap generated code that follows METH_FASTCALL."""
    method = _Method(name.encode(), address, _METH_FASTCALL)
    keep_forever(method)
    make = api("PyCFunction_NewEx", ctypes.py_object, *[ctypes.c_void_p] * 3)
    made: Callable[..., Any] = make(ctypes.addressof(method), None, None)
    return made


def reference_counts(obj: object) -> tuple[Any, Any]:
    """Live views of its count, which is `own.value + (shared.value >> 2)`.

    To read them is no call, so it never passes the GIL on.
    """
    if not IS_FREE_THREADED:
        return ctypes.c_uint32.from_address(id(obj)), ctypes.c_ssize_t()
    own = ctypes.c_uint32.from_address(id(obj) + _LOCAL_COUNT)
    return own, ctypes.c_ssize_t.from_address(id(obj) + _SHARED_COUNT)


def count_address(obj: object) -> int:
    """That of its reference count. Without the GIL there is no one count, so this says many."""
    return ctypes.addressof(_MANY) if IS_FREE_THREADED else id(obj)


_MANY = ctypes.c_ssize_t(1 << 30)


def disown(obj: object) -> None:
    """Let any thread free a new object at once. Otherwise that waits for the one that made it.

    Only without the GIL, and no other thread may have it yet.
    """
    _, flags, own, shared = _HEADER.unpack(ctypes.string_at(id(obj), _HEADER.size))
    pages.write_data(id(obj), _HEADER.pack(0, flags, 0, (own + (shared >> 2)) << 2 | _MERGED))


_thread_state = api("PyThreadState_Get", ctypes.c_size_t)
capsule_pointer = api("PyCapsule_GetPointer", ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)
check_signals = api("PyErr_CheckSignals", ctypes.c_int)


def depth_address() -> int:
    """That of a 32-bit count which changes with the calling thread's number of Python frames."""
    state: int = _thread_state()
    return state + _depth_offset()


@functools.cache
def _depth_offset() -> int:
    """Each release moves it, so find the field of the thread state that every call lowers."""
    fields = (ctypes.c_int32 * 32).from_address(_thread_state())

    def samples(calls: int) -> list[Any]:
        return [fields[:], *samples(calls - 1)] if calls else []

    for number, (first, second, third) in enumerate(zip(*samples(3), strict=True)):
        if first - second == second - third == 1:
            return 4 * number
    raise JitError("this Python's thread state has no count of calls where jitactors looks for one")


def in_main_interpreter() -> bool:
    current, main = (api(f"PyInterpreterState_{n}", ctypes.c_void_p)() for n in ("Get", "Main"))
    return bool(current == main)


# The cycle collector finalizes all of a dead cycle at once, while another finalizer in it may yet
# use an object or revive it. One that the collector cannot see is finalized strictly last.
hide_from_collector = api("PyObject_GC_UnTrack", None, ctypes.py_object)
