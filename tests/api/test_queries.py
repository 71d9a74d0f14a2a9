"""A Query as its callers meet it: its data, its mistakes and its lifetime."""

import asyncio
import ctypes
import itertools
import mmap
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

import jitactors
from jitactors import CompileError, messages

from ..support import PATIENCE, linux_only, posix_only, run_script

pa = pytest.importorskip("pyarrow")

TABLE = pa.table(
    {
        "flight": [1, 2, 3],
        "dep_delay": [90, None, 75],
        "dest": ["ORD", "SFO", "JFK"],
        "day": pa.array([0, 1, 2], pa.date32()),
        "stops": [[1], [], None],
    }
)
LATE = {"where": "dep_delay > 60 and dest in ('ORD', 'SFO')", "select": {"n": "flight * 2"}}


async def test_every_front(jit):
    async def under_asyncio():
        async with jitactors.aio.open_jit(compilers=1) as other:
            return await (await other.query(TABLE.schema, **LATE)).in_thread(TABLE)

    query, asked = (
        await jit.query(TABLE.schema, **LATE),
        await jit.ask(messages.Query(TABLE.schema, **LATE)),
    )
    by_asyncio = await trio.to_thread.run_sync(lambda: asyncio.run(under_asyncio()))
    assert query(TABLE) == await asked.in_thread(TABLE) == by_asyncio == pa.table({"n": [2]})


async def test_a_query_is_a_holder(jit):
    query = await jit.query(TABLE.schema, **LATE)
    assert repr(query) == "<jitactors.Query -> n: int64>"
    with pytest.raises(TypeError, match=r"cannot be pickled.*send its schema"):
        pickle.dumps(query)
    with query.clone() as other:
        query.close()
        with pytest.raises(jitactors.ClosedError):
            query(TABLE)
        result = other(TABLE)
        assert (await jit.statistics()).modules == 1
    await jit.wait_idle()
    assert ((await jit.statistics()).code_bytes, result["n"].to_pylist()) == (0, [2])


def test_columns_are_matched_by_name_in_any_producers_data(blocking_jit):
    polars, duckdb, nanoarrow = map(pytest.importorskip, ("polars", "duckdb", "nanoarrow"))
    table = TABLE.select(["dest", "dep_delay", "flight"])
    batch, frame = table.to_batches()[0], polars.DataFrame(table)
    query = blocking_jit.query(TABLE.schema, **LATE)
    with duckdb.connect() as connection:
        given = table, batch, batch.to_struct_array(), nanoarrow.c_array(batch), table.to_reader()
        for each in (*given, connection.from_arrow(table)):
            assert query(each) == pa.table({"n": [2]})
    for each in frame, pytest.importorskip("pandas").DataFrame(table.to_pydict()):
        found = blocking_jit.query(
            pa.table(each).schema, where="dest < 'P'", select=["flight", "dest"]
        )(each)
        assert found.to_pydict() == {"flight": [1, 3], "dest": ["ORD", "JFK"]}


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        (TABLE.rename_columns({"dest": "Dest"}), ValueError, "no column dest; did you mean Dest"),
        (TABLE.append_column("dest", TABLE["dest"]), ValueError, "several columns called dest"),
        (TABLE.set_column(0, "flight", [[1.0] * 3]), TypeError, "flight is double in the data"),
        (TABLE.to_pydict(), TypeError, "not this dict"),
        (TABLE["flight"], TypeError, "not this ChunkedArray"),
    ],
)
def test_other_data_is_refused(blocking_jit, data, error, message):
    with pytest.raises(error, match=message):
        blocking_jit.query(TABLE.schema, **LATE)(data)


