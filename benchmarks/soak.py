"""Churn a small arena from tasks and threads, with cancellations, swaps and killed workers."""

import argparse
import collections
import contextlib
import ctypes
import logging
import multiprocessing
import os
import random
import signal
import statistics
import sys
from concurrent.futures import Executor, ProcessPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import trio
from tqdm import tqdm

import jitactors

from . import probes, report, sources
from .fresh import measure

ARENA = 16 << 20
TASKS, THREADS, SLOTS = 96, 4, 1500
SAMPLES, KILL_EVERY = 100, 2000
STOCK_CYCLES = 20_000  # enough to show their slope; LLJIT's cycles get slower as it leaks
LARGE_EVERY, HOT = 1000, 300_000  # one cycle in so many is split, or is promoted
FEATURE_EVERY, MOVE_EVERY, UFUNC_EVERY = 10, 500, 250
MAX_GROWTH, MAX_WORKER = 50, 256 << 20

FAULT = "define void @fault() { call void @llvm.trap()  ret void }"
THREAD_LOCAL = """
@value = thread_local global i64 VALUE
define i64 @f() { %value = load volatile i64, ptr @value  ret i64 %value }
"""
# It loops until `stop` is set, and returns VALUE.
LOOP = """
@stop = global i64 0
define i64 @spin() {
entry:
  br label %loop
loop:
  %turns = phi i64 [0, %entry], [%more, %loop]
  %twice = phi i64 [VALUE, %entry], [%sum, %loop]
  %more = add i64 %turns, 1
  %sum = add i64 %twice, 2
  %stop = load volatile i64, ptr @stop
  %goes.on = icmp eq i64 %stop, 0
  br i1 %goes.on, label %loop, label %done
done:
  %doubled = shl i64 %more, 1
  %value = sub i64 %sum, %doubled
  ret i64 %value
}
"""
CALLER = """
declare i64 @add(i64, i64)
define i64 @f() { %value = call i64 @add(i64 VALUE, i64 0)  ret i64 %value }
"""


def program(value: int, size: int) -> str:
    """f() returns `value`. It has `size` bytes of data, and a quarter as much in constants."""
    if not size:
        return f"define i64 @f() {{\n  ret i64 {value}\n}}"
    return f"""
    @data = global {{ [{size} x i8], i64 }} zeroinitializer
    @table = constant {{ [{size // 4} x i8], i64 }} {{ [{size // 4} x i8] undef, i64 {value} }}
    define i64 @f() {{
      %zero.at = getelementptr {{ [{size} x i8], i64 }}, ptr @data, i64 0, i32 1
      %value.at = getelementptr {{ [{size // 4} x i8], i64 }}, ptr @table, i64 0, i32 1
      %zero = load volatile i64, ptr %zero.at
      %value = load volatile i64, ptr %value.at
      store volatile i8 1, ptr @data
      %sum = add i64 %zero, %value
      ret i64 %sum
    }}"""


