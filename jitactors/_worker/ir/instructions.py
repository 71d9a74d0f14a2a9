"""One instruction, as LLVM prints it. Each of its parts is read when it is asked for."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from ..._protocol.patterns import pattern
from . import lexer
from .lexer import GROUP, NAME

# A switch, an invoke and a landingpad go on over further lines. A debug record counts as one.
START = pattern(r"\n  (?=[^ \]]|  #)")
_OPCODE = pattern(rf"(?:(%{NAME}) = | *)(?:\w*tail )?([#\w]+)")
_TYPE = pattern(
    r"[%<\[{]|target\(|(?:void|ptr|i\d+|half|bfloat|float|double|(?:x86_|ppc_)?fp\d+|x86_amx"
    r"|token|label|metadata)\b"
)
_CALLEE = pattern(rf"([@%]{NAME})\(")
ORDERING = r"(?:syncscope|unordered|monotonic|acquire|release|acq_rel|seq_cst)\b"
_ORDERINGS = pattern(rf" {ORDERING}.*")
INDIRECT_CALLEE = pattern(rf"%{NAME}\(")
_SCOPES = pattern(r", !(?:noalias|alias\.scope) !\d+")
_CALL = pattern(r" (?:call(?:br)?|invoke) ")
_LABEL = pattern(rf"label (%{NAME})")
_END = pattern(r"\n(?:\n|  (?=[^ \]]|  #))")

CALLS = "call", "invoke", "callbr"
CASTS = (
    *("trunc", "zext", "sext", "fptrunc", "fpext", "fptoui", "fptosi", "uitofp", "sitofp"),
    *("ptrtoint", "ptrtoaddr", "inttoptr", "bitcast", "addrspacecast"),
)
# Any other constant is one word.
_STARTS_AN_EXPRESSION = {
    *CASTS,
    *("getelementptr", "add", "sub", "mul", "xor", "splat", "ptrauth", "no_cfi"),
    *("dso_local_equivalent", "extractelement", "insertelement", "shufflevector"),
}


class Operand(str):
    """A type, any attributes, and a value. A parameter of a declaration has no value."""

    __slots__ = ()

    @property
    def type(self) -> str:
        return next(lexer.words(self))

    @property
    def value(self) -> str:
        """A name, with its sigil, or a constant."""
        words = list(lexer.words(self))
        starts = (number for number, each in enumerate(words) if each in _STARTS_AN_EXPRESSION)
        return " ".join(words[next(starts, -1) :])

    @property
    def attributes(self) -> str:
        return self[len(self.type) : len(self) - len(self.value)].strip()


class Instruction:
    """One instruction, whose text has no indentation in front."""

    __slots__ = ("_start", "opcode", "result", "text")

    def __init__(self, text: str) -> None:
        found = _OPCODE.match(text)
        assert found, text
        self.text = text
        self.result: str = found[1] or ""  # its name, with the sigil
        self.opcode: str = found[2]
        self._start = found.end()

    @property
    def is_hint(self) -> bool:
        """Whether it is a debug record or a lifetime marker, which the program can do without."""
        return self.opcode[0] == "#" or "@llvm.lifetime." in self.text

    @property
    def operation(self) -> str:
        """Its text without the name of its result."""
        return self.text[len(self.result) + 3 :] if self.result else self.text

    @property
    def values(self) -> list[str]:
        """Every local and global name that it uses. Labels and named types are among them."""
        return lexer.VALUE.findall(self.text, self._start)

    @property
    def successors(self) -> list[str]:
        return _LABEL.findall(self.text)

    @property
    def condition(self) -> Operand:
        """The condition of a conditional branch."""
        return Operand(self.text[3 : self.text.index(", label %")])

    def _flags_and_rest(self) -> tuple[list[str], str]:
        flags, position = [], self._start + 1
        for word in lexer.words(self.text[position:]):
            if _TYPE.match(word):
                break
            flags.append(word)
            position += len(word) + 1
        return flags, self.text[position:].replace("\n", " ")

    @property
    def flags(self) -> list[str]:
        """The words between its opcode and its first type, such as `volatile`."""
        return self._flags_and_rest()[0]

    @property
    def operands(self) -> list[Operand]:
        """What lies between its commas, less the flags, orderings, alignment and metadata."""
        listed = lexer.split(_ORDERINGS.sub("", self._flags_and_rest()[1]), ",")
        return [Operand(each) for each in listed if not each.startswith(("align ", "!"))]

    @property
    def alignment(self) -> int:
        return int(self.text.rpartition(", align ")[2].partition(",")[0])

    def type(self, named: Mapping[str, str]) -> str:
        """The type of its result. `named` has the module's named types."""
        if rule := _RESULT_TYPES.get(self.opcode):
            return rule(self.operands, named)
        if self.opcode in CASTS:
            return [*lexer.words(self.operands[0])][-1]
        return next(lexer.words(self._flags_and_rest()[1])).removesuffix(",")

    def with_metadata(self, kind: str, node: str) -> str:
        """Its text with this attachment, in place of any of the kind."""
        head, found, rest = self.text.rpartition(f", !{kind} ")
        text = head + rest[len(next(lexer.split(rest, ","))) :] if found else self.text
        return f"{text}, !{kind} {node}"

    @property
    def debug_location(self) -> str:
        """Its !dbg attachment with the comma, or an empty string."""
        _, found, rest = self.text.rpartition(", !dbg ")
        return found and found + rest.partition(",")[0]

    # Phis

    @property
    def incoming(self) -> list[tuple[str, str]]:
        """Each value, with the block that it comes from."""
        pairs = [[*lexer.words(each)][-1] for each in self.operands]
        return [(value, block) for value, block in (lexer.split(e[1:], ",") for e in pairs)]

    def with_incoming(self, incoming: list[tuple[str, str]]) -> str:
        pairs = ", ".join(f"[ {value}, {block} ]" for value, block in incoming)
        head = " ".join([self.opcode, *self.flags, self.operands[0].type])
        return f"{self.result} = {head} {pairs}{self.debug_location}"

    # Calls

    @property
    def callee(self) -> str:
        """The name that it calls, with the sigil. Empty for assembly or a constant address."""
        found = _CALLEE.search(self.text)
        return found[1] if found else ""

    @property
    def is_musttail(self) -> bool:
        return self.operation.startswith("musttail ")

    @property
    def assembly(self) -> str | None:
        """The text of a call to inline assembly, as a string's body."""
        if self.opcode not in CALLS or self.callee or " asm " not in self.text:
            return None
        return self.text.partition(" asm ")[2].split('"')[1]

    @property
    def arguments(self) -> list[Operand]:
        """The arguments of a call that has a callee."""
        return [Operand(each) for each in lexer.split(self._around_callee()[1], ",")]

    @property
    def has_bundles(self) -> bool:
        return ' [ "' in self.text

    def with_call(self, callee: str, arguments: Sequence[str] = (), group: str = "") -> str:
        """Its text with this callee, and with other arguments or attributes if they are given."""
        before, after = self._around_callee()
        old = ", ".join(self.arguments)
        rest = after[len(old) + 1 :]
        if group:
            rest = f" {group}{GROUP.sub('', rest)}"
        return f"{before}{callee}({', '.join(arguments) or old}){rest}"

    @property
    def group(self) -> int | None:
        """The number of a call's attribute group."""
        found = GROUP.search(self.text)
        return int(found[1]) if found else None

    def _around_callee(self) -> tuple[str, str]:
        found = _CALLEE.search(self.text)
        assert found
        return self.text[: found.start()], self.text[found.end() :]


