"""A function's blocks. A block keeps its text, and reads its instructions only when asked."""

import collections
import functools
import itertools
import re
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence, Set
from typing import cast

from ..._protocol.graphs import reached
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
        """Put these instructions in place of its last one."""
        self.lines = self.lines[: self._terminator_start()] + joined(*texts)

    def _phis_end(self) -> int:
        return found.end() if " = phi " in self.lines and (found := _PHIS.match(self.lines)) else 0

    @property
    def phis(self) -> list[Instruction]:
        return instructions.parse(self.lines[:end]) if (end := self._phis_end()) else []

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
        texts = []
        for phi in self.phis:
            incoming = [(value, each) for value, at in phi.incoming for each in new.get(at, [at])]
            texts.append(phi.with_incoming(incoming))
        self.set_phis(texts)

    @property
    def results(self) -> list[str]:
        return _RESULT.findall(self.lines)

    @property
    def uses(self) -> set[str]:
        """The local names in its instructions, but for its phis and its hints."""
        lines = self.lines[self._phis_end() :]
        may_have_hints = "#dbg_" in lines or "@llvm.lifetime." in lines
        return set(lexer.LOCAL.findall(_HINT.sub("", lines) if may_have_hints else lines))

    def text(self) -> str:
        return f"\n{self.label[1:]}:{self.lines}"


class Body:
    """An editable copy of a function's blocks, in which no value or label has a type's name."""

    def __init__(self, function: Entity, named_types: Collection[str]) -> None:
        self.parameters = _parameters(function.after)
        self._prefix = lexer.fresh_prefix(function.after, function.body)
        self._numbers = itertools.count()
        self.blocks = {each.label: each for each in self._read(function.body)}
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
        for block in self.blocks.values():
            block.label = names.get(block.label, block.label)
            block.lines = _WITH_NEIGHBOURS.sub(rename, block.lines)
        self.blocks = {each.label: each for each in self.blocks.values()}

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

    def split(self, positions: Mapping[BasicBlock, int]) -> dict[BasicBlock, BasicBlock]:
        """Move each block's lines from its position on to a new block, and return those.

        Each old one is left without a terminator. A phi that many lead to is rewritten only once.
        """
        rests = {}
        for block, position in positions.items():
            rest = rests[block] = self.add_block(after=block)
            block.lines, rest.lines = block.lines[:position], block.lines[position:]
        moved = {block.label: [rest.label] for block, rest in rests.items()}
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

    def definitions(self, names: Set[str]) -> Iterator[Instruction]:
        """The instructions that have these results."""
        for block in self.blocks.values() if names else ():
            if not names.isdisjoint(block.results):
                yield from (each for each in block.instructions if each.result in names)

    def static_allocas(self) -> dict[str, str]:
        """The text of each alloca whose address is fixed in the frame, by its name."""
        return {each[1]: each[0][3:] for each in _STATIC_ALLOCA.finditer(self.entry.lines)}

    def text(self) -> str:
        texts, block = [], cast(BasicBlock | None, self.entry)
        while block:
            texts.append(block.text())
            block = block.next
        return "\n".join(texts)


class Uses:
    """The users of each value in a body, but for hints. A block is read when it is first needed."""

    def __init__(self, body: Body) -> None:
        self._blocks: dict[str, list[str]] = {}  # the lines of those that have each name
        for block in body.blocks.values():
            for name in set(lexer.VALUE.findall(block.lines)):
                self._blocks.setdefault(name, []).append(block.lines)
        self._users_in = functools.cache(_users_by_name)

    def of(self, name: str) -> list[Instruction]:
        return [e for lines in self._blocks.get(name, ()) for e in self._users_in(lines)[name]]

    def computed_from(self, names: Iterable[str], opcodes: Container[str]) -> set[str]:
        """These values, and all that follow from them by instructions with these opcodes."""
        return reached(names, lambda name: [e.result for e in self.of(name) if e.opcode in opcodes])


def _users_by_name(lines: str) -> Mapping[str, list[Instruction]]:
    found = collections.defaultdict(list)
    for each in instructions.parse(lines):
        for name in () if each.is_hint else set(each.values):
            found[name].append(each)
    return found


@functools.lru_cache(maxsize=1024)
def _parameters(after: str) -> Mapping[str, str]:
    """The type of each of a function's parameters, by its name."""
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
