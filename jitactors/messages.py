"""The requests for `ask` and `send`. Each does what the Jit method of its name does."""

import copy as _copy
from collections import abc as _abc
from typing import Any as _Any

import attrs as _attrs

from . import _plan
from ._artifact import Artifact as _Artifact
from ._handles import Module as _Module

__all__ = [
    "Build",
    "Compile",
    "FreeGeneratedCode",
    "GetStatistics",
    "Inspect",
    "Load",
    "Reoptimize",
    "Replace",
    "Reply",
    "WaitIdle",
]


@_attrs.frozen
class Compile:
    """Make a new Module."""

    source: _plan.Source = _attrs.field(repr=False)
    opt: _plan.Opt = 2
    signatures: _abc.Mapping[str, str] | None = None
    imports: _abc.Mapping[str, _Any] | None = None
    libraries: _plan.Libraries = ()
    name: str | None = None


@_attrs.frozen
class Build:
    """Make an Artifact. Only the names in `imports` matter."""

    source: _plan.Source = _attrs.field(repr=False)
    opt: _plan.Opt = 2
    signatures: _abc.Mapping[str, str] | None = None
    imports: _abc.Iterable[str] | None = None
    libraries: _plan.Libraries = ()
    name: str | None = None


@_attrs.frozen
class Load:
    """Make a new Module from an Artifact. What is None comes from the artifact."""

    artifact: _Artifact
    signatures: _abc.Mapping[str, str] | None = None
    imports: _abc.Mapping[str, _Any] | None = None
    libraries: _plan.Libraries | None = None
    name: str | None = None


@_attrs.frozen
class Reoptimize:
    """Swap in another build of the same program."""

    module: _Module
    opt: _plan.Opt = 3


@_attrs.frozen
class Replace:
    """Swap in a new program. What is None is inherited."""

    module: _Module
    source: _plan.Source = _attrs.field(repr=False)
    opt: _plan.Opt | None = None
    signatures: _abc.Mapping[str, str] | None = None
    imports: _abc.Mapping[str, _Any] | None = None
    libraries: _plan.Libraries | None = None
    name: str | None = None


@_attrs.frozen
class FreeGeneratedCode:
    """Free the code of these modules, and keep their IR. The result lists those freed."""

    modules: _abc.Iterable[_Module]


@_attrs.frozen
class Inspect:
    """Get a module's optimised IR and assembly."""

    module: _Module


@_attrs.frozen
class WaitIdle:
    """Reply once background builds and pending frees are done."""


@_attrs.frozen
class GetStatistics:
    """Get the figures of the Jit, or of the one actor that is asked."""


@_attrs.frozen
class Reply:
    """The one answer to a message that was sent."""

    request: _Any
    _value: _Any = None
    _error: Exception | None = None

    def unwrap(self) -> _Any:
        """Return the result, or raise the error."""
        if self._error is not None:
            # A copy: the original's traceback would lead back here, and keep the request's handles.
            raise _copy.copy(self._error)
        return self._value
