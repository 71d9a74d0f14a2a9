"""The slow half of a thunk: unusual arguments, and saying what is wrong with a refused one.

A thunk only decides yes or no. The same rules stand here in Python, to find the reason.
"""

import ctypes
import math
import operator
from typing import Any

from ..._platform.cpython import api
from ..._platform.objects import Buffer
from ..._platform.records import structure
from ..._protocol.signature import Parameter, Signature
from ..._protocol.value_types import Memory, Type
from . import columns

_BYREF = type(ctypes.byref(ctypes.c_int()))
_CTYPES_POINTERS = (
    *(ctypes.c_void_p, ctypes.c_char_p, ctypes.c_wchar_p),
    *(ctypes._Pointer, ctypes._CFuncPtr),  # type: ignore[attr-defined]
)
_KINDS = {"signed": "i", "unsigned": "u", "float": "f", "complex": "c"}
_STRIDED = 24
_ANY_CONTIGUOUS = 152  # what a thunk asks of the buffer for a ptr

_get_buffer = api("PyObject_GetBuffer", ctypes.c_int, *[ctypes.c_void_p] * 2, ctypes.c_int)
_is_contiguous = api("PyBuffer_IsContiguous", ctypes.c_int, ctypes.c_void_p, ctypes.c_char)
_release_buffer = api("PyBuffer_Release", None, ctypes.c_void_p)


def pointer_target(obj: object) -> int | None:
    """Where a ctypes pointer points, or None if it is not one."""
    if isinstance(obj, _CTYPES_POINTERS):
        # ctypes.cast would leave a reference cycle in its argument.
        return ctypes.c_size_t.from_buffer_copy(obj).value
    if isinstance(obj, _BYREF):
        return ctypes.cast(obj, ctypes.c_void_p).value or 0
    return None


def address(obj: Any) -> int | None:
    """The address that an object stands for, or None if its own bytes are meant."""
    if (target := pointer_target(obj)) is not None:
        return target
    if hasattr(obj, "__len__"):  # an array, though it may claim to be a number too
        return None
    if hasattr(obj, "__index__") and not isinstance(obj, bool):
        return operator.index(obj)
    if hasattr(obj, "__float__"):  # NumPy's scalars are buffers, but nobody means their bytes
        raise TypeError(f"is a {type(obj).__name__}, which is not an address")
    return None


def truth(obj: Any) -> bool:
    if getattr(getattr(obj, "dtype", None), "kind", None) == "b" and obj.shape == ():
        return bool(obj)  # NumPy's bool is not an integer
    if not hasattr(obj, "__index__"):
        raise TypeError(f"must be a bool, not {type(obj).__name__}")
    if (value := operator.index(obj)) not in (0, 1):
        raise OverflowError(f"is {_shown(value)}, which is not a bool (0 or 1)")
    return bool(value)


def wide_integer(obj: Any, bits: int, kind: int) -> bytes:
    scalar = Type(("int", "signed", "unsigned")[kind], bits)
    _check_range(scalar, value := operator.index(obj))
    return (value % (1 << bits)).to_bytes(scalar.size, "little")


def is_complex(obj: object) -> bool:
    return isinstance(obj, complex) or getattr(getattr(obj, "dtype", None), "kind", None) == "c"


def as_complex(obj: Any) -> complex:
    if not any(hasattr(obj, each) for each in ("__complex__", "__float__", "__index__")):
        raise TypeError(f"must be a number, not {type(obj).__name__}")
    return complex(obj)


def _shown(value: int) -> str:
    return str(value) if value.bit_length() <= 200 else f"a {value.bit_length()}-bit number"