class Soak:
    def __init__(self, jit: jitactors.Jit, cycles: int, progress: Any) -> None:
        self.jit, self.cycles, self.progress = jit, cycles, progress
        self.random = random.Random(0)
        self.numbers = iter(range(cycles))
        self.counts: collections.Counter[str] = collections.Counter()
        self.kept: list[Any] = [None] * SLOTS  # (function, its value); low slots turn over fastest
        self.application: dict[int, int] = {}
        self.workers: dict[int, int] = {}
        self.profiled: collections.deque[Any] = collections.deque(maxlen=8)  # for their promotion
        self.most_live = 0
        self.library: jitactors.Module
        self.space: jitactors.Namespace

    def note(self, record: logging.LogRecord) -> bool:
        self.counts["moved frames"] += "moves running calls up" in record.msg
        return record.levelno >= logging.ERROR  # each kill is a warning

    def size(self) -> int:
        return 0 if self.random.random() < 0.8 else int(2 ** self.random.uniform(6, 17))

    def tenant(self, number: int) -> jitactors.Jit:
        """Each name is used for a few cycles, and never again."""
        return self.jit.tenant(str(number // 7), weight=1 + number % 3, memory_limit=ARENA // 4)

    def check(self, function: Any, value: int) -> None:
        if function() != value:
            self.counts["wrong answers"] += 1

    async def make(self, number: int) -> tuple[jitactors.Function, int] | None:
        """Compile, and perhaps swap. Each request may be cancelled."""
        module, value = None, number
        opt: Any = self.random.choices([0, 2, "tiered"], [94, 5, 1])[0]
        with self.risk():
            if number % MOVE_EVERY == 2:
                await self.move_a_frame(number)
            elif number % UFUNC_EVERY == 3:
                await self.map_a_formula(number)
            elif number % UFUNC_EVERY == 4:
                await self.run_a_kernel(number)
            elif number % UFUNC_EVERY == 5:
                await self.run_a_query(number)
            elif number % FEATURE_EVERY == 1:
                module = await self.make_with_feature(number)
            elif number % LARGE_EVERY:
                module = await self.tenant(number).compile(program(number, self.size()), opt=opt)
            else:
                module = await self.make_large(number)
        if module and number % FEATURE_EVERY > 1 and self.random.random() < 0.05:
            with self.risk():
                if self.random.random() < 0.6:
                    await self.jit.replace(module, program(-number, self.size()))
                    value = -number
                else:
                    await self.jit.reoptimize(module, opt=1)
                self.counts["swaps"] += 1
        self.counts["cycles"] += 1
        self.progress.update()
        if number % (self.cycles // SAMPLES) == 0:
            await self.sample(number)
        return (module["f"], value) if module else None

    async def make_with_feature(self, number: int) -> jitactors.Module:
        jit, feature = self.jit, self.random.randrange(4)
        self.counts["modules with other features"] += 1
        if feature == 0:
            module = await jit.compile(program(number, 0) + FAULT, opt=0, guard=True)
            with contextlib.suppress(jitactors.Trap):
                module["fault"]()
                self.counts["wrong answers"] += 1
            return module
        if feature == 1:
            return await jit.compile(THREAD_LOCAL.replace("VALUE", str(number)), opt=0)
        caller = CALLER.replace("VALUE", str(number))
        if feature == 2:
            return await jit.compile(caller, opt=1, inline_from=[self.library])
        await jit.compile(sources.ADD, opt=0, namespace=self.space)  # a redefinition
        return await jit.compile(caller, opt=0, imports=self.space)

    async def move_a_frame(self, number: int) -> None:
        async def stop_once_moved() -> None:
            try:
                while module.opt != 3:  # its continuation is ordered first
                    await trio.sleep(0.01)
                await trio.sleep(0.01)
            finally:
                module.variable("stop", ctypes.c_int64).value = 1

        module = await self.jit.compile(LOOP.replace("VALUE", str(number)), opt="tiered")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(stop_once_moved)
            self.counts["wrong answers"] += await module["spin"].in_thread() != number

    async def map_a_formula(self, number: int) -> None:
        ufunc = await self.jit.vectorize(jitactors.formula(f"exp(x) * {number}"))
        self.counts["wrong answers"] += int((ufunc(np.zeros(100)) != number).any())
        self.counts["ufuncs"] += 1

    async def run_a_kernel(self, number: int) -> None:
        source = jitactors.kernel(f"def f(n: int): return np.full(n, {number})")
        module = await self.tenant(number).compile(source, opt=0)
        self.counts["wrong answers"] += module["f"](3).tolist() != [number] * 3
        self.counts["kernels"] += 1

    async def run_a_query(self, number: int) -> None:
        table = pa.table({"x": [number, None, -1], "name": ["a", "b", "a"]})
        query = await self.tenant(number).query(table.schema, where=f"x == {number} and name < 'b'")
        self.counts["wrong answers"] += await query.in_thread(table) != table[:1]
        self.counts["queries"] += 1

    async def make_large(self, number: int) -> jitactors.Module:
        opt: Any = self.random.choice([1, "tiered"])
        module = await self.jit.compile(program(number, 0) + sources.LARGE, opt=opt)
        self.check(lambda: module["count"](HOT), HOT)
        self.counts["large modules"] += 1
        if opt == "tiered":
            self.profiled.append(module)
        return module

    @contextlib.contextmanager
    def risk(self) -> Any:
        hasty = self.random.random() < 0.03
        with trio.move_on_after(self.random.uniform(0, 0.05) if hasty else 60) as scope:
            try:
                yield
            except jitactors.MemoryLimitError:
                self.counts["refusals"] += 1  # live code stays near or under half the limit
        if scope.cancelled_caught:
            self.counts["cancellations" if hasty else "lost requests"] += 1

    def use(self, made: tuple[jitactors.Function, int] | None, nogil: bool) -> None:
        if made:
            self.check(made[0].nogil if nogil else made[0], made[1])
            if self.random.random() < 0.5:
                slot = int(SLOTS * self.random.random() ** 4)
                old, self.kept[slot] = self.kept[slot], made
                if old:
                    self.check(*old)

    async def task(self) -> None:
        for number in self.numbers:
            self.use(await self.make(number), nogil=False)

    def thread(self) -> None:
        for number in self.numbers:
            self.use(trio.from_thread.run(self.make, number), nogil=True)

    async def sample(self, number: int) -> None:
        figures = await self.jit.statistics()
        self.most_live = max(self.most_live, figures.code_bytes)
        self.application[number] = probes.resident_bytes()
        with contextlib.suppress(OSError, ValueError):  # one has just been killed or recycled
            pids = [each.pid for each in figures.compilers if each.pid]
            self.workers[number] = max(map(probes.resident_bytes, pids))
            # Only in the first half, so that the second shows workers bounded without our help.
            if number < self.cycles // 2 and number % KILL_EVERY == 0:
                os.kill(self.random.choice(pids), signal.SIGKILL)
                self.counts["killed workers"] += 1


async def run(cycles: int, executor: Executor) -> Soak:
    async with jitactors.open_jit(compilers=2, memory_limit=ARENA, executor=executor) as jit:
        with tqdm(total=cycles, unit=" cycles", disable=None) as progress:
            soak = Soak(jit, cycles, progress)
            logging.getLogger("jitactors").addFilter(soak.note)
            soak.library, soak.space = await jit.compile(sources.ADD), await jit.namespace()
            async with trio.open_nursery() as nursery:
                for _ in range(TASKS):
                    nursery.start_soon(soak.task)
                for _ in range(THREADS):
                    nursery.start_soon(trio.to_thread.run_sync, soak.thread)
        soak.kept.clear()
        soak.profiled.clear()
        del soak.library, soak.space
        await jit.wait_idle()
        soak.counts["promotions"] = (await jit.statistics()).promoted_functions
        soak.counts["remote builds"] = (await jit.statistics()).remote_builds
        soak.counts["bytes left"] = (await jit.statistics()).code_bytes
    return soak


def growth(samples: dict[int, Any]) -> float:
    """Bytes for each cycle, once the first quarter has warmed everything up."""
    cycles = sorted(samples)[len(samples) // 4 :]
    return statistics.linear_regression(cycles, [samples[each] for each in cycles]).slope


def plot(lines: dict[str, dict[int, Any]]) -> None:
    drawing, axis = report.figure(1)
    for label, samples in lines.items():
        axis.plot(sorted(samples), [samples[each] / 2**20 for each in sorted(samples)], label=label)
    axis.set(xlabel="compile-call-drop cycles", ylabel="resident MiB", ylim=(0, None))
    axis.legend(frameon=False)
    axis.spines[["top", "right"]].set_visible(False)
    drawing.savefig(report.DOCS / "soak.png", dpi=100)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--cycles", type=int, default=200_000)
    cycles = max(parser.parse_args().cycles, SAMPLES)
    logging.getLogger("jitactors").setLevel(logging.INFO)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        soak = trio.run(run, cycles, executor)
    lines = {"jitactors, application": soak.application, "jitactors, largest worker": soak.workers}
    for peer in ("mcjit", "lljit"):
        samples = measure("stock.churn", peer, min(cycles, STOCK_CYCLES), 20)
        lines[f"stock {peer.upper()}"] = {int(cycle): size for cycle, size in samples.items()}
    failures = ("wrong answers", "lost requests", "refusals", "bytes left")
    events = (
        "cycles",
        "cancellations",
        "swaps",
        "large modules",
        "promotions",
        "moved frames",
        "ufuncs",
        "kernels",
        "queries",
        "remote builds",
        "modules with other features",
        "killed workers",
    )
    done, failed = ([f"{soak.counts[e]:,} {e}" for e in each] for each in (events, failures))
    grown = [f"{growth(lines[e]):,.0f} for {e}" for e in lines if "worker" not in e]
    text = (
        f"- It made {', '.join(done)}.\n- It ended with {', '.join(failed)}.\n"
        f"- Live code reached {soak.most_live / 2**20:.1f} MiB, and the largest worker "
        f"{max(soak.workers.values()) / 2**20:.0f} MiB.\n"
        f"- Growth, in bytes a cycle: {'; '.join(grown)}."
    )
    print(text)
    report.publish("soak", text)
    plot(lines)
    return int(
        any(soak.counts[name] for name in failures)
        or soak.counts["cycles"] != cycles
        or growth(soak.application) > MAX_GROWTH
        or max(soak.workers.values()) > MAX_WORKER
    )


if __name__ == "__main__":
    sys.exit(main())
