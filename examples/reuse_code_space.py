"""Threads that compile and free without end never run out of code space."""

from concurrent.futures import ThreadPoolExecutor

import jitactors

MEMORY_LIMIT = 256 << 10
TABLE_BYTES = 16 << 10
MODULES = 400


def lookup_table(value: int) -> str:
    return f"""
    @table = global [{TABLE_BYTES} x i8] zeroinitializer
    define i64 @lookup(i64 %index) {{
      %address = getelementptr i8, ptr @table, i64 %index
      %byte = load i8, ptr %address
      %entry = zext i8 %byte to i64
      %sum = add i64 %entry, {value}
      ret i64 %sum
    }}
    """


def main() -> None:
    def use_once(value: int) -> bool:
        with jit.compile(lookup_table(value), opt=0) as module:
            return bool(module["lookup"](value) == value)

    with jitactors.blocking.open_jit(memory_limit=MEMORY_LIMIT) as jit:
        with ThreadPoolExecutor(max_workers=8) as threads:
            right = sum(threads.map(use_once, range(MODULES)))
        print(f"{right} modules of {TABLE_BYTES >> 10} KiB ran in {MEMORY_LIMIT >> 10} KiB")
        print(f"code_bytes at the end: {jit.statistics().code_bytes}")


if __name__ == "__main__":
    main()
