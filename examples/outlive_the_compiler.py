"""Code outlives the compiler that made it, and then the whole Jit."""

import os
import signal

import trio

import jitactors

SQUARE = """
define i64 @square(i64 %x) {
  %result = mul i64 %x, %x
  ret i64 %result
}
"""


async def make_square() -> jitactors.Function:
    async with jitactors.open_jit(compilers=1) as jit:
        square = (await jit.compile(SQUARE))["square"]

        # This process holds the LLVM context. The code is in our own memory, so it does not care.
        worker = (await jit.statistics()).compilers[0].pid
        assert worker is not None
        os.kill(worker, signal.SIGTERM)
        while not (await jit.statistics()).restarts:
            await trio.sleep(0.01)
        print(f"after its compiler was killed: square(6) = {square(6)}")
    return square


def main() -> None:
    with trio.run(make_square) as square:
        print(f"with no Jit and no event loop: square(7) = {square(7)}")


if __name__ == "__main__":
    main()
