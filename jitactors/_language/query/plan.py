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
from .. import integers
from ..emitter import Emitter, operand
from ..functions import Functions
from ..lanes import FindRoutine
from ..spelling import Expression, QuotedName
from ..types import Refused, Scalar, Value
from . import results, taking
from .block import (
    CANCEL,
    CELLS,
    END,
    PRESENT,
    ROWS,
    RUN,
    START,
    TRUTHS,
    Block,
    Layout,
    definition,
    pointer,
    word,
)
from .columns import Columns
from .results import Stored, Sum, Total
from .rows import AGGREGATES, Names, Rows, single
from .values import Datum

RUN_ROWS = "run"
_MAX_LENGTH = 1_000_000  # of one formula, which leaves room for a long list
_MOST_INSTRUCTIONS = 40_000  # of one formula, which LLVM takes seconds over
_FORMULAS_IN_A_STEP = 16
_STEP = "(ptr %words, ptr %cells, i64 %start, i64 %count)"

Select = Mapping[str, str] | list[str] | None


class Check(NamedTuple):
    """An exception, and the count of the rows that raise it."""

    rows: Sum
    error: str
    message: str


class Plan(NamedTuple):
    """An entry is the name of a column that is passed through, a Stored or a Total."""

    ir: str
    layout: Layout
    needs: dict[str, pa.DataType]  # every column that it uses
    reads: dict[str, int]  # those that its code reads, with the first word of each
    mask: int | None  # the bitmap of the rows that pass, among the truths
    entries: list[str | Stored | Total]
    checks: list[Check]
    result: pa.Schema


class _Formula(NamedTuple):
    """An entry of `select`. One that is an aggregate has its name, and its argument as `root`."""

    text: Expression
    root: ast.expr
    aggregate: str = ""


def plan(
    schema: pa.Schema,
    where: str | None,
    select: Select,
    find: FindRoutine,
) -> Plan:
    names = Names(schema)
    condition = None if where is None else Expression(where, "where", _MAX_LENGTH)
    if isinstance(select, Mapping):
        wanted = {label: _parsed(names, label, text) for label, text in select.items()}
    else:
        wanted = {each: _listed(names, each) for each in (names.all if select is None else select)}
    if not wanted:
        raise CompileError("the schema has no columns to select")
    _check_aggregates(wanted)
    formulas = [each for each in wanted.values() if isinstance(each, _Formula)]
    writer = _Writer(names, find, len(formulas) > _FORMULAS_IN_A_STEP)
    made = iter(writer.write_steps(condition, formulas))
    entries = [each if isinstance(each, str) else next(made) for each in wanted.values()]
    kinds = [schema.field(each).type if isinstance(each, str) else each.type for each in entries]
    needs = [*writer.columns.used, *[each for each in entries if isinstance(each, str)]]
    return Plan(
        writer.text(_routines(entries, kinds, writer.mask is not None)),
        writer.layout,
        {name: schema.field(name).type for name in [*needs, *writer.columns.empty]},
        writer.columns.used,
        writer.mask,
        entries,
        writer.checks,
        _result(schema, dict(zip(wanted, entries, strict=True))),
    )


def _result(given: pa.Schema, entries: dict[str, str | Stored | Total]) -> pa.Schema:
    """What is passed through keeps its metadata, by which pandas and polars know its type."""
    fields = [
        given.field(each).with_name(name) if isinstance(each, str) else pa.field(name, each.type)
        for name, each in entries.items()
    ]
    is_unchanged = all(name == each for name, each in entries.items() if name in given.names)
    return pa.schema(fields, given.metadata if is_unchanged else None)


def _listed(names: Names, name: str) -> str:
    try:
        if names.find(name, is_exact=True) is None:
            raise names.missing(name)
    except Refused as error:
        advice = (
            ""
            if name.isidentifier() or name in names.all
            else '. For a formula, write select={"name": "formula"}'
        )
        raise CompileError(f"select: {error}{advice}") from None
    return name


def _parsed(names: Names, label: str, source: str) -> str | _Formula:
    text = Expression(source, label_of(label), _MAX_LENGTH)
    match root := text.root:
        case ast.Name(name):
            with text.blamed(root):
                found = names.find(name, isinstance(root, QuotedName))
            return _Formula(text, root) if found is None else found
        case ast.Call(ast.Name(name), [argument], []) if name in AGGREGATES:
            return _Formula(text, argument, name)
        case ast.Call(ast.Name("count"), [], []):
            return _Formula(text, ast.Constant(True), "count")
    return _Formula(text, root)


def label_of(name: str) -> str:
    return f"select[{name!r}]"


def _check_aggregates(wanted: dict[str, str | _Formula]) -> None:
    labels = {isinstance(e, _Formula) and bool(e.aggregate): name for name, e in wanted.items()}
    if len(labels) > 1:
        raise CompileError(
            f"{label_of(labels[True])} gives one row, but {label_of(labels[False])} has a value "
            "for each; make two queries, or group with DuckDB or polars"
        )