def _shaped_like(vector: str, element: str) -> str:
    return f"{vector.rpartition(' x ')[0]} x {element}>" if vector[0] == "<" else element


def element_type(vector: str) -> str:
    return vector.rpartition(" x ")[2][:-1]


def _field(operands: list[Operand], named: Mapping[str, str]) -> str:
    kind = operands[0].type
    for number in map(int, operands[1:]):
        kind = named.get(kind, kind)
        if kind[0] == "[":
            kind = kind[1:-1].partition(" x ")[2]
        else:
            kind = next(itertools.islice(lexer.split(kind.lstrip("<")[1:], ","), number, None))
    return kind


def _address(operands: list[Operand], named: Mapping[str, str]) -> str:
    """The type of a getelementptr, which is a vector if any operand is."""
    base, *indexes = [each.type for each in operands[1:]]
    vectors = [each for each in indexes if each[0] == "<"]
    return _shaped_like(vectors[0], base) if vectors and base[0] != "<" else base


def _allocated(operands: list[Operand], named: Mapping[str, str]) -> str:
    return f"ptr {operands[-1]}" if operands[-1].startswith("addrspace(") else "ptr"


# Any other instruction's result has the first type that it names.
_RESULT_TYPES: dict[str, Callable[[list[Operand], Mapping[str, str]], str]] = {
    "alloca": _allocated,
    "getelementptr": _address,
    "extractvalue": _field,
    "icmp": lambda operands, _: _shaped_like(operands[0].type, "i1"),
    "fcmp": lambda operands, _: _shaped_like(operands[0].type, "i1"),
    "extractelement": lambda operands, _: element_type(operands[0].type),
    "shufflevector": lambda e, _: _shaped_like(e[2].type, element_type(e[0].type)),
    "cmpxchg": lambda operands, _: f"{{ {operands[1].type}, i1 }}",
    **dict.fromkeys(("select", "atomicrmw", "va_arg"), lambda operands, _: operands[1].type),
    **dict.fromkeys(("catchswitch", "catchpad", "cleanuppad"), lambda *_: "token"),
}


