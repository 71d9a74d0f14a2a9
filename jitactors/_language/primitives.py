"""What our own routines may use, and no user's code can. `routines.py` translates these calls.

A routine is a function with annotations, which give its types in C: a number's, a record for a
pointer to one, or `object` for any pointer. Its ints wrap, and nothing in it is checked. It reads
and writes memory once for each time that it says so, and in that order.

A function whose body is `...` is C's. One whose name starts with `_` is private to its file.
"""

# mypy: disable-error-code="empty-body"

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from .._platform.records import Record

_Record = TypeVar("_Record", bound=Record)
_Target = TypeVar("_Target")
_Function = TypeVar("_Function", bound=Callable[..., Any])

NULL: Any = 0


class Options(NamedTuple):
    """How a routine is compiled."""

    symbol: str = ""  # in place of its file's PREFIX and its name
    is_inline: bool = False  # whether each call is replaced by its body, so it may return a tuple
    is_hot: bool = False  # whether it is optimised even in a file that IS_COLD
    has_context: bool = False  # whether a trampoline passes its first parameter


class Global(NamedTuple):
    """A record at a symbol."""

    kind: type[Record]
    symbol: str
    is_defined: bool


def routine(**options: Any) -> Callable[[_Function], _Function]:
    def note(function: _Function) -> _Function:
        vars(function)["options"] = Options(**options)
        return function

    return note


inline = routine(is_inline=True)


def external(kind: type[_Record], symbol: str, is_defined: bool = False) -> _Record:
    """A record that the process has, or else one that is defined here, and starts as zeros."""
    return Global(kind, symbol, is_defined)  # type: ignore[return-value]


def at(kind: type[_Record], address: object) -> _Record:
    """The record at an address."""


def function_at(prototype: _Function, address: int) -> _Function:
    """The function at an address."""


def on_stack(kind: type[_Record], count: int = 1) -> _Record:
    """The first of some records that last until the routine returns. They are not cleared."""


def address_of(place: object) -> int:
    """The address of a field, an item or a routine."""


def atomic(operation: str, place: int, operand: int) -> int:
    """Change a field or an item by one of `atomicrmw`'s operations. Return what it was."""


def load_acquire(place: int) -> int: ...
def store_release(place: int, value: int) -> None: ...


def assembly(text: str, constraints: str, *operands: object) -> int:
    """Inline assembly, as LLVM has it. There is a result only if the constraints start with one."""


def unlikely(condition: object) -> bool:
    """The test of an `if` that is seldom true."""