@pytest.mark.parametrize(
    ("text", "column", "message"),
    [
        ("1 < dep_dealy", 5, "no column dep_dealy; did you mean dep_delay"),
        ("flight > 1 and dest > 5", 16, r"cannot compare dest \(string\) with 5"),
        ("flight == '1'", 1, r"flight \(int64\) with '1' \(a string\)"),
        ("dest + 1 > 0", 1, r"add needs a number, not dest \(string\)"),
        ("day > 2024-1-31", 1, "write a date in quotes"),
        ("day > '31/01/2024'", 1, "is no date"),
        ("day > '2024-01-31T00:00Z'", 1, "has no time zone"),
        ("day.year == 2024", 1, "no .year; compare it with text"),
        ("stops.first > 1", 1, "a column has no .first"),
        ("day > dest", 1, r"cannot compare day \(date32"),
        ("stops > 1", 1, r"stops \(list<item: int64>\) can only be passed through"),
        ("len(flight) > 1", 1, r"len needs a string, not flight \(int64\)"),
        ("dep_delay", 1, "expected a condition"),
        ("dest and flight > 1", 1, "neither true nor false"),
        ("dest == None", 1, "write x is None"),
        ("dest IS NULL", 6, "x is None"),
        ("dest = 'ORD'", 6, "write =="),
        ("dest == ORD", 9, "no column ORD"),
        ("dest in ('ORD')", 1, "several values"),
        ("dest in ('ORD' 'SFO')", 16, "comma is missing"),
        ("dest LIKE 'O%'", 6, "startswith"),
        ("dest.lower() == 'ord'", 1, "no method lower"),
        ("dest.isin(['ORD'])", 1, r"write x in \(1, 2\)"),
        ("flight > 1 & dep_delay > 2", 10, "parentheses"),
        ("flight > mean(flight)", 10, "whole of an entry of select"),
        ("count(*) > 1", 7, r"write count\(\)"),
        ("dest[0] == 'O'", 1, "Subscript"),
        ("flight > 1, flight < 3", 1, "several values"),
        ("dest == '\\ud800'", 1, "not a character"),
        ("\"dest\" == 'ORD'", 1, "backticks"),
        ("day > '2024-01-31+01:00'", 1, "is no date"),
        pytest.param(
            " or ".join(f"flight == {n}" for n in range(9000)), 1, "write x in", id="long"
        ),
        ("dest == b'ORD'", 9, "not bytes"),
    ],
)
def test_a_mistake_is_pointed_at(blocking_jit, text, column, message):
    with pytest.raises(CompileError, match=f"^where:1:{column}: .*{message}") as caught:
        blocking_jit.query(TABLE.schema, where=text)
    assert (caught.value.line, caught.value.column) == (1, column)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"select": {"a": "sum(flight)", "b": "dest"}}, CompileError, "'a'.* gives one row"),
        ({"select": {"a": "sum(dest)"}}, CompileError, r"select\['a'\]:1:5: sum needs a number"),
        ({"select": ["flihgt"]}, CompileError, "did you mean flight"),
        ({"select": ["flight + 1"]}, CompileError, "For a formula, write"),
        ({"select": ["flight*2"]}, CompileError, r"mean flight\?\nFor a formula"),
        ({"select": "flight"}, TypeError, "not be a str"),
        ({"select": {"a": 1}}, TypeError, "must be str"),
        ({"select": []}, ValueError, "is empty"),
        ({"select": ["dest", "dest"]}, ValueError, "twice"),
        ({"where": True}, TypeError, "must be a str"),
        ({"where": "x" * 1_000_001}, CompileError, "over 1000000 characters"),
        ({"schema": TABLE}, TypeError, "such as table.schema"),
        ({"schema": 1}, TypeError, "expected an Arrow schema"),
    ],
)
def test_bad_options(blocking_jit, options, error, message):
    with pytest.raises(error, match=message):
        blocking_jit.query(**{"schema": TABLE.schema, **options})


def test_a_name_with_a_dot_needs_backticks(blocking_jit):
    with pytest.raises(CompileError, match="backticks"):
        blocking_jit.query(pa.schema({"day.year": pa.int64()}), where="day.year == 2024")


def test_what_is_passed_through_keeps_its_librarys_types(blocking_jit):
    pandas, polars = map(pytest.importorskip, ("pandas", "polars"))
    frame = pandas.DataFrame({"n": pandas.array([2**60 + 1, None, 1], "Int64")}, index=[*"abc"])
    query = blocking_jit.query(pa.table(frame).schema, where="coalesce(n, 2) > 1")
    assert query(frame).to_pandas().equals(frame[:2])
    frame = polars.DataFrame({"x": ["low", "high"]}, {"x": polars.Enum(["low", "high"])})
    schema = pa.table(frame).schema
    found = polars.DataFrame(blocking_jit.query(schema, where="x != 'low'")(frame))
    assert (found.schema, found.rows()) == (frame.schema, [("high",)])
    for text in ("x > 'low'", "max(x)"):
        with pytest.raises(CompileError, match="an order of its own"):
            blocking_jit.query(schema, select={"r": text})


def test_any_name_and_any_string_stay_data(blocking_jit):
    odd = '"} define @x() { ; `\\00 %'
    table = pa.table({odd: [odd, "a"], "pi": [1, 2], "\N{MICRO SIGN}": [3, 4], "class": [5, 6]})
    select = {odd: "pi + \N{MICRO SIGN} + `class`"}
    query = blocking_jit.query(
        table.schema, where=f"`{odd.replace('`', '``')}` == {odd!r}", select=select
    )
    assert query(table).to_pydict() == {odd: [9]}


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view()], ids=str)
def test_most_rows_of_a_large_table_are_taken(blocking_jit, kind):
    numbers = range(600_011)
    texts = [None if n % 11 == 0 else "ab" * (n % 23) for n in numbers]
    flags = [None if n % 7 == 0 else n % 2 == 0 for n in numbers]
    table = pa.table({"n": numbers, "text": pa.array(texts, kind), "flag": flags})[5:]
    found = blocking_jit.query(table.schema, where="n % 3 > 0")(table)
    found.validate(full=True)
    for column, values in zip(found.columns, (numbers, texts, flags), strict=True):
        assert column.to_pylist() == [e for n, e in enumerate(values) if n % 3 and n >= 5]


