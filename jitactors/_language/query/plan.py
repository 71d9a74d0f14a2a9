"""A whole query: its IR, and what its caller must know in order to run that.

The export `run` takes a run of rows through each step in turn. A step is a loop over a few of the
formulas, since LLVM is quickest with small functions, and several workers can then share them.
"""

import ast
import contextlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import pyarrow as pa

from ..._errors import CompileError
from ..emitter import typed
from ..functions import Functions
from ..lanes import FindRoutine
from ..spelling import Expression, QuotedName
from ..types import Refused, Scalar, Value
from . import block as blocks
from . import results, storage
from .block import RowBlock, Workspace, pointer, word
from .columns import Columns
from .results import Stored, Total
from .rows import AGGREGATES, RowTranslator, single
from .values import Datum

RUN_ROWS = "run"
_MAX_LENGTH = 1_000_000  # of one formula, which leaves room for a long list
_MOST_INSTRUCTIONS = 40_000  # of one formula, which LLVM takes seconds over
_FORMULAS_IN_A_STEP = 16
_STEP = "internal void @(ptr %words, ptr %cells, i64 %start, i64 %count)"

Select = Mapping[str, str] | list[str] | None
Entry = str | Stored | Total  # the name of a column that is passed through, or a formula's result


class Plan(NamedTuple):
    """What the caller must know in order to run a query's code."""

    space: Workspace
    needs: dict[str, pa.DataType]  # every column that it uses
    entries: list[Entry]
    result: pa.Schema


class _Computed(NamedTuple):
    """A formula of `select`. One that is an aggregate has its name, and its argument as `root`."""

    text: Expression
    root: ast.expr
    aggregate: str = ""


def plan(
    schema: pa.Schema, where: str | None, select: Select, find: FindRoutine
) -> tuple[str, Plan]:
    """Return a query's IR, and its plan."""
    columns = Columns(schema)
    condition = None if where is None else Expression(where, "where", _MAX_LENGTH)
    if isinstance(select, Mapping):
        wanted = {label: _parsed(columns, label, text) for label, text in select.items()}
    else:
        wanted = {e: _listed(columns, e) for e in (columns.names if select is None else select)}
    if not wanted:
        raise CompileError("the schema has no columns to select")
    is_one_row = _are_aggregates(wanted)
    writer = _Writer(columns, find)
    formulas = [each for each in wanted.values() if not isinstance(each, str)]
    made = iter(writer.write_steps(condition, formulas))
    entries = {name: each if isinstance(each, str) else next(made) for name, each in wanted.items()}
    used = [*columns.used, *[each for each in entries.values() if isinstance(each, str)]]
    needs, result = {name: schema.field(name).type for name in used}, _result(schema, entries)
    ir = writer.text([pa.bool_(), *result.types] if condition and not is_one_row else [])
    return ir, Plan(writer.space, needs, list(entries.values()), result)


def _result(given: pa.Schema, entries: dict[str, Entry]) -> pa.Schema:
    """The result's schema. It keeps metadata, by which pandas and polars know a column's type."""
    fields = [
        given.field(each).with_name(name) if isinstance(each, str) else pa.field(name, each.type)
        for name, each in entries.items()
    ]
    is_unchanged = all(name == each for name, each in entries.items() if name in given.names)
    return pa.schema(fields, given.metadata if is_unchanged else None)


def _listed(columns: Columns, name: str) -> str | _Computed:
    try:
        if columns.find(name, is_exact=True) is None:
            raise columns.missing(name)
    except Refused as error:
        is_a_name = name.isidentifier() or name in columns.names
        advice = "" if is_a_name else '\nFor a formula, write select={"name": "formula"}'
        raise CompileError(f"select: {error}{advice}") from None
    return name


def _parsed(columns: Columns, label: str, source: str) -> str | _Computed:
    text = Expression(source, label_of(label), _MAX_LENGTH)
    match root := text.root:
        case ast.Name(name):
            with text.blamed(root):
                found = columns.find(name, isinstance(root, QuotedName))
            return _Computed(text, root) if found is None else found
        case ast.Call(ast.Name(name), [argument], []) if name in AGGREGATES:
            return _Computed(text, argument, name)
        case ast.Call(ast.Name("count"), [], []):
            return _Computed(text, ast.Constant(True), "count")
    return _Computed(text, root)


def label_of(name: str) -> str:
    return f"select[{name!r}]"


