"""Trap a million times and interrupt ten thousand calls, while another task swaps the code."""

import argparse
import collections
import itertools
import os
import random
import signal
import sys
import threading

import trio
from tqdm import tqdm

import jitactors

from . import probes, report

MAX_GROWTH = 4  # bytes for each event
SOURCE = """
declare void @note()
declare void @fail() noreturn
define void @run(ptr %buffer, i64 %what) {
entry:
  call void @note()
  switch i64 %what, label %spin [i64 0, label %address  i64 1, label %trap  i64 2, label %exit]
address:
  store volatile i8 0, ptr inttoptr (i64 8 to ptr)
  ret void
trap:
  call void @llvm.trap()
  ret void
exit:
  call void @fail()
  unreachable
spin:
  store volatile i8 1, ptr %buffer
  br label %spin
}
"""
SPIN = 3


def _fail() -> None:
    raise IndexError


def trap(run: jitactors.Function, count: int, counts: collections.Counter[str]) -> None:
    buffer = bytearray(1)
    for what, call in itertools.islice(
        itertools.cycle(itertools.product(range(SPIN), (run, run.nogil))), count
    ):
        try:
            call(buffer, what)
        except (jitactors.Trap, IndexError):
            counts["Traps and exits"] += 1
    buffer.append(0)  # which raises if a call still holds it


async def interrupt(run: jitactors.Function, count: int, counts: collections.Counter[str]) -> None:
    buffer = bytearray(1)
    for _ in range(count // 2):
        with trio.move_on_after(random.uniform(0, 0.002)) as scope:
            await run.in_thread(buffer, SPIN)
        counts["Interruptions"] += scope.cancelled_caught
        timer = threading.Timer(random.uniform(0, 0.002), os.kill, (os.getpid(), signal.SIGINT))
        try:
            timer.start()
            run.nogil(buffer, SPIN)
        except KeyboardInterrupt:
            counts["Interruptions"] += 1
    buffer.append(0)


async def churn(traps: int, interruptions: int) -> collections.Counter[str]:
    counts: collections.Counter[str] = collections.Counter()
    imports = {
        "note": jitactors.callback("void()", int),
        "fail": jitactors.callback("void()", _fail),
    }

    async def swap() -> None:
        while True:
            await jit.replace(module, SOURCE, opt=random.choice([0, 2]))
            counts["Swaps"] += 1

    async with jitactors.open_jit(compilers=1) as jit:
        module, sizes = await jit.compile(SOURCE, imports=imports, guard=True), []
        async with trio.open_nursery() as nursery:
            nursery.start_soon(swap)
            for _ in tqdm(range(20), disable=None):
                await trio.to_thread.run_sync(trap, module["run"], traps // 20, counts)
                await interrupt(module["run"], interruptions // 20, counts)
                sizes.append(probes.settled_resident_bytes())
            nursery.cancel_scope.cancel()
        module.close()
        counts["Bytes of code left"] = (await jit.statistics()).code_bytes
    counts["Growth after the first quarter, in bytes"] = sizes[-1] - sizes[4]
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.traps", description=__doc__)
    parser.add_argument("--thousands", type=int, default=1000, help="of traps; a multiple of 4")
    traps = 1000 * parser.parse_args().thousands
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    counts = trio.run(churn, traps, traps // 100)
    print(text := report.table(["Guards", "Result"], [[e, f"{n:,}"] for e, n in counts.items()]))
    report.publish("traps", text)
    *_, left, growth = counts.values()
    is_complete = (counts["Traps and exits"], counts["Interruptions"]) == (traps, traps // 100)
    return int(not is_complete or left > 0 or growth > MAX_GROWTH * traps)


if __name__ == "__main__":
    sys.exit(main())
