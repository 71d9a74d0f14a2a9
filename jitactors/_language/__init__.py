"""One small typed language, which is a subset of Python, and its translator to IR.

Reading   `reading` parses text, `sources` finds a function's, `definitions` gives names meanings
Values    `types`; then `operations`, `scalars`, `integers` and `operators` for numbers
Arrays    `arrays`, `whole_arrays` and `reductions`
Code      `calls`, `expressions` and `statements`, with `variables`, `sequences` and `hoisting`
Sources   `formulas`, and `exports` of `functions`. All write through the `emitter`

It knows nothing of actors, and what it makes is an ordinary source.
"""

from collections.abc import Callable, Mapping
from typing import Any

import attrs

_FORMULA_TYPES = "bool", "i32", "i64", "f32", "f64"
_MEMORY_LIMIT_OF_TEXT = 256 << 20


@attrs.frozen
class Formula:
    """A checked expression. It is a source that exports one function, `formula`."""

    _text: str
    _parameters: tuple[tuple[str, str], ...]
    result: str
    ir: str

    @property
    def parameters(self) -> dict[str, str]:
        """The type of each name, in order."""
        return dict(self._parameters)

    @property
    def _name(self) -> str:
        return "formula"

    def __repr__(self) -> str:
        return f"<jitactors.Formula {_typed(self)}: {' '.join(self._text.split())}>"


@attrs.frozen
class Kernel:
    """A checked Python function. It is a source that exports one function, of the same name."""

    _name: str
    _parameters: tuple[tuple[str, str], ...]
    result: str
    ir: str
    _signature: tuple[str, str]  # as it is declared, and the prototype in the IR

    @property
    def parameters(self) -> dict[str, str]:
        """The type of each, in order. An array that it may change is `mut`."""
        return dict(self._parameters)

    def __repr__(self) -> str:
        return f"<jitactors.Kernel {self._name}{_typed(self)}>"


def _typed(source: Formula | Kernel) -> str:
    listed = ", ".join(f"{name}: {kind}" for name, kind in source.parameters.items())
    return f"({listed}) -> {source.result}"


def formula(text: str, types: Mapping[str, str] | None = None, *, precise: bool = False) -> Formula:
    """Check an expression in Python's syntax, or raise CompileError. It is never evaluated.

    `types` maps each parameter, in order, to "bool", "i32", "i64", "f32" or "f64". Without it every
    name is an f64, in order of appearance. `precise` asks for the C library's scalar results.
    """
    from .formulas import translate  # which most programs need not wait for

    if not isinstance(text, str):
        raise TypeError(f"a formula must be a str, not {type(text).__name__}")
    if not isinstance(precise, bool):
        raise TypeError(f"precise must be True or False, not {precise!r}")
    _check_types(types)
    for name, kind in (types or {}).items():
        if kind not in _FORMULA_TYPES:
            raise ValueError(
                f"the type of {name} is {kind!r}; use one of {', '.join(_FORMULA_TYPES)}"
            )
    return Formula(text, *translate(text, types, precise))


def kernel(
    function: Callable[..., Any] | str,
    types: Mapping[str, str] | None = None,
    *,
    memory_limit: int | None = None,
) -> Kernel:
    """Check a Python function, or the text of some defs, or raise CompileError.

    `types` maps parameters to entries such as "f64" or "f64[n]". Without it, annotations serve.
    Text is never evaluated. `memory_limit` bounds its arrays' bytes: for text, 256 MiB by default.
    """
    from .exports import translate

    if not (isinstance(function, str) or callable(function)):
        raise TypeError(f"a kernel must be a function or a str, not {type(function).__name__}")
    if memory_limit is None:
        memory_limit = _MEMORY_LIMIT_OF_TEXT if isinstance(function, str) else None
    elif isinstance(memory_limit, bool) or not isinstance(memory_limit, int):
        raise TypeError(f"memory_limit must be an int, not {memory_limit!r}")
    elif memory_limit < 0:
        raise ValueError(f"memory_limit is {memory_limit}, and must be at least 0")
    _check_types(types)
    return Kernel(*translate(function, types, memory_limit)[:5])


def _check_types(types: Mapping[str, str] | None) -> None:
    if not isinstance(types, Mapping | None):
        raise TypeError(f"types must be a mapping of names, not {type(types).__name__}")
    for name, kind in (types or {}).items():
        if not (isinstance(name, str) and isinstance(kind, str)):
            raise TypeError(f"types must map str to str, not {name!r} to {kind!r}")
        if not name.isidentifier():
            raise ValueError(f"{name!r} in types is not a name")