def check_call(name: str, signature: Signature, args: tuple[Any, ...]) -> None:
    """Raise the reason that these arguments are refused, if there is one."""
    expected = signature.arguments
    if len(args) != len(expected):
        noun = "argument" if len(expected) == 1 else "arguments"
        raise TypeError(f"{name}() takes {len(expected)} {noun} but got {len(args)}: {signature}")
    lengths: dict[str, tuple[int, int]] = {}
    for number, (parameter, obj) in enumerate(zip(expected, args, strict=True), 1):
        with Blame(f"{name}(): argument {number}"):
            if not parameter.shape:
                check_value(parameter.type, obj)
            elif not (parameter.optional and obj is None):
                check = columns.check if parameter.role == "arrow" else _check_array
                _check_lengths(parameter, check(parameter, obj), number, lengths)
    for parameter in signature.parameters:
        if parameter.role == "length" and parameter.name in lengths:
            length, number = lengths[parameter.name]
            with Blame(f"{name}(): the length {parameter.name} of argument {number}"):
                _check_range(parameter.type, length)


class Blame:
    """Puts a subject in front of the complaints made here."""

    def __init__(self, subject: str) -> None:
        self._subject = subject

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: BaseException | None, traceback: object) -> None:
        if kind in (TypeError, ValueError, OverflowError):
            text = str(error)
            joint = " " if text.startswith(("is ", "has ", "must ")) else ": "
            raise kind(
                f"{self._subject}{', ' if text.startswith('field ') else joint}{text}"
            ) from None


def check_value(kind: Type, obj: Any, takes_buffers: bool = True) -> None:
    if kind.memory:
        _check_memory(kind.memory, obj)
    elif kind.kind == "ptr" and not takes_buffers and obj is not None and address(obj) is None:
        raise TypeError("must be None, an address or a ctypes pointer")
    elif kind.kind != "tuple":
        _check_scalar(kind, obj)
    elif not isinstance(obj, tuple):
        raise TypeError(f"must be a tuple {kind}, not {type(obj).__name__}")
    elif len(obj) != len(kind.fields):
        noun = "field" if len(obj) == 1 else "fields"
        raise TypeError(f"has {len(obj)} {noun}, but {kind} has {len(kind.fields)}")
    else:
        for number, (field, value) in enumerate(zip(kind.fields, obj, strict=True), 1):
            with Blame(f"field {number}"):
                check_value(field, value, takes_buffers)


def _check_memory(memory: Memory, obj: Any) -> None:
    expected = f"a buffer of {memory.size} bytes, such as a ctypes.Structure"
    if pointer_target(obj) is not None:
        raise TypeError(f"must be {expected}, and not a pointer to one")
    with _view(obj, expected) as view:
        if view.nbytes < memory.size:
            raise ValueError(f"has {view.nbytes} bytes, but the IR's type has {memory.size}")
        if memory.is_result and view.readonly:
            raise TypeError("is read-only, but the result is stored in it")
        if (start := _start_of(view, _ANY_CONTIGUOUS)) is None:
            raise ValueError("is not contiguous")
        if memory.is_result and start % memory.alignment:
            raise ValueError(f"is not aligned to {memory.alignment} bytes")


def _check_scalar(scalar: Type, obj: Any) -> None:
    if scalar.kind == "bool":
        truth(obj)
    elif scalar.kind == "ptr":
        _check_pointer(obj)
    elif scalar.kind == "complex":
        as_complex(obj)
    elif scalar.kind == "none":
        if obj is not None:
            raise TypeError(f"must be None, not {type(obj).__name__}")
    elif scalar.kind == "float":
        if is_complex(obj) or not (hasattr(obj, "__float__") or hasattr(obj, "__index__")):
            raise TypeError(f"must be a number, not {type(obj).__name__}")
        value = ctypes.c_double(obj).value  # as the thunk converts it, which float() does not
        if scalar.bits == 32 and math.isinf(ctypes.c_float(value).value) != math.isinf(value):
            raise OverflowError(f"is {value}, which does not fit in f32")
    elif not hasattr(obj, "__index__"):
        raise TypeError(f"must be an integer, not {type(obj).__name__}")
    else:
        _check_range(scalar, operator.index(obj))


def _check_range(scalar: Type, value: int) -> None:
    low, high = scalar.limits
    if not low <= value <= high:
        if scalar.is_wide:
            raise OverflowError(f"is {_shown(value)}, which does not fit in {scalar}")
        raise OverflowError(f"is {_shown(value)}, which does not fit in {scalar} ({low} to {high})")


