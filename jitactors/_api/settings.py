"""Check the options of `open_jit` and of `tenant`. This runs before any worker has started."""

import inspect
import math
import os
import re
import sys
from concurrent.futures import Executor
from types import SimpleNamespace
from typing import Any

from .._errors import InvalidArgument, JitError
from .._platform import cpython, folders, interpreter, processes, systems
from .._platform.host import HOST, SUPPORTED, require, unsupported
from .._protocol.orders import WorkerSettings
from .._protocol.tenants import Tenant, account_of

_MAX_DEFAULT_COMPILERS = 8  # each costs a process, and one event loop feeds them all
_MAX_MEMORY_LIMIT = 1 << 30  # an arena is twice this, and code reaches 2 GiB
_MIN_COMPILER_MEMORY = 64 << 20  # a worker needs a heap even to start
_MAX_COMPILER_MEMORY = 1 << 62  # setrlimit takes a signed word
_MOST_WEIGHT = 10**6  # and its reciprocal is the least, so that a share is always finite
_FOREVER = 1e8  # seconds; the system's timers take no infinity


def check(given: SimpleNamespace) -> tuple[int, WorkerSettings]:
    """Check the options of `open_jit`. Return the number of compilers, and what workers need."""
    _check_host(given)
    if not (isinstance(given.cpu, str) and re.fullmatch(r"(?!help)[\w.-]+", given.cpu, re.ASCII)):
        raise unknown_cpu(given.cpu)
    if not isinstance(given.executor, Executor | None):
        hint = "; pass its .get_executor()" if hasattr(given.executor, "get_executor") else ""
        kind = type(given.executor).__name__
        raise TypeError(f"executor must be a concurrent.futures.Executor, not {kind}{hint}")
    check_hook("on_request", given.on_request)
    if (compilers := given.compilers) is None:
        compilers = min(usable_cores(), _MAX_DEFAULT_COMPILERS)
    heap = _whole("compiler_memory_limit", given.compiler_memory_limit, _MIN_COMPILER_MEMORY)
    return _whole("compilers", compilers, 1), WorkerSettings(
        cpu=str(given.cpu),
        compile_timeout=_timeout(given.compile_timeout),
        memory_limit=min(heap, _MAX_COMPILER_MEMORY),
        image_limit=_whole("memory_limit", given.memory_limit, 1, _MAX_MEMORY_LIMIT),
        cache_dir=None if given.cache_dir is None else _cache_folder(given.cache_dir),
        debug=bool(given.debug),
        python=None if given.python is None else os.fsdecode(given.python),
    )


def _check_host(given: SimpleNamespace) -> None:
    if platform := unsupported():
        raise JitError(f"jitactors does not run on {platform}; it supports {SUPPORTED}")
    cpython.check_layouts()
    interpreter.check_threads_are_real()
    if given.perf_map:
        require(systems.PERF_MAP)
    if given.debug:
        require(systems.DEBUG)


def check_hook(name: str, hook: object) -> None:
    if not (hook is None or callable(hook)):
        raise TypeError(f"{name} must be callable, not {type(hook).__name__}")
    if hook is not None and inspect.iscoroutinefunction(hook):
        raise TypeError(f"{name} cannot be async")


def check_tenant(name: Any, weight: Any, memory_limit: Any, compile_timeout: Any) -> Tenant:
    if not isinstance(name, str):
        raise TypeError(f"a tenant's name must be a str, not {name!r}")
    if isinstance(weight, bool) or not isinstance(weight, int | float):
        raise TypeError(f"weight must be a number, not {weight!r}")
    if not 1 / _MOST_WEIGHT <= weight <= _MOST_WEIGHT:
        raise ValueError(
            f"weight is {weight}, and must be from {1 / _MOST_WEIGHT:g} to {_MOST_WEIGHT}"
        )
    return Tenant(
        account_of(str.__str__(name)),
        weight,
        None if memory_limit is None else _whole("memory_limit", memory_limit, 1),
        None if compile_timeout is None else _timeout(compile_timeout),
    )


def _timeout(seconds: Any) -> float:
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise TypeError(f"compile_timeout must be a number of seconds, not {seconds!r}")
    if not seconds > 0:
        raise ValueError(f"compile_timeout must be more than 0, not {seconds}")
    return min(max(int(seconds) if isinstance(seconds, int) else float(seconds), 1e-6), _FOREVER)


def usable_cores() -> int:
    """Return the number of cores that Python was told to assume, or else the system's."""
    told = str(sys._xoptions.get("cpu_count", ""))
    if not (told or sys.flags.ignore_environment):
        told = os.environ.get("PYTHON_CPU_COUNT", "")
    return (told.isdecimal() and int(told)) or processes.usable_cores()


def unknown_cpu(cpu: object) -> ValueError:
    return InvalidArgument(
        f"cpu must be host, a baseline ({', '.join(HOST.baselines)}) or LLVM's name for a 64-bit "
        f"{HOST.names[0]} processor, not {cpu!r}"
    )


def _whole(name: str, value: Any, least: int, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{name} must be an int, not {value!r}")
    if value < least:
        raise ValueError(f"{name} is {value}, and must be at least {least}")
    if value > most:
        raise ValueError(f"{name} is {value}, and the limit is {most} (1 GiB)")
    return int(value)


def _cache_folder(given: Any) -> str:
    if not os.fspath(given):
        raise ValueError("cache_dir is empty; pass None for no cache")
    path = os.path.abspath(os.path.expanduser(os.fsdecode(given)))
    try:
        status = os.stat(path)
    except OSError:
        return path  # workers create it, or warn that they cannot
    if not os.path.isdir(path):
        raise InvalidArgument(f"cache_dir {path} is not a directory")
    if reason := folders.distrust(status):
        raise InvalidArgument(f"cache_dir {path} is not safe to run code from: {reason}")
    return path
