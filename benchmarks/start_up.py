"""The life of a whole process up to its first result, with Python's own start and every import."""

import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time

from . import sources

ROOT = pathlib.Path(__file__).parent.parent
ROUNDS = 9

_KERNEL = """
import numpy as np
import {library}

@{library}.{decorator}
def total(x):
    result = 0.0
    for each in x:
        result += each * each
    return result

print(int(total(np.ones(6))), flush=True)
"""
# Each prints 6.
PROGRAMS = {
    "lljit": f"""
from benchmarks.peers import Lljit
print(Lljit().compile({sources.tiny(3)!r}, 2)(1, 1), flush=True)
""",
    "blocking": f"""
import jitactors
with jitactors.blocking.open_jit(compilers=2) as jit:
    print(jit.compile({sources.tiny(3)!r})["f"](1, 1), flush=True)
""",
    "trio": f"""
import jitactors, trio
async def main():
    async with jitactors.open_jit(compilers=2) as jit:
        print((await jit.compile({sources.tiny(3)!r}))["f"](1, 1), flush=True)
trio.run(main)
""",
    "numba": _KERNEL.format(library="numba", decorator="njit"),
    "native": _KERNEL.format(library="jitactors", decorator="native"),
}


def _seconds_to_result(script: pathlib.Path) -> float:
    # With no bytecode files, every start would include compiling Python source.
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    environment["PYTHONPATH"] = str(ROOT)
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, env=environment) as run:
        assert run.stdout and int(run.stdout.readline()) == 6
        return time.perf_counter() - start


def first_results() -> dict[str, float]:
    """The median for each program. They take turns, after one round that warms the files."""
    with tempfile.TemporaryDirectory() as folder:
        scripts = {name: pathlib.Path(folder, f"first_{name}.py") for name in PROGRAMS}
        for name, script in scripts.items():
            script.write_text(PROGRAMS[name])
        rounds = [[_seconds_to_result(e) for e in scripts.values()] for _ in range(1 + ROUNDS)]
    return dict(zip(PROGRAMS, map(statistics.median, zip(*rounds[1:], strict=True)), strict=True))
