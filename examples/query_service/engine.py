"""Run queries, and keep the most recently used ones compiled."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import attrs
import pyarrow as pa
import trio

import jitactors


class Engine:
    def __init__(self, jit: jitactors.Jit, table: pa.Table, capacity: int) -> None:
        self._jit = jit
        self._table = table
        self._capacity = capacity
        self._queries: OrderedDict[tuple[str, ...], jitactors.Query] = OrderedDict()
        self._counts = {"hits": 0, "misses": 0, "evictions": 0}

    async def run(self, where: str, select: Sequence[str], deadline: float) -> pa.Table:
        with trio.fail_after(deadline):
            query = await self._query(where, *select)
            return await query.in_thread(self._table)

    async def _query(self, *texts: str) -> jitactors.Query:
        if texts in self._queries:
            self._counts["hits"] += 1
            self._queries.move_to_end(texts)
            return self._queries[texts]
        self._counts["misses"] += 1
        select = {str(number): each for number, each in enumerate(texts[1:])}
        query = await self._jit.query(self._table.schema, where=texts[0], select=select)
        self._queries[texts] = query
        if len(self._queries) > self._capacity:
            # This is all it takes: the code goes once the calls that are running it have ended.
            self._queries.popitem(last=False)
            self._counts["evictions"] += 1
        return query

    async def statistics(self) -> dict[str, Any]:
        return {"cache": self._counts, "jit": attrs.asdict(await self._jit.statistics())}
