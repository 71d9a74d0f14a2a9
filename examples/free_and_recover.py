"""Drop generated code but keep the module, and carry on after a link that fails half-way."""

import trio

import jitactors

ANSWER = """
define i64 @answer() {
  ret i64 42
}
"""

UNLINKABLE = """
declare i64 @missing()
define i64 @answer() {
  %value = call i64 @missing()
  ret i64 %value
}
"""


async def main() -> None:
    async with jitactors.open_jit(compilers=1) as jit:
        module = await jit.compile(ANSWER)
        answer = module["answer"]

        await jit.free_generated_code([module])
        print(f"freed: code_bytes = {(await jit.statistics()).code_bytes}")
        try:
            answer()
        except jitactors.NotLoadedError as error:
            print(f"NotLoadedError: {error}")

        await jit.reoptimize(module)
        print(f"rebuilt from the IR that was kept: answer() = {answer()}")

        before = (await jit.statistics()).code_bytes
        try:
            await jit.replace(module, UNLINKABLE)
        except jitactors.LinkError as error:
            print(f"LinkError: {error}")
        lost = (await jit.statistics()).code_bytes - before
        print(f"after the failed link: answer() = {answer()}, bytes lost = {lost}")


if __name__ == "__main__":
    trio.run(main)
