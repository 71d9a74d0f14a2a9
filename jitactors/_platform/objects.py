"""The layouts of the objects that native code reads: CPython's, NumPy's, Arrow's and ours."""

from __future__ import annotations

import sys

from .records import Bytes, Indexed, Int32, Record, UInt8, UInt32, Words, embedded

IS_FREE_THREADED = "free-threading" in sys.version
HEADER = object.__basicsize__  # which is larger without the GIL
TUPLE_ITEMS, BYTES_DATA = tuple.__basicsize__, bytes.__basicsize__ - 1


class Object(Record):
    head: Words = embedded(HEADER // 8 - 1)  # with the GIL, the count of references
    type: TypeObject


class Objects(Indexed[Object]):
    item: Object


class Sized(Object):
    """A tuple or bytes."""

    size: int


class TypeObject(Sized):
    name: Bytes


class Int(Object):
    tag: int  # its sign and its count of digits
    digit: UInt32


class Number(Object):
    """A float, or a complex number."""

    real: float
    imaginary: float


class Member(Record):
    """A PyMemberDef."""

    OBJECT = 16  # the kind of a slot

    name: int
    kind: Int32
    offset: int
    flags: Int32
    doc: int


class Buffer(Record):
    """A Py_buffer."""

    data: int
    owner: Object
    length: int
    item_size: int
    is_read_only: Int32
    ndim: Int32
    format: Bytes
    shape: Words
    strides: Words
    private: Words = embedded(2)


class DType(Object):
    scalar_type: Object
    kind: UInt8
    letter: UInt8
    byte_order: UInt8
    number: Int32


class NDArray(Object):
    """Native code checks this against the first array that it sees."""

    data: int
    ndim: Int32
    shape: Words
    strides: Words
    base: Object
    dtype: DType
    flags: Int32


class ArrowSchema(Record):
    """This and the next two are Arrow's C data interface."""

    format: int
    unread: Words = embedded(5)
    dictionary: ArrowSchema
    release: int
    private: int


class ArrowArray(Record):
    length: int
    nulls: int
    offset: int
    buffer_count: int
    child_count: int
    buffers: Words
    children: int
    dictionary: ArrowArray
    release: int
    private: int


class ArrowStream(Record):
    get_schema: int
    get_next: int
    get_last_error: int
    release: int


# Each of these starts the class of the same name, by `cpython.native`. Its raw words come first,
# and then its objects, in alphabetical order, as Python lays out slots.


class Lease(Object):
    table: int
    calls_out: int
    guard: int


class ModuleState(Object):
    calls: int
    lease: Lease


class Holder(Object):
    lease: Lease
    lease_source: ModuleState


class Function(Object):
    _thunk: int
    _index: int
    _shape: int
    _holder: Holder
    _lease_source: ModuleState


class Native(Object):
    _thunk: int
    _table: Sized


class Binding(Object):
    exits: int
    function: Object