def _check_pointer(obj: Any) -> None:
    if obj is None:
        return
    if (target := address(obj)) is not None:
        _check_range(Type("ptr", 64), target)
        return
    if _start_of(obj, _ANY_CONTIGUOUS) is None:
        if not _is_numpy(obj):
            _view(obj, "None, an address, a ctypes pointer or a buffer").release()
        raise ValueError("is not contiguous")


def _is_numpy(obj: Any) -> bool:
    """Whether it is a NumPy array. Some have items that no memoryview can describe."""
    return any(each.__module__ == "numpy" for each in type(obj).__mro__) and hasattr(obj, "strides")


def _view(obj: Any, expected: str) -> memoryview:
    try:
        return memoryview(obj)
    except TypeError:
        hint = "; use its to_ctypes()" if hasattr(obj, "to_ctypes") else ""
        raise TypeError(f"must be {expected}, not {type(obj).__name__}{hint}") from None
    except ValueError:
        if _is_numpy(obj):
            raise TypeError(f"must be {expected}, not of {obj.dtype}") from None
        raise


def _check_array(array: Parameter, obj: Any) -> tuple[int, ...]:
    element = array.type
    with _view(obj, f"a buffer of {element}") as view:
        letter = _letter(view)
        if len(letter) != 1 or letter not in element.letters or view.itemsize != element.size:
            raise TypeError(f"has items of type {_item_type(view)}, but {array} needs {element}")
        if view.format[0] in ">!":
            raise TypeError(f"has big-endian items, but {array} needs the native byte order")
        if view.ndim != len(array.shape):
            noun = "dimension" if view.ndim == 1 else "dimensions"
            raise TypeError(f"has {view.ndim} {noun}, but {array} needs {len(array.shape)}")
        if array.mutable and view.readonly:
            raise TypeError(f"is read-only, but {array} needs a writable buffer")
        if array.role == "array" and not view.c_contiguous:
            raise ValueError(f"is not C-contiguous: its strides are {view.strides}")
        axes = zip(view.shape or (), view.strides or (), strict=True)
        if any(length > 1 and stride % element.size for length, stride in axes):
            raise ValueError(f"has strides {view.strides}, which are not whole items; pass a copy")
        if view.nbytes and (_start_of(view, _STRIDED) or 0) % element.alignment:
            raise ValueError(f"is not aligned to {element.alignment} bytes")
        return view.shape or ()


def _letter(view: memoryview) -> str:
    letter = view.format.lstrip("@=<>!")
    return letter[1:].upper() if letter.startswith("Z") else letter


def _item_type(view: memoryview) -> str:
    letter = _letter(view)
    for kind, prefix in _KINDS.items():
        if len(letter) == 1 and letter in Type(kind, 64).letters:
            return f"{prefix}{8 * view.itemsize}"
    return "bool" if letter == "?" else repr(view.format)


def _start_of(obj: object, flags: int) -> int | None:
    """A buffer's address, which Python does not show, or None if it refuses these flags."""
    fields = ctypes.pointer(view := structure(Buffer)())
    try:
        _get_buffer(id(obj), fields, flags)
    except (TypeError, ValueError, BufferError):
        return None
    start: int = view.data
    suits = flags == _STRIDED or _is_contiguous(fields, b"A")
    _release_buffer(fields)
    return start if suits else None


def _check_lengths(
    array: Parameter, shape: tuple[int, ...], number: int, lengths: dict[str, tuple[int, int]]
) -> None:
    for axis, (wanted, length) in enumerate(zip(array.shape, shape, strict=True)):
        found = "has 1 item" if length == 1 else f"has {length} items"
        if len(shape) > 1:
            found += f" on axis {axis}"
        if isinstance(wanted, int):
            if length != wanted:
                raise ValueError(f"{found}, but {array} needs {wanted}")
        elif (first := lengths.setdefault(wanted, (length, number)))[0] != length:
            raise ValueError(f"{found}, but argument {first[1]} has {first[0]} for {wanted}")
