"""The types of live arguments, and a kernel for them. This is what `native` compiles."""

import itertools
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from . import exports
from .exports import Export, Translation
from .functions import Functions, numpy_type
from .types import IR_TYPES, ArrayType, Refused, ScalarType, Static, Type, Value

_FORMATS = {"bhilqn": "i", "BHILQN": "u", "fd": "f"}


class Arguments(NamedTuple):
    """All that decides which code runs."""

    kinds: tuple[Type, ...]
    read_only: frozenset[int]  # the owners of those arrays


def flattened(values: Sequence[Any]) -> list[Any]:
    """A signature's tuples hold no arrays, so each field of one that does is passed by itself.

    This takes values, or their types.
    """
    return [e for each in values for e in (flattened(each) if _is_split(each) else [each])]


def _is_split(value: Any) -> bool:
    def is_array(each: Any) -> bool:
        return isinstance(each, ArrayType) or (
            hasattr(each, "__len__") and not isinstance(each, tuple)
        )

    return isinstance(value, tuple) and any(is_array(each) or _is_split(each) for each in value)


def types_of(names: Sequence[str], values: Sequence[Any]) -> Arguments:
    """Raise TypeError for a value that no kernel takes."""
    read_only, owners = set(), itertools.count(1)

    def type_of(value: Any) -> Type:
        if _is_split(value):
            return tuple(map(type_of, value))
        kind, is_writable = _type_of(value, owner := next(owners))
        read_only.update([] if is_writable else [owner])
        return kind

    kinds = []
    for name, value in zip(names, values, strict=True):
        try:
            kinds.append(type_of(value))
        except Refused as error:
            raise TypeError(f"argument {name}: {error}") from None
    return Arguments(tuple(kinds), frozenset(read_only))


def _type_of(value: Any, owner: int) -> tuple[Type, bool]:
    """With whether it can be written."""
    if isinstance(value, tuple):
        return tuple(_type_of(each, owner)[0] for each in value), True
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.generic | numpy.ndarray):
        return numpy_type(value, owner), isinstance(value, numpy.generic) or value.flags.writeable
    for kind, name in ((bool, "bool"), (int, "i64"), (float, "f64"), (complex, "c128")):
        if isinstance(value, kind):
            return ScalarType(name, True), True
    if value is None:
        return Static(None), True
    try:
        view = memoryview(value)
    except TypeError:
        advice = (
            "; pass np.asarray(...) of it"
            if hasattr(value, "__len__") and not isinstance(value, str | dict)
            else ""
        )
        raise Refused(
            f"a kernel takes numbers, tuples, arrays and bytes, not {type(value).__name__}{advice}"
        ) from None
    with view:
        letter = view.format.lstrip("@=<")
        sign = next((each for letters, each in _FORMATS.items() if letter in letters), "")
        if (
            item := "bool" if letter == "?" else f"{sign}{8 * view.itemsize}"
        ) not in IR_TYPES or not view.ndim:
            raise Refused(
                f"a kernel has no buffers of the format {view.format!r} with {view.ndim} dimensions"
            )
        is_bytes = isinstance(value, bytes)
        return ArrayType(
            item, view.ndim, view.c_contiguous, frozenset([owner]), is_bytes
        ), not view.readonly


def translate(function: Any, arguments: Arguments) -> Translation:
    """Global arrays are passed after the arguments, which are flattened."""
    count = len(flattened(arguments.kinds))
    kernel = Functions(is_kernel=True, first_global=count + 1, read_only=set(arguments.read_only))
    definition = exports.defined(kernel, function)
    export = Export(kernel, name_of(definition.name))
    numbers = itertools.count(1)

    def take(name: str, kind: Type) -> Value:
        if isinstance(kind, tuple) and _is_split(kind):
            return tuple(take(f"{name}.{n}", each) for n, each in enumerate(kind))
        return export.take(exports.argument_of(name, kind, next(numbers)))

    names = definition.signature().parameters
    given = {name: take(name, kind) for name, kind in zip(names, arguments.kinds, strict=True)}
    return export.write_def(definition, given, None)


def name_of(name: str) -> str:
    """Nobody looks the export up, so one that needs another name can have it."""
    return f"{name}.kernel" if exports.TAKEN.fullmatch(name) else name
