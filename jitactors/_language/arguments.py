"""The types of live arguments, and a kernel for them. This is what `native` compiles."""

import itertools
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from .exports import TAKEN, ExportWriter, Translation
from .functions import Functions, numpy_type
from .types import IR_TYPES, KINDS_OF_NUMBERS, ArrayType, Refused, ScalarType, Static, Type, Value

_FORMATS = {"bhilqn": "i", "BHILQN": "u", "fd": "f"}


class Arguments(NamedTuple):
    """All that decides which code runs."""

    kinds: tuple[Type, ...]
    read_only: frozenset[int]  # the owners of those arrays


def flattened(values: Sequence[Any]) -> list[Any]:
    """Replace each tuple that has an array by its fields, since a signature's tuples hold none.

    This takes values, or their types.
    """
    return [e for each in values for e in (flattened(each) if _is_split(each) else [each])]


def _is_split(value: Any) -> bool:
    return isinstance(value, tuple) and any(map(_has_an_array, value))


def _has_an_array(value: Any) -> bool:
    if isinstance(value, tuple):
        return _is_split(value)
    return isinstance(value, ArrayType) or hasattr(value, "__len__")


def types_of(names: Sequence[str], values: Sequence[Any]) -> Arguments:
    """The types of a call's arguments. Raise TypeError for a value that no kernel takes."""
    kinds, read_only, owners = [], set[int](), itertools.count(1)

    def type_of(value: Any) -> Type:
        if _is_split(value):
            return tuple(map(type_of, value))
        return _type_of(value, next(owners), read_only)

    for name, value in zip(names, values, strict=True):
        try:
            kinds.append(type_of(value))
        except Refused as error:
            raise TypeError(f"argument {name}: {error}") from None
    return Arguments(tuple(kinds), frozenset(read_only))


def _type_of(value: Any, owner: int, read_only: set[int]) -> Type:
    """The type of one argument. If it is an array that cannot be written, note its owner."""
    if isinstance(value, tuple):
        return tuple(_type_of(each, owner, read_only) for each in value)
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.generic | numpy.ndarray):
        if isinstance(value, numpy.ndarray) and not value.flags.writeable:
            read_only.add(owner)
        return numpy_type(value, owner)
    for each, kind in KINDS_OF_NUMBERS.items():
        if isinstance(value, each):
            return ScalarType(kind, True)
    if value is None:
        return Static(None)
    with _buffer_of(value) as view:
        letter = view.format.lstrip("@=<")
        sign = next((each for letters, each in _FORMATS.items() if letter in letters), "")
        item = "bool" if letter == "?" else f"{sign}{8 * view.itemsize}"
        if item not in IR_TYPES or not view.ndim:
            found = f"the format {view.format!r} with {view.ndim} dimensions"
            raise Refused(f"a kernel has no buffers of {found}")
        if view.readonly:
            read_only.add(owner)
        is_bytes = isinstance(value, bytes)
        return ArrayType(item, view.ndim, view.c_contiguous, frozenset([owner]), is_bytes)


def _buffer_of(value: Any) -> memoryview:
    try:
        return memoryview(value)
    except TypeError:
        is_a_sequence = hasattr(value, "__len__") and not isinstance(value, str | dict)
        found = type(value).__name__ + "; pass np.asarray(...) of it" * is_a_sequence
        raise Refused(f"a kernel takes numbers, tuples, arrays and bytes, not {found}") from None


def translate(function: Any, arguments: Arguments) -> Translation:
    """Translate a function that takes its arguments flattened, and then its global arrays."""
    first, read_only = len(flattened(arguments.kinds)) + 1, set(arguments.read_only)
    functions = Functions(is_kernel=True, first_global=first, read_only=read_only)
    definition = functions.scopes.exported(function)
    # Nobody looks the export up, so one that needs another name can have it.
    export = ExportWriter(
        functions, definition.name + ".kernel" * bool(TAKEN.fullmatch(definition.name))
    )

    def take(name: str, kind: Type) -> Value:
        if isinstance(kind, tuple) and _is_split(kind):
            return tuple(take(f"{name}.{n}", each) for n, each in enumerate(kind))
        return export.take_as(name, kind)

    pairs = zip(definition.signature.parameters, arguments.kinds, strict=True)
    return export.write_def(definition, {name: take(name, kind) for name, kind in pairs})
