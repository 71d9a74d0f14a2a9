"""A function's blocks. A block keeps its text, and reads its instructions only when asked."""

import functools
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Set
from typing import cast

from ..._protocol.patterns import pattern
from . import instructions, lexer
from .entities import Entity
from .instructions import ORDERING, Instruction, Operand, joined
from .lexer import NAME

_RESULT = pattern(rf"\n  (%{NAME}) = ")
_NAMED_RESULT = pattern(r"\n  (%[^\d\s]\S*) = ")
_PHIS = pattern(rf"(?:\n  %{NAME} = phi .*)*")
_PAD = pattern(
    rf"(?:\n    #dbg_.*)*\n  %{NAME} = (?:landingpad|catchpad|cleanuppad) .*(?:\n {{5}}.*)*"
)
_HINT = pattern(r"\n  (?:  #dbg_|(?:tail )?call void @llvm\.lifetime\.).*")
_VARIABLE_COUNT = r".*, i\d+ [^\d}]"  # a brace there ends a struct's last field
_STATIC_ALLOCA = pattern(rf"\n  (%{NAME}) = alloca (?!{_VARIABLE_COUNT}).*")
_DYNAMIC_ALLOCA = pattern(f" = alloca {_VARIABLE_COUNT}")
_OVERALIGNED_ALLOCA = pattern(r" = alloca .*, align \d{4}")
# A type and a value may have one name. These tell which is meant, from what stands around it.
_WITH_NEIGHBOURS = pattern(rf"(%{NAME})(?=( =| to | \[| \]| unwind| {ORDERING}|[,()\n]|\Z)?)")
_BEFORE_A_TYPE = pattern(
    r"(?:[,({]| (?:x|alloca|inalloca|swifterror|load|atomic|volatile|getelementptr|inbounds|nusw"
    r"|nuw|landingpad|phi)) ?\Z"
)
_TAKES_NO_AGGREGATE = pattern(
    r"\n  \S+ = (?:f?(?:add|sub|mul)|[usf](?:div|rem)|shl|[la]shr|and|x?or|[if]cmp) "
)


class BasicBlock:
    """A label, with its sigil, and lines that each have a newline in front."""

    __slots__ = ("label", "lines", "next")

    def __init__(self, label: str, lines: str) -> None:
        self.label = label
        self.lines = lines
        self.next: BasicBlock | None = None  # in the text, where numbered values must come in order

    @property
    def instructions(self) -> list[Instruction]:
        return instructions.parse(self.lines)

    def _terminator_start(self) -> int:
        start = self.lines.rfind("\n")
        while self.lines[start + 3] in " ]":
            start = self.lines.rfind("\n", 0, start)
        return start

    @property
    def terminator(self) -> Instruction:
        return Instruction(self.lines[self._terminator_start() + 3 :])

    def set_terminator(self, *texts: str) -> None:
        """The last of them ends the block."""
        self.lines = self.lines[: self._terminator_start()] + joined(*texts)

    def _phis_end(self) -> int:
        found = _PHIS.match(self.lines)
        assert found
        return found.end()

    @property
    def phis(self) -> list[Instruction]:
        return instructions.parse(self.lines[: self._phis_end()]) if " = phi " in self.lines else []

    def set_phis(self, texts: list[str]) -> None:
        self.lines = joined(*texts) + self.lines[self._phis_end() :]

    @property
    def start(self) -> int:
        """Where new instructions can go: after its phis and any landing pad."""
        end = self._phis_end()
        pad = _PAD.match(self.lines, end)
        return pad.end() if pad else end

    @property
    def is_pad(self) -> bool:
        return self.start != self._phis_end()

    def prepend(self, *texts: str) -> None:
        start = self.start
        self.lines = self.lines[:start] + joined(*texts) + self.lines[start:]

    def append(self, *texts: str) -> None:
        self.lines += joined(*texts)

    def replace_predecessors(self, new: Mapping[str, Sequence[str]]) -> None:
        """In its phis, put the labels that `new` gives in place of each of its keys."""
        self.set_phis(
            [
                phi.with_incoming(
                    [(value, each) for value, at in phi.incoming for each in new.get(at, [at])]
                )
                for phi in self.phis
            ]
        )

    @property
    def results(self) -> list[str]:
        return _RESULT.findall(self.lines)

    @property
    def uses(self) -> set[str]:
        """The local names in its instructions, but for its phis and its hints."""
        lines = self.lines[self._phis_end() :]
        return set(lexer.LOCAL.findall(_HINT.sub("", lines)))


