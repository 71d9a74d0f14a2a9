"""How a frame leaves the first tier: what it hands to a continuation, and the code that does so.

A continuation takes a pointer to a buffer, and returns the function's result. The buffer has the
number of a loop, the address of each local variable, and the values that are live at the loop's
header. The old frame stays below the new one, so addresses stay valid.
"""

from collections.abc import Iterator

from ...._protocol import profiles, tiering
from ...._protocol.data_layout import DataLayout
from ...._protocol.graphs import reached
from ...._protocol.image import round_up
from ...ir import instructions
from ...ir.body import Body, Uses, has_dynamic_alloca
from ...ir.entities import Entity
from ...ir.flow import Flow
from ...ir.index import Index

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


def makes_tail_calls(function: Entity) -> bool:
    """Whether one of its calls may take the place of its frame, as one before a jump may too."""
    return any(
        each.operation.startswith("tail ") and not each.callee.startswith("@llvm.")
        for each in instructions.having(function.body, "tail call ")
    )


class FrameState:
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
        if len(self.live[header]) > tiering.MOST_LIVE_VALUES or header in self._barred:
            return None
        fields, offset = [], 8 + 8 * len(self.variables)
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
    numbers = {
        e.result for n in (" = landingpad ", _TYPE_NUMBER) for e in instructions.having(lines, n)
    }
    numbers = Uses(body).computed_from(numbers, _COPY_A_VALUE)
    return {e for e, values in live.items() if e in pending or not numbers.isdisjoint(values)}


class LoopExits:
    """A function's ways out. They share the block that stores its variables' addresses and calls.

    A frame that stays must not pay for them. So the buffer is allocated only on the way out, and
    only its address crosses blocks: at O0 each value that does so has a slot of its own.
    """

    def __init__(self, body: Body, state: FrameState, result_type: str, profile: str) -> None:
        self._body = body
        self._state = state
        self._result_type = result_type
        self._profile = profile
        self._call = body.add_block()
        self._incoming: list[str] = []

    def add(self, header: str, loop: int) -> str | None:
        """Return the label of a block that moves up, if a frame can move at this header."""
        if (found := self._state.fields(header)) is None:
            return None
        buffer = self._body.fresh()
        lines = [f"{buffer} = alloca [{found[1]} x i8], align 8", f"store i64 {loop}, ptr {buffer}"]
        for name, kind, offset in found[0]:
            lines += self._store(f"{kind} {name}", buffer, offset)
        block = self._body.add_block(*lines, f"br label {self._call.label}")
        self._incoming.append(f"[ {buffer}, {block.label} ]")
        return block.label

    def _store(self, value: str, buffer: str, offset: int) -> Iterator[str]:
        yield f"{(at := self._body.fresh())} = getelementptr i8, ptr {buffer}, i64 {offset}"
        yield f"store {value}, ptr {at}, align 8"

    def finish(self) -> None:
        if not self._incoming:
            self._call.append("unreachable")
            return
        buffer, loop, at, code, result = (self._body.fresh() for _ in range(5))
        lines = [f"{buffer} = phi ptr {', '.join(self._incoming)}"]
        for number, name in enumerate(self._state.variables, 1):
            lines += self._store(f"ptr {name}", buffer, 8 * number)
        indexes = f"i64 {loop}, i64 {profiles.CONTINUATION}"
        lines += [
            f"{loop} = load i64, ptr {buffer}",
            f"{at} = getelementptr [1 x i64], ptr {self._profile}, {indexes}",
            f"{code} = load ptr, ptr {at}",
            *call_and_return(self._result_type, f"{code}(ptr {buffer})", result),
        ]
        self._call.append(*lines)


def call_and_return(kind: str, call: str, result: str) -> list[str]:
    if kind == "void":
        return [f"notail call void {call}", "ret void"]
    return [f"{result} = notail call {kind} {call}", f"ret {kind} {result}"]
