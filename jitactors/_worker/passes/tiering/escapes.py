"""Which local variables can be copied when a frame moves: those whose every use is harmless.

A use is harmless if it reads or writes the variable, and can neither keep its address nor learn
anything of it. Unoptimised C++ and Rust pass an iterator's address to small functions, which put
it in a variable of their own. So this follows an address into callees, and through such variables.
"""

import functools
from collections.abc import Container, Iterable, Iterator

from ...._protocol import tiering
from ...._protocol.graphs import reached
from ...ir import instructions
from ...ir.body import Body, Uses
from ...ir.entities import Entity
from ...ir.index import Index
from ...ir.instructions import Instruction, Operand
from .exits import can_move

_DERIVE = (
    *("getelementptr", "bitcast", "addrspacecast", "phi", "select", "freeze"),
    *("insertvalue", "extractvalue"),
)
_NOT_KEPT = "captures(none)", "nocapture", "byval("
_RETURNED = "%"  # stands for the function's result


class _MayBeObserved(Exception):
    """A use of the address is not known to be harmless."""


class Tracer:
    """Follows addresses, and remembers what each callee does with each parameter."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._read = functools.cache(self._read_callee)
        self._known: dict[tuple[Entity, int], set[str] | None] = {}

    def derived(self, uses: Uses, root: str, holders: Container[str]) -> set[str] | None:
        """The values that may point into `root`, or None unless all their uses are harmless.

        The variables among `holders` may store the address, since none is alive when a frame moves.
        """

        def following(name: str) -> list[str]:
            return [e for user in uses.of(name) for e in self._results(uses, user, name, holders)]

        try:
            return reached([root], following)
        except _MayBeObserved:
            return None

    def _results(
        self, uses: Uses, user: Instruction, name: str, holders: Container[str]
    ) -> Iterable[str]:
        if user.opcode in _DERIVE:
            return [user.result]
        if user.opcode == "load" or _tests_for_null(user):
            return ()
        if user.opcode in instructions.CALLS and user.callee[:1] == "@" and not user.has_bundles:
            return self._results_of_call(user, name)
        if user.opcode == "store":
            value, address = (each.value for each in user.operands)
            if value != name:
                return ()
            if address in holders:
                return _loads_of(uses, address)
        if user.opcode == "ret":
            return [_RETURNED]
        raise _MayBeObserved

    def _results_of_call(self, call: Instruction, name: str) -> Iterator[str]:
        callee = self._index.entities[call.callee[1:]]
        parameters = callee.parameters if callee.is_function else []
        if [e.type for e in parameters] != [e.type for e in call.arguments]:
            raise _MayBeObserved
        for number, pair in enumerate(zip(call.arguments, parameters, strict=True)):
            if pair[0].value != name or (callee.kind == "declare" and any(map(_is_not_kept, pair))):
                continue
            if (inside := self._in_callee(callee, number)) is None:
                raise _MayBeObserved
            if _RETURNED in inside and call.result:
                yield call.result

    def _in_callee(self, callee: Entity, number: int) -> set[str] | None:
        if (callee, number) not in self._known:
            self._known[callee, number] = None  # which is what a recursive call finds
            if read := self._read(callee):
                body, uses = read
                parameter = [*body.parameters][number]
                self._known[callee, number] = self.derived(uses, parameter, body.static_allocas())
        return self._known[callee, number]

    def _read_callee(self, callee: Entity) -> tuple[Body, Uses] | None:
        """Read a callee if its IR shows all that it does, and its frame ends when it returns."""
        if callee.kind != "define" or callee.size > tiering.LARGEST_CALLEE_TO_FOLLOW:
            return None
        if " asm " in callee.body or callee.has("prologue") or not can_move(self._index, callee):
            return None
        return (body := Body(callee, self._index.types)), Uses(body)


def _loads_of(uses: Uses, variable: str) -> Iterator[str]:
    """The values that are read from a variable, which must be only loaded and stored to."""
    for each in uses.of(variable):
        if each.opcode == "load":
            yield each.result
        elif each.opcode != "store" or each.operands[0].value == variable:
            raise _MayBeObserved


def _tests_for_null(user: Instruction) -> bool:
    is_equality = user.opcode == "icmp" and user.flags[-1] in ("eq", "ne")
    return is_equality and user.operands[1] == "null"


def _is_not_kept(operand: Operand) -> bool:
    """Whether an attribute forbids keeping it. No name can pass for one, given its sigil."""
    return any(word.startswith(_NOT_KEPT) for word in operand.split(" "))