def _routines(
    entries: list[str | Stored | Total], kinds: list[pa.DataType], filters: bool
) -> list[str]:
    stored = [each.rows if isinstance(each, Total) else each for each in entries]
    found = {taking.PAIRS for each in stored if isinstance(each, Stored) and each.size}
    if filters and not any(isinstance(each, Total) for each in entries):
        found |= {taking.BITS, *filter(None, map(taking.routine_for, kinds))}
    return sorted(found)


class _Writer:
    """Writes the functions of one query."""

    def __init__(self, names: Names, find: FindRoutine, shares: bool) -> None:
        self.layout = Layout()
        self.columns = Columns(self.layout, names.schema, shares)
        self.mask: int | None = None
        self.checks: list[Check] = []
        self._names = names
        self._find = find
        self._unit = Functions(is_kernel=True).unit
        self._steps: dict[str, str] = {}

    @contextlib.contextmanager
    def _step(self) -> Iterator[Block]:
        out, name = Emitter(self._unit), f"@step{len(self._steps)}"
        with out.loop(integers.length("%count"), step=ROWS) as index:
            yield Block(out, self.layout, self._find, index)
        out.do("ret void")
        self._steps[name] = definition(f"internal void {name}{_STEP}", out)

    def write_steps(
        self, where: Expression | None, formulas: list[_Formula]
    ) -> list[Stored | Total]:
        found = []
        for first in range(0, len(formulas) or bool(where), _FORMULAS_IN_A_STEP):
            with self._step() as block:
                rows = Rows(block, self._names, self.columns)
                counts = self._counted(rows, where)
                found += [
                    self._entry(rows, e, counts) for e in formulas[first:][:_FORMULAS_IN_A_STEP]
                ]
        later = dict(self._steps)
        for name in self.columns.shared:
            with self._step() as block:
                self.columns.share(block, name)
        self._steps = {name: e for name, e in self._steps.items() if name not in later} | later
        return found

    def _counted(self, rows: Rows, where: Expression | None) -> Value:
        """The rows that pass. The first step finds them, and stores them for the others."""
        block = rows.block
        if self.mask is not None:
            return block.load_bits(block.in_bitmap(TRUTHS, self.mask))
        present = block.load_bits(block.at_row(PRESENT, "i1"))
        if not where:
            return present
        with where.blamed(where.root):
            datum = self._value(rows, where, where.root, present)
            if not (datum.is_bool or datum.value is None):
                raise Refused(f"expected a condition, not {datum}; compare it with something")
            passes, self.mask = block.all(present, rows.holds(datum)), self.layout.add_bitmap()
            block.store("i1", block.in_bitmap(TRUTHS, self.mask), operand(passes))
        return passes

    def _value(self, rows: Rows, text: Expression, root: ast.expr, counts: Value) -> Datum:
        before, datum = self._unit.steps, single(rows.translate(text, root))
        if self._unit.steps - before > _MOST_INSTRUCTIONS:
            raise Refused("this has too many operations; for many values, write x in (1, 2, ...)")
        for (error, message), lanes in datum.faults.items():
            failed = results.counted(rows.block, rows.block.all(lanes, counts))
            self.checks.append(Check(failed, error, f"{text.label}: {message}"))
        return datum

    def _entry(self, rows: Rows, formula: _Formula, counts: Value) -> Stored | Total:
        with formula.text.blamed(formula.root):
            datum = self._value(rows, formula.text, formula.root, counts)
            if formula.aggregate:
                return results.total(rows.block, formula.aggregate, datum, counts)
            return results.stored(rows.block, datum, counts)

    def text(self, routines: list[str]) -> str:
        self._unit.steps = 0  # the limit is for the formulas, where an error can point
        others = [taking.write(self._unit, each) for each in routines]
        return self._unit.text([self._run(), *self._steps.values(), *others])

    def _run(self) -> str:
        out = Emitter(self._unit)
        first, cells = word(out, START), pointer(out, word(out, CELLS))
        total = integers.wrapping(out, "sub", word(out, END), first)
        with out.loop(total, step=RUN) as done:
            start = integers.wrapping(out, "add", first, done)
            left = integers.extreme(out, "min", integers.wrapping(out, "sub", total, done), RUN)
            cancel = pointer(out, word(out, CANCEL))
            flag = out.let(f"load atomic i8, ptr {cancel} monotonic, align 1")
            count = integers.select(out, Scalar("bool", out.let(f"icmp eq i8 {flag}, 0")), left, 0)
            for name in self._steps:
                given = f"ptr {cells}, i64 {start.ir}, i64 {operand(count)}"
                out.do(f"call void {name}(ptr %words, {given})")
        out.do("ret void")
        return definition(f"void @{RUN_ROWS}(ptr %words)", out)
