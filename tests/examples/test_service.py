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

from ..support import PATIENCE, ROOT, eventually, posix_only

pytestmark = posix_only

httpx = pytest.importorskip("httpx")
pytest.importorskip("pyarrow")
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


def test_projections_match_numpy(client):
    with np.errstate(all="ignore"):
        wanted = {
            "x + a": x + a,
            "1 / x": 1 / x,
            "a >> 3": a >> 3,
            "x != x or b < 0": (x != x) | (b < 0),
        }
    assert ask(client, *wanted) == {"count": len(a), "columns": list(map(as_json, wanted.values()))}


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


async def test_evictions_free_code_even_while_queries_run(client):
    def count_above(number):
        return ask(client, "a", where=f"a * 1.0 > {number}")["count"]

    before = statistics(client)["cache"]["evictions"]
    with ThreadPoolExecutor(8) as threads:
        counts = list(threads.map(count_above, range(-20, 20)))
    assert counts == [(a > number).sum() for number in range(-20, 20)]
    assert statistics(client)["cache"]["evictions"] >= before + 40 - CAPACITY
    await eventually(lambda: statistics(client)["jit"]["modules"] == CAPACITY)


BAD_EXPRESSIONS = [
    ("a +", "ends too soon"),
    ("a\ud800", "not a character"),
    ("price", "no column price; there are a, b, x"),
    ("a * b", "does not fit in 64 bits"),
    ("a << -1", "negative shift count"),
    ("(" * 499 + "a" + ")" * 499, "over 100 deep"),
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
    (b'{"select": ["a"], "where": "a"}', "expected a condition, not a (int64)"),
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
    assert error.startswith("select['1']:")
    assert explanation in error


@pytest.mark.parametrize(("body", "explanation"), BAD_BODIES, ids=short)
def test_a_bad_body_is_explained(client, body, explanation):
    assert explanation in refusal(client, body)


def test_the_sample_table_and_a_deadline():
    body = {"where": "city == 'Zürich' and day < '2024-02-01'", "select": ["max(day)", "min(city)"]}
    slow = {"select": ["sum(" + "lgamma(2 + " * 20 + "price" + ")" * 21]}
    with serving() as client:
        assert client.post("/query", json=body).json()["columns"] == [["2024-01-31"], ["Zürich"]]
        answer = client.post("/query", json=slow).json()
        assert client.post("/query", json={**slow, "deadline": 0.005}).status_code == 504
        assert client.post("/query", json=slow).json() == answer
        assert statistics(client)["cache"]["hits"] == 2
