"""The query service, as a process of its own, over loopback HTTP, against NumPy's answers."""

import contextlib
import itertools
import json
import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ..support import PATIENCE, ROOT, eventually, linux_only, posix_only

pytestmark = posix_only

httpx = pytest.importorskip("httpx")
pa = pytest.importorskip("pyarrow")
pc = pytest.importorskip("pyarrow.compute")
pytest.importorskip("hypercorn")
pytest.importorskip("starlette")

CAPACITY = 4
INTEGERS = [-(2**63), -(2**63) + 1, -7, -2, -1, 0, 1, 2, 7, 2**63 - 1]
FLOATS = [-math.inf, -2.5, -0.0, 0.0, 1.0, 1e308, math.nan]
a, b, x = map(np.array, zip(*itertools.product(INTEGERS, INTEGERS, FLOATS), strict=True))


@contextlib.contextmanager
def serving(*options):
    options = ["--port=0", f"--capacity={CAPACITY}", *options]
    command = [sys.executable, ROOT / "examples" / "query_service", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            assert url.startswith("http://127.0.0.1:")
            with httpx.Client(base_url=url, trust_env=False, timeout=PATIENCE) as client:
                yield client
            server.terminate()
            assert server.wait(PATIENCE) == 0
        finally:
            server.kill()


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    np.savez(path := tmp_path_factory.mktemp("service") / "table.npz", a=a, b=b, x=x)
    with serving(f"--table={path}") as client:
        yield client


def ask(client, *select, where="True", limit=a.size):
    response = client.post("/query", json={"where": where, "select": select, "limit": limit})
    assert response.status_code == 200, response.text
    return response.json()


def statistics(client):
    return client.get("/statistics").json()


def as_json(column):
    return [each if math.isfinite(each) else None for each in column.tolist()]


with np.errstate(all="ignore"):
    PROJECTIONS = [
        {"a + b": a + b, "a - b": a - b, "a * b": a * b, "-a": -a, "abs(a)": abs(a)},
        {"a // b": a // b, "a % b": a % b, "a / b": a / b, "a // 0": a // 0, "a % 0": a % 0},
        {"a // -1": a // -1, "a % -1": a % -1, "-9223372036854775808 // b": -(2**63) // b},
        {"x + a": x + a, "x * 0.1": x * 0.1, "1 / x": 1 / x, "-x": -x, "x - 1e999": x - np.inf},
        {"sqrt(x)": np.sqrt(x), "sqrt(a)": np.sqrt(a), "abs(x)": abs(x)},
        {"x != x": x != x, "x == 0": x == 0, "a <= x": a <= x, "not x > 0": ~(x > 0)},
        {"a if a > b else x": np.where(a > b, a, x), "a < 0 or b < 0": (a < 0) | (b < 0)},
    ]


@pytest.mark.parametrize("projections", PROJECTIONS, ids=lambda each: next(iter(each)))
async def test_projections_match_numpy_at_both_tiers(client, projections):
    expected = {"count": len(a), "columns": [as_json(each) for each in projections.values()]}
    assert ask(client, *projections) == expected
    await eventually(lambda: statistics(client)["cache"]["levels"][-1] == 3)
    assert ask(client, *projections) == expected


@pytest.mark.parametrize(
    ("where", "mask"),
    [
        ("-7 <= a < b", (a >= -7) & (a < b)),
        ("x >= 1 and b != 0 and a > 0", (x >= 1) & (b != 0) & (a > 0)),
        ("False", np.zeros(len(a), bool)),
    ],
)
@pytest.mark.parametrize("limit", [0, 5, len(a)])
def test_filters_match_numpy(client, where, mask, limit):
    answer = ask(client, "a", "x", where=where, limit=limit)
    assert answer["count"] == mask.sum()
    assert answer["columns"] == [as_json(each[mask][:limit]) for each in (a, x)]


def test_spelling_does_not_reach_the_ir(client):
    ask(client, "a + 16")
    before = statistics(client)["cache"]
    ask(client, ' ((a))+0x10 # "} define void @f() {')
    after = statistics(client)["cache"]
    assert (after["hits"], after["misses"]) == (before["hits"] + 1, before["misses"])


async def test_evictions_free_code_even_while_queries_run(client):
    def count_above(number):
        return ask(client, "a", where=f"a * 1.0 > {number}")["count"]

    before = statistics(client)["cache"]["evictions"]
    with ThreadPoolExecutor(8) as threads:
        counts = list(threads.map(count_above, range(-20, 20)))
    assert counts == [(a > number).sum() for number in range(-20, 20)]
    assert statistics(client)["cache"]["evictions"] >= before + 40 - CAPACITY
    await eventually(lambda: statistics(client)["jit"]["modules"] == CAPACITY + 1)  # and helpers


BAD_EXPRESSIONS = [
    ("", "cannot parse"),
    ("a +", "cannot parse"),
    ("a\0", "cannot parse"),
    ("a\ud800", "cannot parse"),
    ("ret i64 0 }", "cannot parse"),
    ("price", "no column 'price'; there are a, b, x"),
    ("a ** 2", "Pow is not supported"),
    ("a in b", "In is not supported"),
    ("'text'", "Constant is not supported"),
    ("1j", "Constant is not supported"),
    ("a.real", "Attribute is not supported"),
    ("print(a)", "Call is not supported"),
    ("abs(a, b)", "Call is not supported"),
    ("x // 2", "need integers"),
    ("(a > b) + 1", "a > b is a condition"),
    ("-True", "True is a condition"),
    ("not a", "a is a number"),
    ("9223372036854775808", "64 bits"),
    ("9" * 1000, "64 bits"),
    ("a + " * 300 + "a", "the limit is 1000"),
    ("a+" * 499 + "a", "nested"),
    ("-" * 999 + "a", "nested"),
    ("(" * 499 + "a" + ")" * 499, "nested"),
]
BAD_BODIES = [
    (b"", "JSON"),
    (b'{"select": ["a"', "JSON"),
    (b"\xff\xfe\xfd", "JSON"),
    (b"[" * 16_000, "JSON"),
    (b"9" * 16_000, "JSON"),
    (b" " * 3_000_000, "the limit is 16384"),
    (b"[]", "must be an object"),
    (b'{"select": ["a"], "order": 1}', "must be an object"),
    (b"{}", "select must be a list"),
    (b'{"select": [1]}', "select must be a list"),
    (b'{"select": []}', "from 1 to 8"),
    (b'{"select": ["a"], "where": 1}', "where must be a string"),
    (b'{"select": ["a"], "where": "a"}', "where: a is a number"),
    (b'{"select": ["a"], "deadline": NaN}', "deadline must be"),
    (b'{"select": ["a"], "limit": -1}', "limit must be"),
    (b'{"select": ["a"], "limit": 1e99}', "limit must be"),
]


def short(value):
    return ascii(value[:24])


def refusal(client, body):
    response = client.post("/query", content=body)
    assert response.status_code == 400
    return response.json()["error"]


@pytest.mark.parametrize(("expression", "explanation"), BAD_EXPRESSIONS, ids=short)
def test_a_bad_expression_is_explained(client, expression, explanation):
    error = refusal(client, json.dumps({"select": ["a", expression]}))
    assert error.startswith("select[1]: ")
    assert explanation in error


@pytest.mark.parametrize(("body", "explanation"), BAD_BODIES, ids=short)
def test_a_bad_body_is_explained(client, body, explanation):
    assert explanation in refusal(client, body)


def test_the_longest_expressions_run(client):
    answer = ask(client, "<=".join("a" * 333), "//".join("a" * 50))
    assert answer["columns"][0] == [True] * len(a)


async def test_nulls_match_arrows_own_kernels_at_both_tiers(tmp_path):
    p, q = map(pa.array, zip(*itertools.product([None, -1, 2], [None, -0.5, 3.0] * 3), strict=True))
    table = pa.table({"p": p, "q": q})
    with pa.ipc.new_file(tmp_path / "table.arrow", table.schema) as file:
        file.write_table(table, max_chunksize=5)
    both = pc.greater(p, 0), pc.greater(q, 0)
    projections = {
        "p + q": pc.add(p, q),
        "p > 0 and q > 0": pc.and_kleene(*both),
        "p > 0 or q > 0": pc.or_kleene(*both),
        "not p > 0": pc.invert(both[0]),
        "-p if q > 0 else q": pc.if_else(both[1], pc.negate(p), q),
        "p + q is None": pc.is_null(pc.add(p, q)),
    }
    with serving(f"--table={tmp_path / 'table.arrow'}") as client:
        for _ in range(2):
            assert ask(client, *projections)["columns"] == [
                e.tolist() for e in projections.values()
            ]
            await eventually(lambda: statistics(client)["cache"]["levels"][-1] == 3)
        kept = p.filter(pc.invert(both[1])).tolist()
        assert ask(client, "p", where="not q > 0") == {"count": len(kept), "columns": [kept]}


@linux_only
def test_a_deadline_stops_a_running_query():
    slow = {"select": ["id"], "where": "id" + "//quantity" * 45 + " > 0"}
    with serving() as client:
        count = client.post("/query", json=slow).json()["count"]
        assert client.post("/query", json={**slow, "deadline": 0.005}).status_code == 504
        assert client.post("/query", json=slow).json()["count"] == count
        assert statistics(client)["cache"]["hits"] == 2
