"""The HTTP side: check a request, and encode the answer."""

import json
import math
from typing import Any

import trio
from engine import Engine
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.routing import Route

import jitactors

MAX_BODY_BYTES = 16 << 10
MAX_PROJECTIONS = 8
MAX_ROWS = 10_000
MAX_SECONDS = 30


class BadQuery(Exception):
    """The client's mistake, with an explanation for the client."""


def make_app(engine: Engine) -> Starlette:
    async def query(request: Request) -> JSONResponse:
        try:
            where, select, limit, deadline = _check(await _read_json(request))
            result = await engine.run(where, select, deadline)
        except (BadQuery, jitactors.CompileError, OverflowError, ValueError) as error:
            return JSONResponse({"error": str(error)}, status_code=400)
        except trio.TooSlowError:
            return JSONResponse({"error": "the query passed its deadline"}, status_code=504)
        except jitactors.JitError as error:
            return JSONResponse({"error": str(error)}, status_code=503)
        columns = [list(map(_for_json, each.to_pylist())) for each in result[:limit].columns]
        return JSONResponse({"count": len(result), "columns": columns})

    async def statistics(request: Request) -> JSONResponse:
        return JSONResponse(await engine.statistics())

    routes = [Route("/query", query, methods=["POST"]), Route("/statistics", statistics)]
    return Starlette(routes=routes)


async def _read_json(request: Request) -> Any:
    body, size = b"", 0
    try:
        # Read to the end: a client that is still sending would see a reset, not our answer.
        async for chunk in request.stream():
            if (size := size + len(chunk)) <= MAX_BODY_BYTES:
                body += chunk
        if size > MAX_BODY_BYTES:
            raise BadQuery(f"the body has {size} bytes, and the limit is {MAX_BODY_BYTES}")
        return json.loads(body)
    except (ValueError, RecursionError, ClientDisconnect) as error:
        raise BadQuery(f"cannot read the body as JSON: {error}") from None


def _check(query: Any) -> tuple[str, list[str], int, float]:
    if not isinstance(query, dict) or query.keys() - {"where", "select", "limit", "deadline"}:
        raise BadQuery(
            "the body must be an object with select, and perhaps where, limit and deadline"
        )
    where, select, limit = query.get("where", "True"), query.get("select"), query.get("limit", 100)
    if not isinstance(where, str):
        raise BadQuery("where must be a string")
    if not isinstance(select, list) or not all(isinstance(each, str) for each in select):
        raise BadQuery("select must be a list of strings")
    if not 1 <= len(select) <= MAX_PROJECTIONS:
        raise BadQuery(f"select must have from 1 to {MAX_PROJECTIONS} expressions")
    if type(limit) is not int or not 0 <= limit <= MAX_ROWS:
        raise BadQuery(f"limit must be an integer from 0 to {MAX_ROWS}")
    deadline = query.get("deadline", MAX_SECONDS)
    if type(deadline) not in (int, float) or not 0 < deadline <= MAX_SECONDS:
        raise BadQuery(f"deadline must be a number of seconds, up to {MAX_SECONDS}")
    return where, select, limit, deadline


def _for_json(value: Any) -> Any:
    """JSON has no NaN, infinity, date or decimal."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, int | None) else str(value)