def parse(lines: str) -> list[Instruction]:
    """Read all the instructions of a block, or of a body, whose labels this ignores."""
    return [Instruction(each.partition("\n\n")[0]) for each in START.split(lines)[1:]]


Needle = str | re.Pattern[str]


def _find(lines: str, needle: Needle, start: int) -> int:
    if isinstance(needle, str):
        return lines.find(needle, start)
    return found.start() if (found := needle.search(lines, start)) else -1


def spans(lines: str, needle: Needle) -> Iterator[tuple[int, int]]:
    """Where each instruction that has `needle` starts and ends."""
    end = 0
    while (position := _find(lines, needle, end)) >= 0:
        start = lines.rfind("\n", 0, position + 1)
        while start > 0 and lines[start + 1] == " " and not START.match(lines, start):
            start = lines.rfind("\n", 0, start)
        following = _END.search(lines, position + 1)
        end = following.start() if following else len(lines)
        if START.match(lines, start):  # or else the needle is in a label
            yield start + 3, end


def having(lines: str, needle: Needle) -> Iterator[Instruction]:
    """Read the instructions that have `needle`. The rest cost only a search."""
    return (Instruction(lines[start:end]) for start, end in spans(lines, needle))


def calls(lines: str) -> Iterator[Instruction]:
    return (each for each in having(lines, _CALL) if each.opcode in CALLS)


def rewritten(lines: str, needle: Needle, rewrite: Callable[[Instruction], str]) -> str:
    """Put new text for each instruction that has `needle`. An empty text removes it."""
    pieces, position = list[str](), 0
    for start, end in spans(lines, needle):
        text = rewrite(Instruction(lines[start:end]))
        pieces += lines[position : start if text else start - 3], text
        position = end
    return "".join(pieces) + lines[position:]


def indirect_calls(lines: str) -> int:
    return len(INDIRECT_CALLEE.findall(lines)) if "(" in lines else 0


def without_scopes(lines: str) -> str:
    """Drop the scopes of aliasing, which hold within one copy of some code but not between two."""
    return _SCOPES.sub("", lines)


def joined(*instructions: str) -> str:
    """Write instructions as the lines of a block."""
    return "\n  ".join(("", *instructions))