class Body:
    """An editable copy. In it no value or label has the name of a type."""

    def __init__(self, function: Entity, named_types: Collection[str]) -> None:
        self.parameters = _parameters(function.after)
        self._prefix = lexer.fresh_prefix(function.after, function.body)
        self._numbers = itertools.count()
        self.blocks = {each.label: each for each in self._read(function.body)}
        self.has_indirect_calls = bool(instructions.INDIRECT_CALLEE.search(function.body))
        self.head = function.after  # with any parameter that had to be renamed
        twins = self._twins(function.body, named_types) if named_types else ()
        self._renamed = {each: self.fresh() for each in twins}
        if self._renamed:
            self._rename_values(self._renamed)
        for block, following in itertools.pairwise(self.blocks.values()):
            block.next = following
        self._last = next(reversed(self.blocks.values()))

    def _read(self, text: str) -> Iterator[BasicBlock]:
        if text.startswith("\n "):  # the entry has the first number that no parameter has
            text = f"\n{sum(each[1:].isdecimal() for each in self.parameters)}:{text}"
        for each in text[1:].split("\n\n"):
            yield BasicBlock("%" + each[: each.index(":")], each[each.index("\n") :])

    def _twins(self, text: str, named_types: Collection[str]) -> list[str]:
        is_numbered = next(iter(named_types))[1].isdecimal()  # LLVM prints such types first
        results = (_RESULT if is_numbered else _NAMED_RESULT).findall(text)
        return [e for e in (*self.parameters, *self.blocks, *results) if e in named_types]

    def _rename_values(self, names: dict[str, str]) -> None:
        def rename(found: re.Match[str]) -> str:
            return names[found[1]] if found[1] in names and _is_value(found) else found[1]

        self.head = _WITH_NEIGHBOURS.sub(rename, self.head)
        self.parameters = {names.get(name, name): kind for name, kind in self.parameters.items()}
        self.blocks = {
            label: BasicBlock(label, _WITH_NEIGHBOURS.sub(rename, each.lines))
            for each in self.blocks.values()
            for label in [names.get(each.label, each.label)]
        }

    @property
    def entry(self) -> BasicBlock:
        return next(iter(self.blocks.values()))

    def fresh(self) -> str:
        """A name, with its sigil, that nothing in the function has, even with letters added."""
        return f"{self._prefix}{next(self._numbers)}"

    def name_of(self, original: str) -> str:
        """What it calls a value or a label of the function that it was read from."""
        return self._renamed.get(original, original)

    def add_block(self, *texts: str, after: BasicBlock | None = None) -> BasicBlock:
        block, after = BasicBlock(self.fresh(), joined(*texts)), after or self._last
        self.blocks[block.label] = block
        block.next, after.next = after.next, block
        self._last = block if after is self._last else self._last
        return block

    def split(self, block: BasicBlock, position: int) -> BasicBlock:
        """Move its lines from `position` on to a new block. It is left without a terminator."""
        return self._split({block: position})[block.label]

    def split_after_phis(self, labels: Iterable[str]) -> dict[str, BasicBlock]:
        """Split each of these blocks at its `start`, and return the new ones by the old labels."""
        return self._split({self.blocks[each]: self.blocks[each].start for each in labels})

    def _split(self, positions: Mapping[BasicBlock, int]) -> dict[str, BasicBlock]:
        """Many blocks may lead to one phi, which is rewritten only once."""
        rests = {}
        for block, position in positions.items():
            rest = rests[block.label] = self.add_block(after=block)
            block.lines, rest.lines = block.lines[:position], block.lines[position:]
        moved = {label: [each.label] for label, each in rests.items()}
        for label in {e for each in rests.values() for e in each.terminator.successors}:
            self.blocks[label].replace_predecessors(moved)
        return rests

    def split_normal_edge(self, block: BasicBlock) -> BasicBlock:
        """Put a new block between one that ends in an invoke, and where that returns to."""
        invoke = block.terminator
        normal = invoke.successors[0]
        between = self.add_block(f"br label {normal}", after=block)
        block.set_terminator(
            invoke.text.replace(f"to label {normal} ", f"to label {between.label} ")
        )
        self.blocks[normal].replace_predecessors({block.label: [between.label]})
        return between

    def computed_from(
        self, names: Iterable[str], through: Callable[[Instruction], bool]
    ) -> Iterator[Instruction]:
        """Each user of these values. Those of its result follow, if it is one to go `through`."""
        blocks: dict[str, list[BasicBlock]] = {}
        for block in self.blocks.values():
            for name in set(lexer.VALUE.findall(block.lines)):
                blocks.setdefault(name, []).append(block)
        parsed = functools.cache(instructions.parse)
        unvisited = list(names)
        while unvisited:
            name = unvisited.pop()
            for block in blocks.pop(name, ()):
                users = [e for e in parsed(block.lines) if name in e.text and name in e.values]
                yield from users
                unvisited += [each.result for each in users if through(each)]

    def definitions(self, names: Set[str]) -> Iterator[Instruction]:
        """The instructions that have these results."""
        for block in self.blocks.values() if names else ():
            if not names.isdisjoint(block.results):
                yield from (each for each in block.instructions if each.result in names)

    def static_allocas(self) -> dict[str, str]:
        """The text of each whose address is fixed in the frame, by its name."""
        return {each[1]: each[0][3:] for each in _STATIC_ALLOCA.finditer(self.entry.lines)}

    def text(self) -> str:
        texts, block = [], cast(BasicBlock | None, self.entry)
        while block:
            texts.append(f"\n{block.label[1:]}:{block.lines}")
            block = block.next
        return "\n".join(texts)


@functools.lru_cache(maxsize=1024)
def _parameters(after: str) -> Mapping[str, str]:
    """The type of each, by its name."""
    listed = [Operand(each) for each in lexer.split(after[1:], ",") if each != "..."]
    return {each.rpartition(" ")[2]: each.type for each in listed}


def has_dynamic_alloca(function: Entity) -> bool:
    entry, _, rest = function.body.partition("\n\n")
    return " = alloca " in rest or bool(_DYNAMIC_ALLOCA.search(entry))


def has_variable_frame(function: Entity) -> bool:
    """Whether it may move its stack pointer far, by an amount that is known only when it runs."""
    return has_dynamic_alloca(function) or bool(_OVERALIGNED_ALLOCA.search(function.body))


def _is_value(found: re.Match[str]) -> bool:
    lines, start, following = found.string, found.start(), found[2]
    line = max(lines.rfind("\n", 0, start), 0)
    if following in (" =", " ]") or _TAKES_NO_AGGREGATE.match(lines, line):
        return True
    return following is not None and not _BEFORE_A_TYPE.search(lines[max(line, start - 16) : start])
