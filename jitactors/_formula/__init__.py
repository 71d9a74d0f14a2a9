"""From an arithmetic expression to IR, with NumPy's types and values."""

from collections.abc import Mapping

import attrs

from .types import IR_TYPES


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

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}: {kind}" for name, kind in self._parameters)
        return f"<jitactors.Formula ({listed}) -> {self.result}: {' '.join(self._text.split())}>"


def formula(text: str, types: Mapping[str, str] | None = None, *, precise: bool = False) -> Formula:
    """Check an expression in Python's syntax, or raise CompileError. It is never evaluated.

    `types` maps each parameter, in order, to "bool", "i32", "i64", "f32" or "f64". Without it every
    name is an f64, in order of appearance. `precise` asks for the C library's scalar results.
    """
    from .translation import translate  # which imports ast

    if not isinstance(text, str):
        raise TypeError(f"a formula must be a str, not {type(text).__name__}")
    if not isinstance(precise, bool):
        raise TypeError(f"precise must be True or False, not {precise!r}")
    if types is not None:
        _check_types(types)
    return Formula(text, *translate(text, types, precise))


def _check_types(types: Mapping[str, str]) -> None:
    if not isinstance(types, Mapping):
        raise TypeError(f"types must be a mapping of names, not {type(types).__name__}")
    for name, kind in types.items():
        if not (isinstance(name, str) and isinstance(kind, str)):
            raise TypeError(f"types must map str to str, not {name!r} to {kind!r}")
        if not name.isidentifier():
            raise ValueError(f"{name!r} in types is not a name")
        if kind not in IR_TYPES:
            raise ValueError(f"the type of {name} is {kind!r}; use one of {', '.join(IR_TYPES)}")
