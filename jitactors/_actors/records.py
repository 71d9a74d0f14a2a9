"""The frozen records that requests return."""

from collections.abc import Callable

import attrs


@attrs.frozen
class Remark:
    """What one of LLVM's passes did, or why it did not. The place needs `debug=True`."""

    kind: str  # "inline" or "vectorize"
    applied: bool
    function: str
    message: str
    file: str | None
    line: int | None

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}: " if self.file else ""
        return f"{place}{self.function}: {self.message}"


@attrs.frozen
class Inspection:
    """A module's current program, as LLVM sees it at the level now running."""

    ir: str = attrs.field(repr=lambda text: f"<{len(text)} characters>")
    assembly: str = attrs.field(repr=lambda text: f"<{len(text)} characters>")
    remarks: tuple[Remark, ...] = attrs.field(default=(), repr=lambda all: f"<{len(all)} remarks>")


@attrs.frozen
class CompilerStatistics:
    """One compiler's figures."""

    pid: int | None  # of its worker; None while one cannot be started
    modules: int
    compiles: int  # builds that LLVM finished
    cache_hits: int
    restarts: int  # workers that died or were stopped; recycling does not count
    compile_seconds: float
    promoted_functions: int


@attrs.frozen
class AllocatorStatistics:
    """The arena's figures."""

    code_bytes: int  # modules' code and data, with retired programs and loads under way
    retired_bytes: int  # the part that only waits for calls to end
    reserved_bytes: int  # the part that is still being linked
    mapped_bytes: int  # the pages under all that
    fragmentation: float  # the share of those pages that is unused, from 0 to 1


@attrs.frozen
class Statistics(AllocatorStatistics):
    """A Jit's figures. They reflect every drop made before the request."""

    modules: int
    compiles: int
    cache_hits: int
    restarts: int
    compile_seconds: float
    promoted_functions: int
    queue_depth: int  # admitted requests that wait for a compiler, or for their turn
    compilers: tuple[CompilerStatistics, ...]
    failed_requests: int = 0  # those that ended in an error. A cancelled one has not failed
    remote_builds: int = 0  # orders that the executor carried out
    queue_seconds: float = 0.0  # that requests have waited for a compiler, or for their turn
    running: int = 0  # requests that a worker has now


@attrs.frozen
class RequestRecord:
    """What became of one request. Its two times add up to what its caller waited."""

    request: str  # the name of its message
    module_name: str | None
    route: str | None
    wait_seconds: float
    build_seconds: float
    error: str | None  # the name of its exception
    tenant: str | None
    cpu_seconds: float  # of workers


OnRequest = Callable[[RequestRecord], object]


def statistics(
    memory: AllocatorStatistics,
    compilers: tuple[CompilerStatistics, ...],
    remote_builds: int,
    queue_depth: int,
    queue_seconds: float,
    running: int,
) -> Statistics:
    """Add up the figures of all the actors."""
    totals = {
        name: sum(getattr(each, name) for each in compilers)
        for name in attrs.fields_dict(CompilerStatistics)
        if name != "pid"
    }
    return Statistics(
        **attrs.asdict(memory),
        **totals,
        queue_depth=queue_depth,
        compilers=compilers,
        remote_builds=remote_builds,
        queue_seconds=queue_seconds,
        running=running,
    )
