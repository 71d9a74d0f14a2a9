"""Which local variables can be copied when a frame moves: those whose every use is harmless.

A use is harmless if it reads or writes the variable, and can neither keep its address nor learn
anything of it. Unoptimised C++ and Rust pass an iterator's address to small functions, which put
it in a variable of their own. So this follows an address into callees, and through such variables.
"""

from collections.abc import Collection, Iterable, Iterator

from ...ir import instructions
from ...ir.body import Body
from ...ir.entities import Entity
from ...ir.index import Index
from ...ir.instructions import Instruction, Operand
from .exits import can_move

_MOST_TO_FOLLOW = 400  # instructions of a callee. LLVM would not inline a larger one
_DERIVE = (
    *("getelementptr", "bitcast", "addrspacecast", "phi", "select", "freeze"),
    *("insertvalue", "extractvalue"),
)
_NOT_KEPT = "captures(none)", "nocapture", "byval("
_RETURNED = "%"  # stands for the function's result


class _MayBeObserved(Exception):
    """A use of the address is not known to be harmless."""


class Users(dict[str, list[Instruction]]):
    """The instructions that use each of a function's values."""

    def __init__(self, body: Body) -> None:
        for block in body.blocks.values():
            for each in block.instructions:
                for name in () if each.is_hint else dict.fromkeys(each.values):
                    self.setdefault(name, []).append(each)
        self.variables = body.static_allocas()

    def loads_of(self, variable: str) -> list[str]:
        """The values that are read from a variable, which must be only loaded and stored to."""
        users = self.get(variable, [])
        for each in users:
            is_written = each.opcode == "store" and each.operands[0].value != variable
            if not (is_written or each.opcode == "load"):
                raise _MayBeObserved
        return [each.result for each in users if each.result]


class Tracer:
    """Follows addresses, and remembers what each callee does with each parameter."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._callees: dict[Entity, tuple[Users, list[str]]] = {}
        self._known: dict[tuple[Entity, int], set[str] | None] = {}

    def derived(self, users: Users, root: str, holders: Collection[str]) -> set[str] | None:
        """The values that may point into `root`, or None unless all their uses are harmless.

        The variables among `holders` may store the address, since none is alive when a frame moves.
        """
        found, unvisited = {root}, [root]
        try:
            while unvisited:
                name = unvisited.pop()
                for user in users.get(name, ()):
                    fresh = set(self._results(users, user, name, holders)) - found
                    found |= fresh
                    unvisited += fresh
        except _MayBeObserved:
            return None
        return found

    def _results(
        self, users: Users, user: Instruction, name: str, holders: Collection[str]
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
                return users.loads_of(address)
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
            if callee in self._callees or self._read(callee):
                users, names = self._callees[callee]
                self._known[callee, number] = self.derived(users, names[number], users.variables)
        return self._known[callee, number]

    def _read(self, callee: Entity) -> bool:
        """Read a callee if its IR shows all that it does, and its frame ends when it returns."""
        if callee.kind != "define" or callee.size > _MOST_TO_FOLLOW:
            return False
        if " asm " in callee.body or callee.has("prologue") or not can_move(self._index, callee):
            return False
        body = Body(callee, self._index.types)
        self._callees[callee] = Users(body), list(body.parameters)
        return True


def _tests_for_null(user: Instruction) -> bool:
    is_equality = user.opcode == "icmp" and user.flags[-1] in ("eq", "ne")
    return is_equality and user.operands[1] == "null"


def _is_not_kept(operand: Operand) -> bool:
    """A name starts with its sigil and has no space in it, so it cannot pass for an attribute."""
    return any(word.startswith(_NOT_KEPT) for word in operand.split(" "))
