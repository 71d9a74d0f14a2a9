"""Which pointers are computed from a local variable's address, unless that can be kept in memory.

Unoptimised C++ and Rust pass an iterator's address to small functions, which put it in a variable
of their own. So this follows it into callees, and through such variables.
"""

from collections.abc import Iterable, Iterator

from ...ir import instructions
from ...ir.body import Body
from ...ir.entities import Entity
from ...ir.flow import reached
from ...ir.index import Index
from ...ir.instructions import Instruction

_MOST_TO_FOLLOW = 400  # instructions of a callee. LLVM would not inline a larger one
_DERIVE = (
    *("getelementptr", "bitcast", "addrspacecast", "phi", "select", "freeze"),
    *("insertvalue", "extractvalue"),
)
_ONLY_READ = "load", "icmp"
_NOT_KEPT = "captures(none)", "nocapture", "byval("
_RETURNED = "%"  # stands for the function's result


class _Escapes(Exception):
    """The address may be kept."""


class Users(dict[str, list[Instruction]]):
    """The instructions that use each of a function's values."""

    def __init__(self, body: Body) -> None:
        for block in body.blocks.values():
            for each in block.instructions:
                for name in () if each.is_hint else dict.fromkeys(each.values):
                    self.setdefault(name, []).append(each)
        self.variables = body.static_allocas()

    def computed_from(self, root: str) -> set[str]:
        """The values that may hold an address, other than by way of memory."""
        return reached(
            [root],
            lambda name: [e.result for e in self.get(name, ()) if e.opcode not in _ONLY_READ],
        )

    def loads_of(self, variable: str) -> list[str] | None:
        """None unless it is a local variable that is only loaded from and stored to."""
        users = self.get(variable, [])
        is_plain = variable in self.variables and all(
            each.opcode == "load" or (each.opcode == "store" and each.operands[0].value != variable)
            for each in users
        )
        return [each.result for each in users if each.result] if is_plain else None


class Tracer:
    """It remembers what each callee does with each parameter."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._callees: dict[Entity, tuple[Users, list[str]]] = {}
        self._known: dict[tuple[Entity, int], set[str] | None] = {}

    def derived(self, users: Users, root: str, is_callee: bool = False) -> set[str] | None:
        """None if it escapes. A callee may hold it, since that frame has gone by any move."""
        found, unvisited = {root}, [root]
        try:
            while unvisited:
                name = unvisited.pop()
                for user in users.get(name, ()):
                    fresh = set(self._results(users, user, name, is_callee)) - found
                    found |= fresh
                    unvisited += fresh
        except _Escapes:
            return None
        return found

    def _results(
        self, users: Users, user: Instruction, name: str, is_callee: bool
    ) -> Iterable[str]:
        if user.opcode in _DERIVE:
            return [user.result]
        if user.opcode in _ONLY_READ:
            return ()
        if user.opcode in instructions.CALLS and user.callee[:1] == "@" and not user.has_bundles:
            return self._results_of_call(user, name)
        if user.opcode == "store":
            value, address = (each.value for each in user.operands)
            if value != name:
                return ()
            if is_callee and (loads := users.loads_of(address)) is not None:
                return loads
        if user.opcode == "ret" and is_callee:
            return [_RETURNED]
        raise _Escapes

    def _results_of_call(self, call: Instruction, name: str) -> Iterator[str]:
        callee = self._index.entities[call.callee[1:]]
        parameters = callee.parameters if callee.is_function else []
        for number, argument in enumerate(call.arguments):
            if argument.value != name:
                continue
            said = argument + "".join(parameters[number : number + 1])
            if callee.kind != "define" and any(each in said for each in _NOT_KEPT):
                continue
            if (inside := self._in_callee(callee, number)) is None:
                raise _Escapes
            if _RETURNED in inside and call.result:
                yield call.result

    def _in_callee(self, callee: Entity, number: int) -> set[str] | None:
        if callee.kind != "define" or callee.size > _MOST_TO_FOLLOW:
            return None
        if (callee, number) not in self._known:
            self._known[callee, number] = None  # which is what a recursive call finds
            if callee not in self._callees:
                body = Body(callee, self._index.types)
                self._callees[callee] = Users(body), list(body.parameters)
            users, names = self._callees[callee]
            if number < len(names):
                self._known[callee, number] = self.derived(users, names[number], is_callee=True)
        return self._known[callee, number]
