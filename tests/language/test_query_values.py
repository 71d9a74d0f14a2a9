"""Queries against DuckDB, and against Python where DuckDB's numbers differ."""

import datetime
import itertools
import math
import operator
import random
from decimal import Decimal

import pytest

import jitactors

pa = pytest.importorskip("pyarrow")

from . import tables  # noqa: E402
from .test_formula_loops import BASELINE  # noqa: E402


def by_duckdb(table, select, where="true"):
    duckdb = pytest.importorskip("duckdb")
    with duckdb.connect(config={"threads": 1, "enable_external_access": False}) as connection:
        connection.register("given", tables.plain(table))
        rows = connection.execute(f"select {', '.join(select)} from given where {where}").fetchall()
    return [list(each) for each in zip(*rows, strict=True)] or [[] for _ in select]


def assert_agrees(found, expected, texts):
    found.validate(full=True)
    for column, values, text in zip(found.columns, expected, texts, strict=True):
        if pa.types.is_floating(column.type):
            values = [e if e is None else pytest.approx(float(e), 1e-9, 1e-3) for e in values]
        assert column.to_pylist() == values, text


def check_random_rules(jit, seed, count):
    draw = random.Random(seed)
    table, formulas = tables.table(draw), tables.Formulas(draw)
    ours, theirs = zip(*[formulas.anything() for _ in range(count)], strict=True)
    where, sql = formulas.condition(1) if seed % 2 else (None, "true")
    query = jit.query(table.schema, where=where, select={str(n): e for n, e in enumerate(ours)})
    assert_agrees(query(table), by_duckdb(table, theirs, sql), ours)


@pytest.mark.parametrize(("seed", "count"), [(0, 10), (1, 10), (2, 60), (3, 60)])
def test_random_rules(blocking_jit, seed, count):
    check_random_rules(blocking_jit, seed, count)


@pytest.mark.long
@pytest.mark.parametrize("cpu", ["host", BASELINE])
def test_more_random_rules(cpu):
    with jitactors.blocking.open_jit(compilers=2, cpu=cpu) as jit:
        for seed in range(4, 10):
            check_random_rules(jit, seed, 50 if seed % 3 else 16)


@pytest.mark.parametrize("seed", range(3))
def test_random_aggregates(blocking_jit, seed):
    draw = random.Random(seed)
    table, formulas = tables.table(draw), tables.Formulas(draw)
    where, sql = formulas.condition(1) if seed else ("False", "false")
    wanted = {"count()": "count(*)"}
    for family in ("bool", "int", "float", "decimal", "string", "time"):
        ours, theirs = formulas.value(family, 1)
        ours, theirs = ("at_ms", "at_ms") if family == "time" else (ours, theirs)
        wanted |= {f"{e}({ours})": f"{e}({theirs})" for e in ("count", "min", "max")}
        if family not in ("string", "time"):
            wanted |= {f"{e}({ours})": f"{e}(({theirs})::double)" for e in ("sum", "mean")}
    query = blocking_jit.query(table.schema, where=where, select={each: each for each in wanted})
    assert_agrees(query(table), by_duckdb(table, wanted.values(), sql), wanted)


@pytest.mark.parametrize("where", ["i8 > 0", "i8 == 127 and flag", "True", "False", "None"])
def test_a_filter_keeps_every_layout(blocking_jit, where):
    table = tables.table(random.Random(0), (0, 1, 70, 1000))
    nested = pa.array([[str(n)] * (n % 3) for n in range(len(table))], pa.list_(pa.string_view()))
    table = table.append_column("nested", nested).append_column("nothing", pa.nulls(len(table)))
    found = blocking_jit.query(table.schema, where=where)(table)
    found.validate(full=True)
    rows = [e for e in table.to_pylist() if e["i8"] is not None or "i8" not in where]
    assert found.schema == table.schema
    assert found.to_pylist() == [each for each in rows if eval(where, {}, each)]


EXTREMES = [-(2**63), -(2**53) - 1, -(2**32), -7, -1, 0, 1, 2, 63, 2**31, 2**52 + 1, 2**63 - 1]
OPERATORS = ["a + b", "a - b", "a * b", "a // b", "a % b", "-a", "abs(a)", "a * 3", "a // 7"]
OPERATORS += ["a % -1", "a >> b", "a << b", "a ** b", "a ** 3", "a ^ ~b"]


