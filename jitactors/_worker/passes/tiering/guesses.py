"""Test an indirect call for its usual targets, and call those directly, so that LLVM inlines them.

A wrong guess falls back to the indirect call, so no code is ever invalidated.
"""

from collections.abc import Mapping

from ...._protocol import profiles
from ...ir import instructions, lexer
from ...ir.body import BasicBlock, Body
from ...ir.entities import Entity
from ...ir.instructions import Instruction
from ..source import Source
from . import weights
from .counts import Counts
from .sites import Sites

_LEAST_CALLS = 50
_LEAST_SHARE = 0.3  # of the calls that the guesses before it leave


class Guesser:
    """For one program. `functions` has those that can be promoted, by name."""

    def __init__(self, source: Source, functions: Mapping[str, Entity]) -> None:
        self._source = source
        self._functions = functions
        exports = set(source.plan.exports)
        self._exported = {
            name for name, (stub, _) in source.plan.stubbed.items() if stub in exports
        }

    def guess(self, body: Body, sites: Sites, counts: Counts) -> None:
        for label, first in sites.calls.items():
            block = body.blocks[label]
            after_phis = block.lines[block.start :]  # a test may change the phis
            calls = list(instructions.spans(after_phis, instructions.INDIRECT_CALLEE))
            for number, (start, end) in reversed(list(enumerate(calls))):
                call = Instruction(after_phis[start:end])
                total, seen = counts.targets(first + profiles.CALL_SIZE * number)
                if usual := self._usual(call, total, seen):
                    self._test_for(body, block, *_take_call(body, block, start, end), usual, total)

    def _usual(
        self, call: Instruction, left: int, seen: list[tuple[int, str]]
    ) -> list[tuple[int, Entity]]:
        usual = []
        for count, name in seen:
            target = self._functions.get(name)
            if (
                count >= max(_LEAST_CALLS, left * _LEAST_SHARE)
                and target
                and self._fits(call, target)
            ):
                usual.append((count, target))
                left -= count
        return usual

    def _fits(self, call: Instruction, target: Entity) -> bool:
        # A namespace can lead the address of an export to another member at any time.
        if self._source.unit.is_interposable and target.name in self._exported:
            return False
        if call.is_musttail or call.has_bundles or "tailcc" in target.convention:
            return False
        ours = (
            lexer.convention(" ".join(call.flags)),
            call.type({}),
            *[e.type for e in call.arguments],
        )
        return ours == (target.convention, target.result_type, *[e.type for e in target.parameters])

    def _test_for(
        self,
        body: Body,
        block: BasicBlock,
        call: Instruction,
        join: BasicBlock,
        usual: list[tuple[int, Entity]],
        left: int,
    ) -> None:
        is_invoke = call.opcode == "invoke"
        results = []

        def add_call(callee: str) -> str:
            result, operation = body.fresh(), Instruction(call.with_call(callee)).operation
            own = body.add_block(f"{result} = {operation}" if call.result else operation)
            own.append(*[] if is_invoke else [f"br label {join.label}"])
            results.append((result, own.label))
            return own.label

        test = block
        for count, target in usual:
            left -= count
            matches, lines = self._comparison(body, call.callee, target)
            otherwise = body.add_block()
            jump = f"br i1 {matches}, label {add_call('@' + target.token)}, label {otherwise.label}"
            test.append(*lines, f"{jump}, !prof {weights.node([count, left])}")
            test = otherwise
        test.append(f"br label {add_call(call.callee)}")
        if is_invoke:
            pad = body.blocks[call.successors[1]]
            pad.replace_predecessors({block.label: [label for _, label in results]})
        if call.result:
            pairs = ", ".join(f"[ {result}, {label} ]" for result, label in results)
            join.set_phis([f"{call.result} = phi {call.type({})} {pairs}"])

    def _comparison(self, body: Body, pointer: str, target: Entity) -> tuple[str, list[str]]:
        """The linker makes the target's address that of its stub, as the pointer has it."""
        equal, lines = body.fresh(), []
        if target.name in self._exported:
            # The flag goes into the pointer. From a separate test, LLVM would learn that the
            # pointer is equal on the other path too, and call the target there.
            profile, retired, shifted = self._source.interface.profile, body.fresh(), body.fresh()
            flag = f"getelementptr (i64, ptr @{profile}, i64 {profiles.IS_RETIRED})"
            lines = [
                f"{retired} = load atomic i64, ptr {flag} monotonic, align 8",
                f"{shifted} = getelementptr i8, ptr {pointer}, i64 {retired}",
            ]
            pointer = shifted
        return equal, [*lines, f"{equal} = icmp eq ptr {pointer}, @{target.token}"]


def _take_call(
    body: Body, block: BasicBlock, start: int, end: int
) -> tuple[Instruction, BasicBlock]:
    """End the block before a call. Return the call, and the block that its result goes to."""
    is_last = block.start + end == len(block.lines)
    join = body.split_normal_edge(block) if is_last else body.split(block, block.start + end)
    start += block.start
    call, block.lines = Instruction(block.lines[start:]), block.lines[: start - len("\n  ")]
    return call, join
