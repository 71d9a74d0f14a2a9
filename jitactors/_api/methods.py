"""The methods of a Jit, written once for every front.

Each sends one of the `requests`, whose fields are that method's parameters.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, Self, cast

from .._actors.records import Inspection, Statistics
from .._protocol.tenants import Tenant
from .._runtime.handles import Module, Namespace
from .._runtime.loading.spec import Opt
from . import requests
from .advice import explaining
from .artifact import Artifact
from .options import Imports, Libraries, Progress, Scalar, Source
from .query import Query
from .settings import check_tenant


class Tenants:
    """The method `tenant`, which no front awaits. A front supplies `_serving`."""

    def tenant(
        self,
        name: str,
        *,
        weight: float = 1,
        memory_limit: int | None = None,
        compile_timeout: float | None = None,
    ) -> Self:
        """The same methods, under a share of the workers and limits of their own.

        Tenants of one name have one share, and one count of memory. None leaves a limit to the Jit.
        """
        return self._serving(check_tenant(name, weight, memory_limit, compile_timeout))

    def _serving(self, tenant: Tenant) -> Self:
        raise NotImplementedError


class Methods:
    """The methods that make a request. A front supplies `_request`."""

    async def _request(self, message: object) -> Any:
        raise NotImplementedError

    async def compile(
        self,
        source: Source,
        *,
        opt: Opt = 2,
        signatures: Mapping[str, str] | None = None,
        imports: Imports = None,
        libraries: Libraries = (),
        name: str | None = None,
        namespace: Namespace | None = None,
        inline_from: Iterable[Module] = (),
        guard: bool = False,
        progress: Progress | None = None,
    ) -> Module:
        """Compile IR into a new Module, with globals of its own.

        `source` is IR text, bytes (bitcode or a text file's), a path object, an llvmlite.ir.Module,
        a Formula, or a list of these. `opt` is 0 to 3, or "tiered", under which a long call moves
        up while it runs if it is `nogil` or `in_thread`. `progress` is called with (done, total).
        Cancelling leaves no memory in use.
        """
        return cast(Module, await _send(requests.Compile, locals()))

    async def reoptimize(
        self, module: Module, opt: Opt = 3, *, progress: Progress | None = None
    ) -> None:
        """Swap in another build of the same program, under every handle. Globals are kept.

        After `free_generated_code` it starts the program afresh. If it fails or is cancelled,
        nothing has changed.
        """
        await _send(requests.Reoptimize, locals())

    async def replace(
        self,
        module: Module,
        source: Source,
        *,
        opt: Opt | None = None,
        signatures: Mapping[str, str] | None = None,
        imports: Imports = None,
        libraries: Libraries | None = None,
        name: str | None = None,
        inline_from: Iterable[Module] | None = None,
        guard: bool | None = None,
        progress: Progress | None = None,
    ) -> None:
        """Swap in a new program, with fresh globals, under every handle.

        Every export must remain, with its signature. Options left out are inherited. If it fails
        or is cancelled, nothing has changed.
        """
        await _send(requests.Replace, locals())

    async def free_generated_code(self, modules: Iterable[Module]) -> list[Module]:
        """Free the code of these modules, keep their IR, and return those that were freed.

        It skips a member of a namespace, and a module that is imported, or has a live pointer or
        variable. If it is cancelled, none was freed.
        """
        return cast(list[Module], await _send(requests.FreeGeneratedCode, locals()))

    @explaining("inline_from", "namespace", "guard")
    async def build(
        self,
        source: Source,
        *,
        opt: Opt = 2,
        signatures: Mapping[str, str] | None = None,
        imports: Iterable[str] | None = None,
        libraries: Libraries = (),
        name: str | None = None,
        progress: Progress | None = None,
    ) -> Artifact:
        """The first half of `compile`: machine code that is not loaded, and can be stored.

        `imports` lists the names that `load` will supply. Cancelling leaves nothing behind.
        """
        return cast(Artifact, await _send(requests.Build, locals()))

    @explaining("inline_from")
    async def load(
        self,
        artifact: Artifact,
        *,
        signatures: Mapping[str, str] | None = None,
        imports: Imports = None,
        libraries: Libraries | None = None,
        name: str | None = None,
        namespace: Namespace | None = None,
        guard: bool = False,
    ) -> Module:
        """The second half of `compile`. An artifact whose code does not suit is rebuilt.

        Options left out come from the artifact. Cancelling leaves no memory in use.
        """
        return cast(Module, await _send(requests.Load, locals()))

    async def vectorize(self, what: Scalar | Sequence[Scalar], *, name: str | None = None) -> Any:
        """A numpy.ufunc that maps a Function or a Formula over arrays.

        A list gives a loop for each, which NumPy tries in order. The ufunc holds its code, as a
        handle does. Cancelling leaves no memory in use.
        """
        return await _send(requests.Vectorize, locals())

    async def query(
        self,
        schema: Any,
        *,
        where: str | None = None,
        select: Mapping[str, str] | Iterable[str] | None = None,
    ) -> Query:
        """A Query that filters, projects or aggregates tables with this Arrow schema.

        `where` is a condition. `select` maps names to formulas, or lists columns; the default is
        all. It needs pyarrow. Cancelling leaves no memory in use.
        """
        return cast(Query, await _send(requests.Query, locals()))

    async def namespace(self, *, on_missing: Callable[[str], Any] | None = None) -> Namespace:
        """A new, empty Namespace, for the `namespace` and `imports` options.

        When a call reaches a name that it lacks, `on_missing(name)` may return a source for that.
        """
        return cast(Namespace, await _send(requests.CreateNamespace, locals()))

    async def inspect(self, module: Module | Artifact) -> Inspection:
        """The optimised `.ir`, the `.assembly` and LLVM's `.remarks`, at the level now running."""
        return cast(Inspection, await _send(requests.Inspect, locals()))

    async def wait_idle(self) -> None:
        """Return once background builds, destructors and pending frees are done."""
        await _send(requests.WaitIdle, locals())

    async def statistics(self) -> Statistics:
        """A frozen record that reflects every drop made before this call."""
        return cast(Statistics, await _send(requests.GetStatistics, locals()))


def _send(kind: Any, arguments: dict[str, Any]) -> Awaitable[Any]:
    """Make a request of this kind from a method's arguments, and give it to that method's Jit."""
    jit: Methods = arguments["self"]
    return jit._request(kind(*[arguments[name] for name in kind.__match_args__]))
