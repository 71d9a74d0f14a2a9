"""Compile 1,000 different functions from many tasks, call each, and get the memory back."""

import trio

import jitactors

FUNCTIONS = 1000
TASKS = 50


def multiply_by(factor: int) -> str:
    return f"""
    define i64 @times(i64 %x) {{
      %product = mul i64 %x, {factor}
      ret i64 %product
    }}
    """


async def main() -> None:
    functions: dict[int, jitactors.Function] = {}

    async def compile_some(factors: range) -> None:
        for factor in factors:
            module = await jit.compile(multiply_by(factor))
            functions[factor] = module["times"]

    async with jitactors.open_jit() as jit:
        async with trio.open_nursery() as nursery:
            for task in range(TASKS):
                nursery.start_soon(compile_some, range(task, FUNCTIONS, TASKS))

        right = sum(times(7) == 7 * factor for factor, times in functions.items())
        print(f"compiled {len(functions)} functions, and {right} gave the right answer")
        print(f"code_bytes while they live: {(await jit.statistics()).code_bytes}")

        functions.clear()
        print(f"code_bytes after dropping them: {(await jit.statistics()).code_bytes}")


if __name__ == "__main__":
    trio.run(main)