def by_python(text, a, b):
    """The value, or the exception. A result of 64 bits or more is not worked out."""
    try:
        if text in ("a << b", "a ** b") and b > 64 and abs(a) > (text == "a ** b"):
            return OverflowError
        value = eval(text, {"a": a, "b": b})
    except ZeroDivisionError:
        return ValueError if "**" in text else None
    except (ValueError, OverflowError) as error:
        return type(error)
    return (
        ValueError
        if type(value) is float
        else value
        if -(2**63) <= value < 2**63
        else OverflowError
    )


@pytest.mark.parametrize("text", OPERATORS)
def test_integers_are_pythons_or_raise(blocking_jit, text):
    schema = pa.schema({"a": pa.int64(), "b": pa.int64()})
    query = blocking_jit.query(schema, select={"r": text})
    for a, b in itertools.product(EXTREMES, repeat=2):
        table, expected = pa.table({"a": [a, None], "b": [b, b]}, schema), by_python(text, a, b)
        if isinstance(expected, type):
            with pytest.raises(expected, match=r"select\['r'\]"):
                query(table)
        else:
            assert query(table)["r"].to_pylist() == [expected, None], (a, b)


@pytest.mark.parametrize(
    ("where", "text", "expected"),
    [
        ("a < 10", "a * a", [9]),
        ("a < 10", "sum(a * a)", [9]),
        ("a < 10 and a * a > 1", "a", [3]),
        (None, "a * a if a < 10 else 0", [9, 0]),
        (None, "a > 10 or a * a > 10", [False, True]),
        (None, "coalesce(a, a * a)", [3, 2**62]),
        (None, "a * hidden", [3, None]),
        (None, "6 / (a % 2 or None)", [6, None]),
    ],
)
def test_overflow_raises_only_in_a_row_that_counts(blocking_jit, where, text, expected):
    hidden = pa.Array.from_buffers(
        pa.int64(), 2, [pa.py_buffer(b"\1"), pa.array([1, 99]).buffers()[1]]
    )
    table = pa.table({"a": [3, 2**62], "hidden": hidden})
    assert (
        blocking_jit.query(table.schema, where=where, select={"r": text})(table)[0].to_pylist()
        == expected
    )


def one(jit, text, column):
    table = pa.table({"x": column})
    return jit.query(table.schema, select={"r": text})(table)["r"]


def test_a_sum_is_exact_or_raises(blocking_jit):
    assert one(blocking_jit, "sum(x)", [2**63 - 1] * 40 + [1 - 2**63] * 40 + [5])[0].as_py() == 5
    assert one(blocking_jit, "mean(x)", [2**62] * 40)[0].as_py() == 2**62
    with pytest.raises(OverflowError, match="the sum does not fit"):
        one(blocking_jit, "sum(x)", [2**62] * 2)


HUGE = pa.array([2**64 - 1, 2**63, 7], pa.uint64())
MONEY = pa.array([Decimal("0.05"), Decimal("0.07"), None], pa.decimal128(15, 2))
LONG = pa.array([Decimal("12345678901234567890.12"), Decimal("-0.01")], pa.decimal128(38, 2))
NOON = 1_719_835_200  # on 1 July 2024, in UTC
ZONED = pa.array([NOON, NOON + 4 * 3600], pa.timestamp("s", "America/New_York"))
FINE = pa.array([NOON * 10**9 + n for n in (0, 1, 2)], pa.timestamp("ns"))
DAYS = pa.array([datetime.date(2024, 1, 31), None])
LISTED = ", ".join(map(str, range(100, 120)))


