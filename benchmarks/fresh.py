"""Run one measurement in a fresh process: an LLJIT slows with age, and memory readings need it."""

import importlib
import json
import os
import sys
import types
from typing import Any


def measure(name: str, *arguments: Any, python: str = sys.executable) -> dict[str, float]:
    """`name` is "module.function", within this package."""
    import subprocess  # not in the measuring process, where it would pre-load a peer's imports

    # With no bytecode files, every start would include compiling Python source.
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    command = [python, "-m", "benchmarks.fresh", name, json.dumps(arguments)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, env=environment).stdout
    figures: dict[str, float] = json.loads(output)
    return figures


def conda_python(name: str, *packages: str) -> str:
    """The interpreter of an environment from conda-forge, which is made once."""
    import subprocess

    from . import real_programs

    if not (prefix := real_programs.BUILT / name).exists():
        create = "micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge"
        subprocess.run([*create, *packages], check=True, stdout=subprocess.DEVNULL)
    return str(prefix / "bin" / "python")


if __name__ == "__main__":
    module, _, function = sys.argv[1].partition(".")
    run = getattr(importlib.import_module(f"benchmarks.{module}"), function)
    result = run(*json.loads(sys.argv[2]))
    if isinstance(result, types.CoroutineType):
        import trio

        async def finish(coroutine: Any) -> Any:
            return await coroutine

        result = trio.run(finish, result)
    print(json.dumps(result))