@linux_only
def test_nothing_is_read_outside_a_buffer(blocking_jit):
    def fenced(buffer, at_end):
        memory = mmap.mmap(-1, 3 * mmap.PAGESIZE)
        start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        for page in (0, 2):
            assert not ctypes.CDLL(None).mprotect(
                ctypes.c_void_p(start + page * mmap.PAGESIZE), mmap.PAGESIZE, 0
            )
        offset = mmap.PAGESIZE + at_end * (mmap.PAGESIZE - buffer.size)
        memory[offset : offset + buffer.size] = buffer.to_pybytes()
        return pa.foreign_buffer(start + offset, buffer.size, memory)

    texts = ["a", None, "a long string, with an end", "", "12345678", "z"] * 6
    kinds = pa.string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())
    select = {
        "a": "x.endswith('end') or x > 'a long string' or len(x) > 9",
        "b": "coalesce(x, 'none')",
        "c": "x",
    }
    for kind in kinds:
        query = blocking_jit.query(pa.schema({"x": kind}), where="x != ''", select=select)
        for count, at_end in itertools.product((1, 15, 16, 17, 32, 36), (False, True)):
            column = pa.array(texts[:count], kind)
            buffers = [each and fenced(each, at_end) for each in column.buffers()]
            if pa.types.is_dictionary(kind):
                moved = pa.DictionaryArray.from_buffers(kind, count, buffers, column.dictionary)
            else:
                moved = pa.Array.from_buffers(kind, count, buffers)
            assert query(pa.table({"x": moved})) == query(pa.table({"x": column}))


def endless(on_batch):
    def batches():
        for number in itertools.count():
            if on_batch(number):
                return
            yield pa.record_batch({"x": pa.repeat(number, 10_000)})

    return pa.RecordBatchReader.from_batches(pa.schema({"x": pa.int64()}), batches())


def test_an_aggregate_holds_only_a_batch_or_two(blocking_jit):
    held, before = [], pa.total_allocated_bytes()
    stream = endless(lambda n: held.append(pa.total_allocated_bytes() - before) or n == 100)
    assert (
        blocking_jit.query(stream.schema, select={"r": "sum(x)"})(stream)[0][0].as_py()
        == 49_500_000
    )
    assert max(held) < 3 * 80_000


async def test_cancellation_stops_an_endless_stream(jit):
    token = trio.lowlevel.current_trio_token()
    with trio.CancelScope() as scope:
        stream = endless(lambda n: n == 3 and token.run_sync_soon(scope.cancel))
        await (await jit.query(stream.schema, select={"r": "count()"})).in_thread(stream)
    assert scope.cancelled_caught


def test_a_streams_error_is_raised(blocking_jit):
    stream = endless(lambda n: n == 2 and {}["gone"])
    with pytest.raises(KeyError, match="gone"):
        blocking_jit.query(stream.schema, where="x > 0")(stream)


def test_threads_share_a_query(blocking_jit):
    query = blocking_jit.query(pa.schema({"x": pa.int64()}), select={"r": "sum(x)"})
    together = threading.Barrier(4, timeout=PATIENCE)

    def totals(n):
        table = pa.table({"x": pa.repeat(n, 50_001)})
        together.wait()
        return {query(table)[0][0].as_py() for _ in range(50)}

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(totals, range(4))) == [{50_001 * n} for n in range(4)]


def test_the_cache_has_the_code_but_never_anothers_strings(tmp_path):
    found = []
    for word in ("first long word", "first long wort"):
        with jitactors.blocking.open_jit(compilers=1, cache_dir=tmp_path) as jit:
            table = pa.table({"x": ["first long word"]})
            found.append(len(jit.query(table.schema, where=f"x == {word!r}")(table)))
            found.append(jit.statistics().cache_hits)
    assert found == [1, 0, 0, 1]


@posix_only
def test_it_outlives_its_jit_and_works_after_a_fork():
    script = """
        import os, jitactors, pyarrow as pa
        table = pa.table({"x": [1, 2, 3]})
        with jitactors.blocking.open_jit(compilers=1) as jit:
            query = jit.query(table.schema, where="x > 1")
        if os.fork() == 0:
            os._exit(len(query(table)))
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run_script(script) == "2\n"


def test_only_query_needs_pyarrow():
    script = """
        import sys
        sys.modules["pyarrow"] = None
        import jitactors
        with jitactors.blocking.open_jit(compilers=1) as jit:
            try:
                jit.query(None)
            except jitactors.JitError as error:
                print(error)
    """
    assert run_script(script).startswith("query needs pyarrow")
