"""How a frame leaves the first tier: what it hands to a continuation, and the code that does so.

A continuation takes a pointer to a buffer, and then the address of each local variable. The buffer
has the number of a loop, and the values that are live at its header. It returns the function's
result. The old frame stays below it, so addresses stay valid.
"""

from ...._protocol.data_layout import DataLayout
from ...._protocol.image import round_up
from ...ir.body import Body, has_dynamic_alloca
from ...ir.entities import Entity
from ...ir.flow import Flow, reached
from ...ir.index import Index
from ...ir.instructions import having

_MOST_VALUES = 512  # or the code that hands them over could grow with the square of the function
# These depend on the frame that they run in, or have values that cannot be stored.
_BOUND_TO_A_FRAME = (
    *("musttail call ", " token ", "vscale x ", " x86_amx", " target(", "pad within ", " callbr "),
    *(" swifterror", " inalloca", " preallocated(", ", addrspace("),
)
_INTRINSICS_OF_A_FRAME = (
    *("llvm.va_start", "llvm.coro.", "llvm.localescape", "llvm.returnaddress", "llvm.sponentry"),
    *("llvm.frameaddress", "llvm.addressofreturnaddress", "llvm.stack", "llvm.eh.sjlj."),
    *("llvm.eh.return", "llvm.eh.dwarf.cfa", "llvm.eh.unwind.init", "llvm.eh.recoverfp"),
    *("llvm.experimental.stackmap", "llvm.experimental.patchpoint"),
)
_TYPE_NUMBER = "@llvm.eh.typeid.for"
_COPY_A_VALUE = "phi", "select", "freeze", "extractvalue", "insertvalue"
# Older IR may declare these without `returns_twice`.
_RETURN_TWICE = "setjmp", "_setjmp", "sigsetjmp", "__sigsetjmp", "_setjmpex", "vfork", "getcontext"
_PROMISE_TAIL_CALLS = "tailcc", "swifttailcc", "ghccc"


def can_move(index: Index, function: Entity) -> bool:
    if has_dynamic_alloca(function) or function.has("gc"):
        return False
    text = function.after + function.body
    if function.convention in _PROMISE_TAIL_CALLS or any(e in text for e in _BOUND_TO_A_FRAME):
        return False
    used = [index.entities[token] for token in function.references]
    if any(e.name.startswith(_INTRINSICS_OF_A_FRAME) or e.name in _RETURN_TWICE for e in used):
        return False
    twice = {number for number, group in index.groups.items() if "returns_twice" in group}
    return not twice or twice.isdisjoint([*function.groups_used(), *[e.group for e in used]])


class State:
    """A frame's state at its loops. Make it before any edit, so that both tiers agree on it."""

    def __init__(self, body: Body, flow: Flow, layout: DataLayout) -> None:
        self._layout = layout
        self.variables = body.static_allocas()
        self.live = flow.live_values(ignored=self.variables)
        self._barred = {each for each in flow.headers if body.blocks[each].is_pad}
        self._barred |= _before_a_catch_is_chosen(body, flow, self.live)
        self._types = dict(body.parameters)
        wanted = set().union(*self.live.values())
        self._types |= {e.result: e.type(layout.types) for e in body.definitions(wanted)}

    def fields(self, header: str) -> tuple[list[tuple[str, str, int]], int] | None:
        """The name, type and offset of each live value, and the buffer's size.

        None if no frame can move there: it has too many values, or is amid an exception.
        """
        if len(self.live[header]) > _MOST_VALUES or header in self._barred:
            return None
        fields, offset = [], 8
        for name in self.live[header]:
            fields.append((name, self._types[name], offset))
            offset += round_up(self._layout.of(self._types[name])[0], 8)
        return fields, offset


def _before_a_catch_is_chosen(body: Body, flow: Flow, live: dict[str, list[str]]) -> set[str]:
    """The headers at which a frame may hold the number of an exception's type.

    Each function numbers the types anew, so a continuation would choose the wrong `catch`.
    """
    blocks = {label: body.blocks[label] for label in flow.successors}
    if not (tests := [label for label, each in blocks.items() if _TYPE_NUMBER in each.lines]):
        return set()
    # Unoptimised IR keeps the number in a variable, so only the control flow can tell.
    pending = reached(tests, lambda label: () if blocks[label].is_pad else flow.predecessors[label])
    lines = "".join([each.lines for each in blocks.values()])
    numbers = {e.result for n in (" = landingpad ", _TYPE_NUMBER) for e in having(lines, n)}
    users = body.computed_from(numbers, through=lambda each: each.opcode in _COPY_A_VALUE)
    numbers |= {each.result for each in users if each.opcode in _COPY_A_VALUE}
    return {e for e, values in live.items() if e in pending or not numbers.isdisjoint(values)}


class Exits:
    """Those of one function. They share the block that calls, since it has many arguments."""

    def __init__(self, body: Body, state: State, result_type: str) -> None:
        self._body = body
        self._state = state
        self._result_type = result_type
        self._buffer, self._size = body.fresh(), 0
        self._call = body.add_block()
        self._incoming: list[str] = []

    def add(self, header: str, loop: int, code: str) -> str | None:
        """Return the label of a block that moves up to `code`, if a frame can move there."""
        if (found := self._state.fields(header)) is None:
            return None
        lines = [f"store i64 {loop}, ptr {self._buffer}"]
        for name, kind, offset in found[0]:
            lines.append(
                f"{(at := self._body.fresh())} = getelementptr i8, ptr {self._buffer}, i64 {offset}"
            )
            lines.append(f"store {kind} {name}, ptr {at}, align 8")
        block = self._body.add_block(*lines, f"br label {self._call.label}")
        self._incoming.append(f"[ {code}, {block.label} ]")
        self._size = max(self._size, found[1])
        return block.label

    def finish(self) -> None:
        body, kind = self._body, self._result_type
        if not self._incoming:
            self._call.prepend("unreachable")
            return
        code, result = body.fresh(), body.fresh()
        arguments = ", ".join([f"ptr {each}" for each in (self._buffer, *self._state.variables)])
        call = f"notail call {kind} {code}({arguments})"
        end = (
            [call, "ret void"] if kind == "void" else [f"{result} = {call}", f"ret {kind} {result}"]
        )
        self._call.prepend(f"{code} = phi ptr {', '.join(self._incoming)}", *end)
        body.entry.prepend(f"{self._buffer} = alloca [{self._size} x i8], align 8")