def _are_aggregates(wanted: dict[str, str | _Computed]) -> bool:
    """Raise if only some of the entries are."""
    labels = {isinstance(e, _Computed) and bool(e.aggregate): name for name, e in wanted.items()}
    if len(labels) > 1:
        raise CompileError(
            f"{label_of(labels[True])} gives one row, but {label_of(labels[False])} has a value "
            "for each; make two queries, or group with DuckDB or polars"
        )
    return True in labels


class _Writer:
    """Writes the functions of one query."""

    def __init__(self, columns: Columns, find: FindRoutine) -> None:
        self.space = Workspace()
        self._columns = columns
        self._find = find
        self._unit = Functions(is_kernel=True).unit
        self._steps: list[str] = []

    @contextlib.contextmanager
    def _step(self, place: int) -> Iterator[RowBlock]:
        """Write a step, which has this place in the order that they run in."""
        self._steps.insert(place, name := f"step{len(self._steps)}")
        with blocks.function(self._unit, name, _STEP) as out:
            with out.loop(Scalar("i64", "%count"), step=blocks.ROWS) as index:
                yield RowBlock(out, self.space, self._find, index)
            out.do("ret void")

    def write_steps(self, where: Expression | None, formulas: list[_Computed]) -> list[Entry]:
        columns, found = self._columns, list[Entry]()
        columns.shares = len(formulas) > _FORMULAS_IN_A_STEP
        for first in range(0, len(formulas) or bool(where), _FORMULAS_IN_A_STEP):
            with self._step(len(self._steps)) as block:
                counts = self._counted(rows := RowTranslator(block, columns), where)
                for each in formulas[first : first + _FORMULAS_IN_A_STEP]:
                    found.append(self._entry(rows, each, counts))
        for place, name in enumerate(columns.shared):
            with self._step(place) as block:
                columns.share(block, name)
        return found

    def _counted(self, rows: RowTranslator, where: Expression | None) -> Value:
        """The rows that pass. The first step finds them, and stores them for the others."""
        block, space = rows.block, self.space
        if space.mask is not None:
            return block.load("bool", block.in_bitmap(blocks.TRUTHS, space.mask))
        present = block.load("bool", block.at_row(blocks.PRESENT, "bool"))
        if not where:
            return present
        with where.blamed(where.root):
            datum = self._value(rows, where, where.root, present)
            if not (datum.is_bool or datum.value is None):
                raise Refused(f"expected a condition, not {datum}; compare it with something")
            passes, space.mask = block.all(present, rows.holds(datum)), space.add_bitmap()
            block.store("bool", block.in_bitmap(blocks.TRUTHS, space.mask), passes)
        return passes

    def _value(self, rows: RowTranslator, text: Expression, root: ast.expr, counts: Value) -> Datum:
        before, datum = self._unit.steps, single(rows.translate(text, root))
        if self._unit.steps - before > _MOST_INSTRUCTIONS:
            raise Refused("this has too many operations; for many values, write x in (1, 2, ...)")
        for (error, message), lanes in datum.faults.items():
            failed = results.counted(rows.block, rows.block.all(lanes, counts))
            self.space.checks.append((failed, error, f"{text.label}: {message}"))
        return datum

    def _entry(self, rows: RowTranslator, formula: _Computed, counts: Value) -> Entry:
        with formula.text.blamed(formula.root):
            datum = self._value(rows, formula.text, formula.root, counts)
            if formula.aggregate:
                return results.total(rows.block, formula.aggregate, datum, counts)
            return results.stored(rows.block, datum, counts)

    def text(self, filtered: list[pa.DataType]) -> str:
        """Add the export, and the routines that filter columns of these types. Return the IR."""
        self._unit.steps = 0  # the limit is for the formulas, where an error can point
        for each in filter(None, map(storage.storage_of, filtered)):
            storage.define_routine(self._unit, each)
        with blocks.function(self._unit, RUN_ROWS, "void @(ptr %words)") as out:
            first, cells = word(out, blocks.START), pointer(out, word(out, blocks.CELLS))
            total = out.op("sub", word(out, blocks.END), first)
            with out.loop(total, step=blocks.RUN) as done:
                cancel = pointer(out, word(out, blocks.CANCEL))
                flag = Scalar("i8", out.let(f"load atomic i8, ptr {cancel} monotonic, align 1"))
                left = out.extreme("min", out.op("sub", total, done), blocks.RUN)
                count = out.select(out.test("eq", flag, 0, "i8"), left, 0)
                rows = typed(out.op("add", first, done), count)
                for name in self._steps:
                    out.do(f"call void @{name}(ptr %words, ptr {cells}, {rows})")
            out.do("ret void")
        return self._unit.text([])
