"""C structures, declared as classes, so that Python and native code share one declaration.

A field is annotated with a number's type, or with a record, which makes it a pointer to one. Native
code uses the class itself. Python uses its `structure`, in which a pointer is an address.
"""

from __future__ import annotations

import ctypes
import functools
from typing import TYPE_CHECKING, Any, Generic, Self, TypeAlias, TypeVar

_Item = TypeVar("_Item")

UInt8: TypeAlias = int
UInt16: TypeAlias = int
UInt32: TypeAlias = int
Int32: TypeAlias = int

NUMBERS: dict[str, Any] = {
    "bool": ctypes.c_bool,
    "int": ctypes.c_int64,
    "float": ctypes.c_double,
    "UInt8": ctypes.c_uint8,
    "UInt16": ctypes.c_uint16,
    "UInt32": ctypes.c_uint32,
    "Int32": ctypes.c_int32,
}


class Record:
    """In native code a value of this class is a pointer: false if null, and `int` is its address.

    As in C, it can be indexed to reach the records that follow it.
    """

    if TYPE_CHECKING:

        def __int__(self) -> int: ...
        def __getitem__(self, index: int) -> Self: ...


class Indexed(Record, Generic[_Item]):
    """A record whose one field, `item`, is what an index reaches."""

    if TYPE_CHECKING:

        def __getitem__(self, index: int) -> _Item: ...  # type: ignore[override]
        def __setitem__(self, index: int, value: _Item) -> None: ...


class Words(Indexed[int]):
    item: int


class Bytes(Indexed[int]):
    item: UInt8


class Ints(Indexed[int]):
    item: Int32


class Floats(Indexed[float]):
    item: float


def embedded(count: int, item: str = "int") -> Any:
    """The default of a field whose items lie within the record, and not behind a pointer."""
    return NUMBERS[item] * count


def fields(record: type[Record]) -> dict[str, str]:
    """The annotation of each, in order."""
    classes = [each for each in reversed(record.__mro__) if issubclass(each, Record)]
    return {name: kind for each in classes for name, kind in each.__annotations__.items()}


@functools.cache
def structure(record: Any) -> Any:
    """Its class in ctypes."""
    members = [
        (name, getattr(record, name, None) or NUMBERS.get(kind, ctypes.c_size_t))
        for name, kind in fields(record).items()
    ]
    return type(record.__name__, (ctypes.Structure,), {"_fields_": members})


def offset_of(record: Any, field: str) -> int:
    return int(getattr(structure(record), field).offset)


def size_of(record: Any) -> int:
    return ctypes.sizeof(structure(record))
