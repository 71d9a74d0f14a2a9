"""Test an indirect call for its usual targets, and call those directly, so that LLVM inlines them.

A wrong guess falls back to the indirect call, so no code is ever invalidated.

A small program is optimised at its first use, when its profile may say next to nothing. So its code
goes on *watching* such a call, and is built once more if the call proves common.
"""

from collections.abc import Mapping

from ...._protocol import profiles, tiering
from ...._protocol.glue_keys import PROFILING
from ...ir import instructions, lexer
from ...ir.body import BasicBlock, Body
from ...ir.entities import Entity
from ...ir.instructions import Instruction
from ..source import Source
from .counts import Counts, weights
from .sites import Sites, note_indirect_calls, word_address

_Targets = list[tuple[int, Entity]]  # each with its count


class Guesser:
    """Edits a program's indirect calls. `functions` has all that can be promoted, by name."""

    def __init__(self, source: Source, functions: Mapping[str, Entity]) -> None:
        self._source = source
        self._functions = functions
        exports, stubbed = set(source.plan.exports), source.plan.stubbed
        self._exported = {name for name, (stub, _) in stubbed.items() if stub in exports}
        self._watch = _add_watch_routine(source)

    def watch(self, body: Body, sites: Sites, counts: Counts) -> None:
        """Go on counting the targets of the calls that the first tier hardly saw."""

        def note(word: int, call: Instruction) -> str:
            if counts.words[word] >= tiering.CALLS_THAT_NEED_NO_WATCH:
                return ""
            site = word_address(self._source.interface.profile, word)
            return f"call void @{self._watch}(ptr {site}, ptr {call.callee}){call.debug_location}"

        note_indirect_calls(body, sites, note)

    def guess(self, body: Body, sites: Sites, counts: Counts) -> None:
        """Test for the usual targets of each call that has any."""
        for label, first in sites.calls.items():
            block = body.blocks[label]
            after_phis = block.lines[block.start :]  # a test may change the phis
            calls = list(instructions.spans(after_phis, instructions.INDIRECT_CALLEE))
            for number, (start, end) in reversed(list(enumerate(calls))):
                call = Instruction(after_phis[start:end])
                total, seen = counts.targets(first + profiles.CALL_SIZE * number)
                if usual := self._usual(call, total, seen):
                    self._test_for(body, block, (start, end), usual, total)

    def _usual(self, call: Instruction, left: int, seen: list[tuple[int, str]]) -> _Targets:
        usual = []
        for count, name in seen:
            target = self._functions.get(name)
            least = max(tiering.LEAST_CALLS_TO_GUESS, left * tiering.LEAST_SHARE_TO_GUESS)
            if count >= least and target and self._fits(call, target):
                usual.append((count, target))
                left -= count
        return usual

    def _fits(self, call: Instruction, target: Entity) -> bool:
        # A namespace can lead the address of an export to another member at any time.
        if self._source.unit.is_interposable and target.name in self._exported:
            return False
        if call.is_musttail or call.has_bundles or "tailcc" in target.convention:
            return False
        convention = lexer.convention(" ".join(call.flags))
        ours = convention, call.type({}), *[each.type for each in call.arguments]
        return ours == (target.convention, target.result_type, *[e.type for e in target.parameters])

    def _test_for(
        self, body: Body, block: BasicBlock, span: tuple[int, int], usual: _Targets, left: int
    ) -> None:
        call, join = _take_call(body, block, *span)
        is_invoke, results = call.opcode == "invoke", []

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
            test.append(*lines, f"{jump}, !prof {weights([count, left])}")
            test = otherwise
        test.append(f"br label {add_call(call.callee)}")
        if is_invoke:
            pad = body.blocks[call.successors[1]]
            pad.replace_predecessors({block.label: [label for _, label in results]})
        if call.result:
            pairs = ", ".join(f"[ {result}, {label} ]" for result, label in results)
            join.set_phis([f"{call.result} = phi {call.type({})} {pairs}"])

    def _comparison(self, body: Body, pointer: str, target: Entity) -> tuple[str, list[str]]:
        """Return a test of the pointer, and its lines. The linker makes both addresses a stub's."""
        equal, lines = body.fresh(), []
        if target.name in self._exported:
            # The flag goes into the pointer. From a separate test, LLVM would learn that the
            # pointer is equal on the other path too, and call the target there.
            retired, shifted = body.fresh(), body.fresh()
            flag = word_address(self._source.interface.profile, profiles.IS_RETIRED)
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
    end += block.start
    is_last = end == len(block.lines)
    join = body.split_normal_edge(block) if is_last else body.split({block: end})[block]
    start += block.start  # only now: a split rewrites the phis of a block that loops to itself
    call, block.lines = Instruction(block.lines[start:]), block.lines[: start - len("\n  ")]
    return call, join


def _add_watch_routine(source: Source) -> str:
    """Add it, and return its name. Once any call is watched enough, it is a load and a branch."""
    name, profile = source.index.fresh_name("watch"), source.interface.profile
    source.index.add(f"declare void @{PROFILING}watch(ptr, ptr, ptr) nounwind")
    text = f"""define available_externally void @{name}(ptr %site, ptr %target) {{
  %enough = load i64, ptr {word_address(profile, profiles.HAS_NEW_TARGETS)}
  %goes.on = icmp eq i64 %enough, 0
  br i1 %goes.on, label %note, label %done, !prof !{{!"branch_weights", i32 1, i32 2000}}

note:
  call void @{PROFILING}watch(ptr %site, ptr %target, ptr @{profile})
  br label %done

done:
  ret void"""
    source.index.add(text, "alwaysinline nounwind")
    return name
