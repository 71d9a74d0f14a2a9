"""The peers' side of each compile measurement. Each runs in a fresh process."""

import time
from typing import Any

from . import probes, sources

Figures = dict[str, float]
_programs: list[Any] = []  # LLJIT would free code whose destructors libc then runs at exit


def throughput(peer: str, kind: str, opt: int, count: int) -> Figures:
    from .peers import PEERS

    engine, make = PEERS[peer](), sources.MAKERS[kind]
    if kind in ("query", "numba"):
        engine.open([])
    kept = list(engine.compile_all(map(make, range(-20, 0)), opt))
    texts = [make(number) for number in range(count)]
    start = time.perf_counter()
    for function in engine.compile_all(texts, opt):
        assert function(0, 0) == 0
        kept.append(function)
    return {"rate": count / (time.perf_counter() - start)}


def latency(kind: str, opt: int, count: int) -> Figures:
    """The median time from one source to its first result."""
    from .peers import Lljit

    engine, times, kept = Lljit(), [], []
    for text in map(sources.MAKERS[kind], range(count)):
        start = time.perf_counter()
        kept.append(engine.compile(text, opt))
        kept[-1](0, 0)
        times.append(time.perf_counter() - start)
    return {"seconds": sorted(times)[count // 2]}


def memory(peer: str, count: int) -> Figures:
    from .peers import PEERS

    engine = PEERS[peer]()
    kept = [engine.compile(sources.tiny(-number), 0) for number in range(200)]
    before = probes.settled_resident_bytes()
    for number in range(count):
        kept.append(engine.compile(sources.tiny(number), 0))
        kept[-1](0, 0)
    return {"bytes": (probes.settled_resident_bytes() - before) / count}


def churn(peer: str, count: int, samples: int) -> Figures:
    """Resident bytes as functions are compiled, called and dropped, by cycle."""
    from .peers import PEERS

    engine, figures = PEERS[peer](), {}
    for number in range(count + 1):
        function = engine.compile(sources.tiny(number), 0)
        function(0, 0)
        getattr(function, "remove", lambda: None)()
        if number % (count // samples) == 0:
            figures[str(number)] = float(probes.resident_bytes())
    return figures


def build_program(name: str, opt: int) -> tuple[Any, float]:
    """A real program's `run`, and the time from its file to that."""
    from . import real_programs
    from .peers import Lljit

    program, engine = getattr(real_programs, name)(), Lljit()
    engine.open(program.libraries)
    start = time.perf_counter()
    run = engine.compile(program.bitcode.read_bytes(), opt, "run")
    _programs.append(run)
    return run, time.perf_counter() - start


def program(name: str, opt: int) -> Figures:
    return {"seconds": build_program(name, opt)[1]}
