"""The public requests, which `jitactors.messages` exports, and the reply to one."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import attrs

from .._errors import copy_of
from .._runtime.handles import Module, Namespace
from .._runtime.loading.spec import Opt
from .artifact import Artifact
from .options import Imports, Libraries, Progress, Scalar, Source


@attrs.frozen
class Compile:
    """Make a new Module."""

    source: Source = attrs.field(repr=False)
    opt: Opt = 2
    signatures: Mapping[str, str] | None = None
    imports: Imports = None
    libraries: Libraries = ()
    name: str | None = None
    namespace: Namespace | None = None
    inline_from: Iterable[Module] = ()
    guard: bool = False
    progress: Progress | None = None


@attrs.frozen
class CompileNative(Compile):
    """A private request, which also brings the glue that dispatches a Native's calls."""


@attrs.frozen
class Build:
    """Make an Artifact. Only the names in `imports` matter."""

    source: Source = attrs.field(repr=False)
    opt: Opt = 2
    signatures: Mapping[str, str] | None = None
    imports: Iterable[str] | None = None
    libraries: Libraries = ()
    name: str | None = None
    progress: Progress | None = None


@attrs.frozen
class Load:
    """Make a new Module from an Artifact. What is None comes from the artifact."""

    artifact: Artifact
    signatures: Mapping[str, str] | None = None
    imports: Imports = None
    libraries: Libraries | None = None
    name: str | None = None
    namespace: Namespace | None = None
    guard: bool = False


@attrs.frozen
class Vectorize:
    """Make a numpy.ufunc."""

    what: Scalar | Sequence[Scalar]
    name: str | None = None


@attrs.frozen
class Query:
    """Make a Query, for tables that have this Arrow schema."""

    schema: Any = attrs.field(repr=False)
    where: str | None = None
    select: Mapping[str, str] | Iterable[str] | None = None


@attrs.frozen
class Reoptimize:
    """Swap in another build of the same program."""

    module: Module
    opt: Opt = 3
    progress: Progress | None = None


@attrs.frozen
class Replace:
    """Swap in a new program. What is None is inherited."""

    module: Module
    source: Source = attrs.field(repr=False)
    opt: Opt | None = None
    signatures: Mapping[str, str] | None = None
    imports: Imports = None
    libraries: Libraries | None = None
    name: str | None = None
    inline_from: Iterable[Module] | None = None
    guard: bool | None = None
    progress: Progress | None = None


@attrs.frozen
class FreeGeneratedCode:
    """Free the code of these modules, and keep their IR. The result lists those freed."""

    modules: Iterable[Module]


@attrs.frozen
class Inspect:
    """Get the optimised IR and the assembly of a module or an artifact."""

    module: Module | Artifact


@attrs.frozen
class CreateNamespace:
    """Make a new, empty Namespace."""

    on_missing: Callable[[str], Any] | None = None


@attrs.frozen
class WaitIdle:
    """Reply once background builds and pending frees are done."""


@attrs.frozen
class GetStatistics:
    """Get the figures of the Jit, or of the one actor that is asked."""


@attrs.frozen
class ListModuleNames:
    """A private request, for the pytest plugin."""


ABOUT_CODE = Compile, Build, Load, Vectorize, Query, Reoptimize, Replace, FreeGeneratedCode, Inspect
KINDS = *ABOUT_CODE, CreateNamespace, WaitIdle, GetStatistics, ListModuleNames


@attrs.frozen
class Reply:
    """The one answer to a message that was sent."""

    request: Any
    _value: Any = None
    _error: Exception | None = None

    def unwrap(self) -> Any:
        """Return the result, or raise the error."""
        if self._error is not None:
            # A copy: the original's traceback would lead back here, and keep the request's handles.
            raise copy_of(self._error)
        return self._value
