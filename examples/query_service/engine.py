"""Run queries, and keep the most recently used kernels compiled."""

import pathlib
import sys
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np
import pyarrow as pa
import trio
from kernels import Kernel, Table, generate

import jitactors

HELPERS = pathlib.Path(__file__).with_name("helpers.ll")


class Engine:
    def __init__(
        self, jit: jitactors.Jit, helpers: jitactors.Module, table: Table, capacity: int
    ) -> None:
        self._jit = jit
        self._helpers = helpers
        self._table = table
        self._capacity = capacity
        self._modules: OrderedDict[Kernel, jitactors.Module] = OrderedDict()
        self._counts = {"hits": 0, "misses": 0, "evictions": 0}

    async def run(
        self, where: str, select: Sequence[str], limit: int, deadline: float
    ) -> tuple[int, list[pa.Array]]:
        """Return how many rows pass, and each projection of the first `limit` of them."""
        kernel = generate(self._table, where, select)
        outputs = [np.empty(limit, dtype) for dtype in kernel.output_dtypes]
        # With a guard this stops the loop wherever it has got to. Without, it waits for the end.
        with trio.fail_after(deadline), (await self._module(kernel))["query"] as query:
            count = await query.in_thread(*self._table.values(), *outputs)
        pairs = zip(outputs[::2], outputs[1::2], strict=True)
        return count, [pa.array(values[:count], mask=~valid[:count]) for values, valid in pairs]

    async def _module(self, kernel: Kernel) -> jitactors.Module:
        if kernel in self._modules:
            self._counts["hits"] += 1
            self._modules.move_to_end(kernel)
            return self._modules[kernel]
        self._counts["misses"] += 1
        module = self._modules[kernel] = await self._jit.compile(
            kernel.source,
            opt="tiered",
            signatures={"query": kernel.signature},
            inline_from=[self._helpers],
            guard=sys.platform == "linux",
        )
        if len(self._modules) > self._capacity:
            # This is all it takes: the code goes once the queries that are running it have ended.
            self._modules.popitem(last=False)
            self._counts["evictions"] += 1
        return module

    async def statistics(self) -> dict[str, Any]:
        jit = attrs.asdict(await self._jit.statistics())
        levels = [each.opt for each in self._modules.values()]
        return {"cache": {**self._counts, "levels": levels}, "jit": jit}
