"""Random rules about flights, each as jitactors, DuckDB, polars and pyarrow.compute spell it."""

import functools
import operator
import random
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

_NUMBERS = "dep_delay", "arr_delay", "air_time", "distance", "hour", "month", "day", "dep_time"
_STRINGS = "carrier", "origin", "dest", "tailnum"
_SIGNS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Rule(NamedTuple):
    ours: str
    sql: str
    polars: Any
    pyarrow: Any


def _compared(ours: str, sql: str, build: Any) -> Rule:
    return Rule(ours, sql, build(pl.col), build(pc.field))


def _term(table: pa.Table, draw: random.Random) -> Rule:
    def sample(name: str) -> Any:
        found = table[name][draw.randrange(len(table))].as_py()
        return sample(name) if found is None else found

    (a, b), text = draw.sample(_NUMBERS, 2), draw.choice(_STRINGS)
    (sign, test), x, word = draw.choice(list(_SIGNS.items())), sample(a), sample(text)
    match draw.choices(
        ["number", "sum", "equal", "in", "prefix", "null", "time"], [6, 2, 3, 3, 1, 1, 1]
    )[0]:
        case "number":
            return _compared(*[f"{a} {sign} {x}"] * 2, lambda column: test(column(a), x))
        case "sum":
            spelt = f"{a} * 2 - {b} {sign} {x}"
            return _compared(spelt, spelt, lambda column: test(column(a) * 2 - column(b), x))
        case "equal":
            return _compared(*[f"{text} == {word!r}"] * 2, lambda column: column(text) == word)
        case "in":
            words = [sample(text) for _ in range(draw.randint(2, 6))]
            is_in = pc.if_else(
                pc.field(text).is_valid(), pc.field(text).isin(words), pa.scalar(None, "bool")
            )
            return Rule(*[f"{text} in {tuple(words)}"] * 2, pl.col(text).is_in(words), is_in)
        case "prefix":
            start = sample("tailnum")[:2]
            by_others = (
                pl.col("tailnum").str.starts_with(start),
                pc.starts_with(pc.field("tailnum"), start),
            )
            return Rule(
                f"tailnum.startswith({start!r})", f"starts_with(tailnum, {start!r})", *by_others
            )
        case "null":
            return _compared(f"{a} is None", f"{a} is null", lambda column: column(a).is_null())
    day = sample("date")
    return _compared(*[f"date {sign} '{day}'"] * 2, lambda column: test(column("date"), day))


def _joined(word: str, a: Rule, b: Rule) -> Rule:
    join = operator.and_ if word == "and" else operator.or_
    texts = f"({a.ours} {word} {b.ours})", f"({a.sql} {word} {b.sql})"
    return Rule(*texts, join(a.polars, b.polars), join(a.pyarrow, b.pyarrow))


def rules(table: pa.Table, count: int, seed: int = 0) -> dict[str, Rule]:
    """Each has two to four terms."""
    draw = random.Random(seed)

    def rule() -> Rule:
        terms = [_term(table, draw) for _ in range(draw.randint(2, 4))]
        return functools.reduce(
            lambda a, b: _joined(draw.choice(["and", "and", "or"]), a, b), terms
        )

    return {f"rule{n}": rule() for n in range(count)}
