"""Optimise a module again while a thread runs it. No call and no global is lost."""

import threading

import trio

import jitactors

COUNTER = """
@count = internal global i64 0
define i64 @bump() {
  %old = load i64, ptr @count
  %new = add i64 %old, 1
  store i64 %new, ptr @count
  ret i64 %new
}
"""


def keep_calling(bump: jitactors.Function, stop: threading.Event) -> None:
    calls = wrong = 0
    while not (calls and stop.is_set()):
        calls += 1
        wrong += bump.nogil() != calls
    print(f"{calls} calls, {wrong} wrong")


async def main() -> None:
    async with jitactors.open_jit(compilers=1) as jit, trio.open_nursery() as nursery:
        module = await jit.compile(COUNTER, opt=0)
        stop = threading.Event()
        nursery.start_soon(trio.to_thread.run_sync, keep_calling, module["bump"], stop)
        try:
            for level in (1, 2, 3):
                await jit.reoptimize(module, opt=level)
                print(f"now running at O{module.opt}")
        finally:
            stop.set()


if __name__ == "__main__":
    trio.run(main)
