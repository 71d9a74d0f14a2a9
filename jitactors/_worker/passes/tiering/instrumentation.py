"""Make a function count what it does, and test at each loop whether it can move up."""

import functools
from collections.abc import Mapping

from ...._protocol import profiles, tiering
from ...._protocol.glue_keys import PROFILING
from ...._protocol.profiles import ProfileOffsets
from ...ir import instructions, lexer
from ...ir.body import Body
from ...ir.entities import Entity
from ...ir.index import Index
from ...ir.instructions import Instruction
from . import exits
from .sites import Sites, note_indirect_calls, word_address

_ROUTINES = (
    f"declare void @{PROFILING}enter(ptr, i64, i64)",
    f"declare i1 @{PROFILING}turn(ptr, i64, i64, i64, ptr)",
    f"declare void @{PROFILING}call(ptr, ptr)",
)


def instrument(index: Index, profile: str, places: Mapping[str, tuple[int, ...]]) -> None:
    """Instrument each function that has a place. `profile` is the name of the array."""
    for function in index.functions():
        if function.name not in places:
            continue
        place, after, text = ProfileOffsets(*places[function.name]), function.after, function.body
        heat = _heat(text) + tiering.HEAT_OF_A_CALL
        if "label %" in text or instructions.indirect_calls(text):
            body = _Instrumenter(index, function, profile, place).run()
            after, text = body.head, body.text()
        enter = f"call void @{PROFILING}enter(ptr @{profile}, i64 {place.record}, i64 {heat})"
        index.edit(function, after=after, body=lexer.at_entry(text, instructions.joined(enter)))
    for each in _ROUTINES:
        index.add(each)
    if profile not in index.entities:
        index.add(f"@{profile} = external hidden global i64")


class _Instrumenter:
    """Adds the counters and the exits of one function."""

    def __init__(self, index: Index, function: Entity, profile: str, place: ProfileOffsets) -> None:
        self._index = index
        self._function = function
        self._body = Body(function, index.types)
        self._sites = Sites(self._body, place)
        self._profile = "@" + profile
        self._word = functools.partial(word_address, profile)
        self._record = f"ptr {self._profile}, i64 {place.record}"

    def run(self) -> Body:
        body, sites = self._body, self._sites
        moves = sites.loops and exits.can_move(self._index, self._function)
        state = exits.FrameState(body, sites.flow, self._index.layout) if moves else None
        heats = {header: self._heat_of_a_turn(header) for header in sites.loops}
        note_indirect_calls(body, sites, self._note_target)
        if sites.branches:
            self._count_branches()
        for label, word in sites.targets.items():
            body.blocks[label].prepend(*_increment(body.fresh(), self._word(word)))
        if sites.loops:
            self._poll_loops(heats, state)
        return body

    def _count_branches(self) -> None:
        """Count each branch's two ways. Take the profile's address once, to save relocations."""
        body, profile = self._body, self._body.fresh()
        body.entry.prepend(f"{profile} = freeze ptr {self._profile}")
        for label, word in self._sites.branches.items():
            jump, stem = self._sites.flow.terminators[label], body.fresh()
            body.blocks[label].set_terminator(
                f"{stem}t = zext {jump.condition} to i64",
                f"{stem}p = getelementptr [1 x i64], ptr {profile}, i64 {word}, i64 {stem}t",
                *_increment(stem, stem + "p"),
                jump.text,
            )

    def _note_target(self, word: int, call: Instruction) -> str:
        return f"call void @{PROFILING}call(ptr {self._word(word)}, ptr {call.callee})"

    def _heat_of_a_turn(self, header: str) -> int:
        """Weigh the blocks that follow the header in the text, up to one that jumps back."""
        block, lines = self._body.blocks[header], []
        for _ in range(tiering.MOST_BLOCKS_WEIGHED):
            lines.append(block.lines)
            if block.label in self._sites.flow.latches[header] or not block.next:
                break
            block = block.next
        return _heat("".join(lines))

    def _poll_loops(self, heats: dict[str, int], state: exits.FrameState | None) -> None:
        body, age = self._body, self._body.fresh()
        rests = body.split({body.blocks[each]: body.blocks[each].start for each in heats})
        ways_out = state and exits.LoopExits(body, state, self._function.result_type, self._profile)
        for header, word in self._sites.loops.items():
            block, moves = body.blocks[header], body.fresh()
            rest = rests[block].label
            way_out = ways_out and ways_out.add(header, word)
            step = heats[header] * profiles.PERIOD
            arguments = f"{self._record}, i64 {step}, i64 {word}, ptr {age if way_out else 'null'}"
            report = body.add_block(
                f"{moves} = call i1 @{PROFILING}turn({arguments})",
                f"br i1 {moves}, label {way_out}, label {rest}" if way_out else f"br label {rest}",
            )
            block.append(
                *_increment(turns := body.fresh(), self._word(word + profiles.TURNS)),
                f"{(is_due := body.fresh())} = icmp uge i64 {turns}, {profiles.PERIOD}",
                f"br i1 {is_due}, label {report.label}, label {rest}",
            )
        if ways_out:
            ways_out.finish()
            body.entry.prepend(f"{age} = alloca i64", f"store i64 0, ptr {age}")


def _increment(new: str, at: str) -> tuple[str, ...]:
    old = new + "o"
    return f"{old} = load i64, ptr {at}", f"{new} = add i64 {old}, 1", f"store i64 {new}, ptr {at}"


def _heat(lines: str) -> int:
    lines = lines[: tiering.MOST_HEAT_AT_ONCE * tiering.BYTES_OF_AN_INSTRUCTION]
    calls = lines.count(" call ") + lines.count(" invoke ") - lines.count("@llvm.")
    return (
        1 + len(lines) // tiering.BYTES_OF_AN_INSTRUCTION + tiering.HEAT_OF_A_CALL * max(calls, 0)
    )
