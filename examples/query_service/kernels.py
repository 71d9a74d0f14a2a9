"""Turn a query into one loop over the columns, which packs the rows that pass into the outputs."""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa
from expressions import BOOL, FLOAT, INT, BadQuery, Emitter, Nullable, call_helper, parse
from llvmlite import ir

Table = Mapping[str, pa.Array]

COLUMN_TYPES = {pa.int64(): INT, pa.float64(): FLOAT}
_DTYPES = {BOOL: "bool", INT: "int64", FLOAT: "float64"}
_ELEMENTS = {BOOL: "bool", INT: "i64", FLOAT: "f64"}


class Kernel(NamedTuple):
    """`query(*columns, *outputs)` returns how many rows passed, and stores as many as fit.

    Each projection has two outputs: its values, and whether each is valid.
    """

    source: str
    signature: str
    output_dtypes: tuple[str, ...]


def generate(table: Table, where: str, select: Sequence[str]) -> Kernel:
    pointers = [ir.PointerType()] * (len(table) + 2 * len(select))
    function = ir.Function(ir.Module(), ir.FunctionType(INT, [*pointers, INT, INT]), "query")
    *arrays, rows, room = function.args
    builder = ir.IRBuilder(function.append_basic_block())
    count = _variable(builder)
    with _for_each_index(builder, rows) as index:
        row = {
            name: functools.partial(_load, builder, COLUMN_TYPES[column.type], array, index)
            for (name, column), array in zip(table.items(), arrays, strict=False)
        }
        emitter = Emitter(builder, row)
        with _blaming("where"):
            passes = builder.and_(*emitter.condition(parse(where)))
        with builder.if_then(passes):
            place = builder.load(count)
            builder.store(builder.add(place, INT(1)), count)
            with builder.if_then(builder.icmp_signed("<", place, room)):
                values = list(_project(emitter, select))
                _store_row(builder, values, arrays[len(table) :], place)
    builder.ret(builder.load(count))
    dtypes = tuple(_DTYPES[each.type] for each in values)
    return Kernel(str(function.module), _signature(table, values), dtypes)


def _signature(table: Table, values: Sequence[ir.Value]) -> str:
    columns = [f"arrow {_ELEMENTS[COLUMN_TYPES[each.type]]}[rows]" for each in table.values()]
    outputs = [f"mut {_ELEMENTS[each.type]}[room]" for each in values]
    return f"i64({', '.join(columns + outputs)}, rows: i64, room: i64)"


def _variable(builder: ir.IRBuilder) -> ir.Value:
    variable = builder.alloca(INT)
    builder.store(INT(0), variable)
    return variable


@contextlib.contextmanager
def _for_each_index(builder: ir.IRBuilder, stop: ir.Value) -> Iterator[ir.Value]:
    test, body, done = (builder.append_basic_block() for _ in range(3))
    counter = _variable(builder)
    builder.branch(test)
    builder.position_at_end(test)
    index = builder.load(counter)
    builder.cbranch(builder.icmp_signed("<", index, stop), body, done)
    builder.position_at_end(body)
    yield index
    builder.store(builder.add(index, INT(1)), counter)
    builder.branch(test)
    builder.position_at_end(done)


def _load(builder: ir.IRBuilder, kind: ir.Type, column: ir.Value, index: ir.Value) -> Nullable:
    return Nullable(
        call_helper(builder, f"load_{_ELEMENTS[kind]}", kind, column, index),
        call_helper(builder, "is_valid", BOOL, column, index),
    )


def _project(emitter: Emitter, select: Sequence[str]) -> Iterator[ir.Value]:
    for number, text in enumerate(select):
        with _blaming(f"select[{number}]"):
            yield from emitter.value(parse(text))


def _store_row(
    builder: ir.IRBuilder, values: Sequence[ir.Value], arrays: Sequence[ir.Value], index: ir.Value
) -> None:
    for value, array in zip(values, arrays, strict=True):
        stored = builder.zext(value, ir.IntType(8)) if value.type == BOOL else value
        builder.store(stored, builder.gep(array, [index], source_etype=stored.type))


@contextlib.contextmanager
def _blaming(field: str) -> Iterator[None]:
    try:
        yield
    except BadQuery as error:
        raise BadQuery(f"{field}: {error}") from None
