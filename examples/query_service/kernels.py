"""Turn a query into one loop over the columns, which packs the rows that pass into the outputs."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from expressions import BOOL, FLOAT, INT, BadQuery, Emitter, parse
from llvmlite import ir
from numpy.typing import NDArray

Table = Mapping[str, NDArray[Any]]

COLUMN_TYPES = {"int64": INT, "float64": FLOAT}

_DTYPES = {BOOL: "bool", INT: "int64", FLOAT: "float64"}
_ELEMENTS = {"bool": "bool", "int64": "i64", "float64": "f64"}


class Kernel(NamedTuple):
    """`query(*columns, *outputs)` returns how many rows passed, and stores as many as fit."""

    source: str
    signature: str
    output_dtypes: tuple[str, ...]


def generate(table: Table, where: str, select: Sequence[str]) -> Kernel:
    pointers = [ir.PointerType()] * (len(table) + len(select))
    function = ir.Function(ir.Module(), ir.FunctionType(INT, [*pointers, INT, INT]), "query")
    *arrays, rows, room = function.args
    builder = ir.IRBuilder(function.append_basic_block())
    count = _variable(builder)
    with _for_each_index(builder, rows) as index:
        emitter = Emitter(builder, _load_row(builder, table, arrays, index))
        with _blaming("where"):
            passes = emitter.condition(parse(where))
        with builder.if_then(passes):
            place = builder.load(count)
            builder.store(builder.add(place, INT(1)), count)
            with builder.if_then(builder.icmp_signed("<", place, room)):
                values = list(_project(emitter, select))
                _store_row(builder, values, arrays[len(table) :], place)
    builder.ret(builder.load(count))
    dtypes = tuple(_DTYPES[each.type] for each in values)
    return Kernel(str(function.module), _signature(table, dtypes), dtypes)


def _signature(table: Table, output_dtypes: Sequence[str]) -> str:
    columns = [f"{_ELEMENTS[each.dtype.name]}[rows]" for each in table.values()]
    outputs = [f"mut {_ELEMENTS[each]}[room]" for each in output_dtypes]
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


def _load_row(
    builder: ir.IRBuilder, table: Table, arrays: Sequence[ir.Value], index: ir.Value
) -> dict[str, ir.Value]:
    row = {}
    for (name, column), array in zip(table.items(), arrays, strict=False):
        element = COLUMN_TYPES[column.dtype.name]
        row[name] = builder.load(builder.gep(array, [index], source_etype=element), typ=element)
    return row


def _project(emitter: Emitter, select: Sequence[str]) -> Iterator[ir.Value]:
    for number, text in enumerate(select):
        with _blaming(f"select[{number}]"):
            yield emitter.value(parse(text))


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
