"""One small typed language, which is a subset of Python, and its translator to IR.

Reading   `reading` and `spelling` parse text. `sources` and `from_sympy` get it from objects
Values    `types`; then `operations`, `scalars`, `integers` and `operators` for numbers
Arrays    `arrays`, `whole_arrays` and `reductions`
Kernels   `definitions`, `calls`, `expressions` and `statements`, with `variables`, `sequences` and
          `hoisting`. Then `functions`, and `exports`
Formulas  `translator` and its `vocabulary`. Then `formulas`, `ufunc_loops` or `query`
IR        The `emitter` writes an operation for one value, and `lanes` for many
Glue      `routines` translates our own run-time routines, which may use `primitives`

It knows nothing of actors, and what it makes is an ordinary source.
"""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import attrs

_MEMORY_LIMIT_OF_TEXT = 256 << 20


@attrs.frozen(getstate_setstate=False)
class Formula:
    """A checked expression. It is a source that exports one function, `formula`."""

    _text: str
    _parameters: tuple[tuple[str, str], ...]
    result: str
    ir: str
    # A pickle from 0.3.0 lacks these. Its text may mean something else now, so only its IR is used.
    _signature: tuple[str | None, str] | None = None
    _is_precise: bool = False

    @property
    def parameters(self) -> dict[str, str]:
        """The type of each name, in order."""
        return dict(self._parameters)

    @property
    def _name(self) -> str:
        return "formula"

    def __getstate__(self) -> dict[str, Any]:
        return attrs.asdict(self, recurse=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        Formula.__init__(self, **{name.lstrip("_"): value for name, value in state.items()})

    def __repr__(self) -> str:
        return f"<jitactors.Formula {_typed(self)}: {' '.join(self._text.split())}>"


@attrs.frozen
class Kernel:
    """A checked Python function. It is a source that exports one function, of the same name."""

    _name: str
    _parameters: tuple[tuple[str, str], ...]
    result: str
    ir: str
    _signature: tuple[str | None, str]  # as it is declared, and the prototype in the IR

    @property
    def parameters(self) -> dict[str, str]:
        """The type of each, in order. An array that it may change is `mut`."""
        return dict(self._parameters)

    def __repr__(self) -> str:
        return f"<jitactors.Kernel {self._name}{_typed(self)}>"


def _typed(source: Formula | Kernel) -> str:
    listed = ", ".join(f"{name}: {kind}" for name, kind in source.parameters.items())
    return f"({listed}) -> {source.result}"


def formula(text: Any, types: Mapping[Any, str] | None = None, *, precise: bool = False) -> Formula:
    """Check an expression in Python's syntax, or raise CompileError. It is never evaluated.

    `text` may be a SymPy expression or matrix. `types` maps each parameter, in order, to "bool",
    "i32", "i64", "f32", "f64", "c128" or an array such as "f64[n]". Without it every name is an
    f64, in order of appearance. `precise` asks for the C library's scalar results.
    """
    from .formulas import translate  # which most programs need not wait for

    if _is_from_sympy(text):
        from .from_sympy import text_of

        text = text_of(text)
    if not isinstance(text, str):
        raise TypeError(f"a formula must be a str or come from SymPy, not {type(text).__name__}")
    if not isinstance(precise, bool):
        raise TypeError(f"precise must be True or False, not {precise!r}")
    if isinstance(types, Mapping):
        types = {str(name) if _is_from_sympy(name) else name: e for name, e in types.items()}
    _check_types(types)
    made = translate(text, types, precise)
    return Formula(text, made._parameters, made.result, made.ir, made._signature, precise)


def _is_from_sympy(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_from_sympy, value))
    sympy = sys.modules.get("sympy")
    return bool(sympy and isinstance(value, sympy.Basic | sympy.MatrixBase | sympy.NDimArray))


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
    return translate(function, types or {}, memory_limit)


def _check_types(types: Mapping[str, str] | None) -> None:
    if not isinstance(types, Mapping | None):
        raise TypeError(f"types must be a mapping of names, not {type(types).__name__}")
    for name, kind in (types or {}).items():
        if not (isinstance(name, str) and isinstance(kind, str)):
            raise TypeError(f"types must map str to str, not {name!r} to {kind!r}")
