"""Classes whose fields generated code can read, and whose instances it can implement calls for."""

import ctypes
import functools
import struct
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from .._errors import JitError
from . import pages
from .host import unsupported

_Class = TypeVar("_Class", bound=type)

IS_FREE_THREADED = "free-threading" in sys.version

# Where thunks find things, as "function_index" or "tuple_items". Workers are sent a copy.
OFFSETS: dict[str, int] = {
    "is_free_threaded": int(IS_FREE_THREADED),
    "words_before_type": object.__basicsize__ // 8 - 1,
    "object_type": object.__basicsize__ - 8,
    "object_size": object.__basicsize__,  # or a float's value, or an int's count of digits
    "object_digits": object.__basicsize__ + 8,
    "type_name": object.__basicsize__ + 8,
    "tuple_items": tuple.__basicsize__,
    "bytes_data": bytes.__basicsize__ - 1,
    # NumPy's, which glue checks on the first array that it sees
    **{
        f"ndarray_{name}": object.__basicsize__ + 8 * number
        for number, name in enumerate(
            ("data", "ndim", "shape", "strides", "base", "dtype", "flags")
        )
    },
    "dtype_number": object.__basicsize__ + 12,
}

_T_ULONGLONG, _T_PYSSIZET, _READONLY = 18, 19, 1
_PY_TP_CALL, _PY_TP_DOC, _PY_TP_MEMBERS = 50, 56, 72
_BASETYPE, _HAVE_VECTORCALL = 1 << 10, 1 << 11
_METH_FASTCALL = 0x80
_WORD = 8
# Without the GIL, an object starts with its owning thread, flags, the owner's count, and the count
# of all other threads. That has two bits of state below it.
_HEADER = struct.Struct("<QIIq")
_LOCAL_COUNT, _SHARED_COUNT, _MERGED = 12, 16, 3


class _Member(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("type", ctypes.c_int),
        ("offset", ctypes.c_ssize_t),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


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


def _word(obj: object, offset: int) -> int:
    return ctypes.c_ssize_t.from_address(id(obj) + offset).value


def check_layouts() -> None:
    """Raise unless objects are laid out as thunks assume."""
    size, digits = OFFSETS["object_size"], OFFSETS["object_digits"]
    pair, tags = (None, probe := object()), (8, 10) if sys.version_info >= (3, 12) else (1, -1)
    found = {
        "an object's type": _word(probe, OFFSETS["object_type"]) == id(object),
        "a reference count": _is_count_readable(probe),
        "a float": ctypes.c_double.from_address(id(half := 0.5) + size).value == half,
        "an int": (_word(1 << 20, size), _word(-1 << 20, size)) == tags
        and sys.int_info.bits_per_digit == 30
        and ctypes.c_uint32.from_address(id(large := 2**30 - 1) + digits).value == large,
        "a tuple": (_word(pair, size), _word(pair, OFFSETS["tuple_items"] + _WORD))
        == (2, id(probe)),
        "bytes": _word(b"abc", size) == 3,
        "a type's name": _word(int, OFFSETS["type_name"]) > 1 << 12
        and ctypes.string_at(_word(int, OFFSETS["type_name"])) == b"int",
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


def native(
    prefix: str, *words: str, slots: tuple[str, ...] = (), called_through: str = ""
) -> Callable[[_Class], _Class]:
    """Extend a class that has `__slots__` with raw 64-bit `words`, and record them in OFFSETS.

    Calling an instance runs the vectorcall function whose address is in `called_through`, or
    `__call__` while that is 0. Only a type made from a spec can have that on every CPython.
    """

    def extend(base: Any) -> Any:
        if unsupported():
            return base
        offsets = {name: base.__basicsize__ + _WORD * i for i, name in enumerate(words)}
        for name in slots:  # a member descriptor's fourth field points to its definition
            member = _word(vars(base)[name], object.__basicsize__ + 3 * _WORD)
            OFFSETS[f"{prefix}_{name.lstrip('_')}_member"] = member
            OFFSETS[f"{prefix}_{name.lstrip('_')}"] = _Member.from_address(member).offset
        OFFSETS.update({f"{prefix}_{name.lstrip('_')}": at for name, at in offsets.items()})
        return _subclass(base, offsets, called_through) if words else base

    return extend


def _subclass(base: Any, offsets: dict[str, int], called_through: str) -> Any:
    members = [_Member(name.encode(), _T_ULONGLONG, at) for name, at in offsets.items()]
    doc = ctypes.create_string_buffer((base.__doc__ or "").encode())
    slots = [_Slot(_PY_TP_DOC, ctypes.addressof(doc))]
    if called_through:
        at = offsets[called_through]
        members.append(_Member(b"__vectorcalloffset__", _T_PYSSIZET, at, _READONLY))
    if called_through and "__call__" not in vars(base):
        call = ctypes.c_void_p.from_buffer_copy(ctypes.pythonapi.PyVectorcall_Call)
        slots.append(_Slot(_PY_TP_CALL, call))
    member_array = (_Member * (len(members) + 1))(*members)
    slots.append(_Slot(_PY_TP_MEMBERS, ctypes.addressof(member_array)))
    spec = _Spec(
        f"{base.__module__}.{base.__name__}".encode(),
        base.__basicsize__ + _WORD * len(offsets),
        0,
        _HAVE_VECTORCALL if called_through else _BASETYPE,
        (_Slot * (len(slots) + 1))(*slots),
    )
    keep_forever(spec, member_array)
    make = api("PyType_FromSpecWithBases", ctypes.py_object, ctypes.c_void_p, ctypes.py_object)
    return make(ctypes.addressof(spec), (base,))


def record(prefix: str, *words: str) -> Any:
    """A structure of 64-bit words that glue shares with Python. They are recorded in OFFSETS."""
    OFFSETS.update({f"{prefix}_{name}": _WORD * number for number, name in enumerate(words)})
    OFFSETS[f"{prefix}_size"] = _WORD * len(words)
    fields = [(name, ctypes.c_uint64) for name in words]
    return type(prefix, (ctypes.Structure,), {"_fields_": fields})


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