@pytest.mark.parametrize(
    ("text", "column", "expected"),
    [
        ("x > 9223372036854775808", HUGE, [True, False, False]),
        ("x > -1 and x < 1e30", HUGE, [True] * 3),
        ("x % 10", HUGE, [5, 8, 7]),
        ("x >> 63", HUGE, [1, 1, 0]),
        ("max(x)", HUGE, [2**64 - 1]),
        (f"x in ({LISTED}, -1, 9223372036854775808)", HUGE, [False, True, False]),
        ("x == 9007199254740992.0", [2**53, 2**53 + 1], [True, False]),
        ("0.06 - 0.01 <= x <= 0.06 + 0.01", MONEY, [True, True, None]),
        ("x == 0.050000000000000001", MONEY, [False, False, None]),
        ("x < inf", MONEY, [True, True, None]),
        ("x * 2", MONEY, [0.1, 0.14, None]),
        ("coalesce(x, 0)", MONEY, [Decimal("0.05"), Decimal("0.07"), 0]),
        ("coalesce(x, 0.001)", MONEY, [0.05, 0.07, 0.001]),
        ("x > 12345678901234567890.11", LONG, [True, False]),
        (f"x in ({LISTED}, 12345678901234567890.12)", LONG, [True, False]),
        ("min(x, 0)", LONG, [0, Decimal("-0.01")]),
        ("x * 1", LONG, [12345678901234567890.12, -0.01]),
        ("x == '2024-07-01 12:00'", ZONED, [False, True]),
        ("x == '2024-07-01T12:00:00Z'", ZONED, [True, False]),
        ("x > '2024-07-01 12:00:00.000000001'", FINE, [False, False, True]),
        ("x < '9999-01-01'", FINE, [True] * 3),
        ("x < '2024-01-31 00:00:01'", DAYS, [True, None]),
        ("coalesce(x, '1999-12-31')", DAYS, [DAYS[0].as_py(), datetime.date(1999, 12, 31)]),
        ("x == 0.1", pa.array([0.1], pa.float32()), [True]),
        (
            f"x in ({LISTED}, 0.1, 0, nan)",
            pa.array([0.1, -0.0, math.nan], "f4"),
            [True, True, False],
        ),
        ("x * 2", pa.array([1.5], "f4").cast(pa.float16()), [3]),
        ("x != x", [math.nan, None], [True, None]),
        ("1 / x", [0.0], [math.inf]),
        ("round(exp(x))", [0, 1, None], [1, 3, None]),
        ("clip(x, 0, 5) ** -1", [2, 9], [0.5, 0.2]),
        ("x is None", [[1], None], [False, True]),
        ("x > 1 or x is None", pa.nulls(2), [True, True]),
        ("x.startswith(('a', 'b'))", ["ab", "ba", "c"], [True, True, False]),
        ("len(x)", pa.array([None], pa.dictionary(pa.int8(), pa.string())), [None]),
        ("'yes' if x else 'no'", [True, False, None], ["yes", "no", "no"]),
        ("x in ()", [1], [False]),
        ("clip(x, 0, None) + clip(x, None, 2)", [-1, 5], [-1, 7]),
        ("x == (0.05 if x > 0 else None)", MONEY, [True, False, None]),
        ("isnan(max(nan, x))", MONEY, [True, True, None]),
        ("max(x)", MONEY.cast(pa.decimal64(9, 2)), [Decimal("0.07")]),
        ("(True | x) and not (False & x) and x + 1 > 0 or True", pa.nulls(1), [True]),
        ("Piecewise(('a', x))", [True, False], ["a", None]),
        ("x.endswith(['a', 'b'])", ["ab", "c"], [True, False]),
        ("x % (1 + (x > 7) * 9) + 0 * floor(log(x) / (x > 0))", HUGE, [5, 8, 0]),
        ("x < 1.0 * x", HUGE, [True, False, False]),
        ("1.0 * x < x", [2**53 + 1, 2**63 - 1, -(2**63), 3], [True, False, False, False]),
        ("1 + 1", [0], [2]),
    ],
)
def test_values_that_duckdb_cannot_judge(blocking_jit, text, column, expected):
    assert one(blocking_jit, text, column).to_pylist() == expected


def test_an_extreme_of_floats_with_a_nan_is_nan(blocking_jit):
    column = pa.chunked_array([[1.0], [math.nan, 2.0], [3.0]])
    assert all(math.isnan(one(blocking_jit, f"{e}(x)", column)[0].as_py()) for e in ("min", "max"))


@pytest.mark.parametrize(
    "spell", [operator.neg, lambda n: n / 4, str, "user-{:07}@example.com".format]
)
def test_a_long_list(blocking_jit, spell):
    members, column = [spell(3 * n) for n in range(10_000)], [spell(n) for n in range(-5, 31_000)]
    found = one(blocking_jit, f"x in {members}", column)
    assert found.to_pylist() == list(map(set(members).__contains__, column))
