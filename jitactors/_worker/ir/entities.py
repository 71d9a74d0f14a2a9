"""A function, variable, alias or IFUNC, as LLVM prints it."""

import functools
from collections.abc import Callable

from ..._protocol.patterns import pattern
from . import lexer
from .instructions import Operand
from .lexer import GROUP, NAME, USE

_LINKAGES = (
    "private|internal|available_externally|linkonce_odr|linkonce|weak_odr|weak|common|appending"
    "|extern_weak|external"
)
_PREFIX = (
    rf"(?:({_LINKAGES}) )?((?:dso_local )?(?:(?:hidden|protected) )?)(?:dll(?:import|export) )?"
)
_FUNCTION = pattern(rf"(define|declare) (?:!\S+ !\d+ )*{_PREFIX}([^@]*)@({NAME})")
_GLOBAL = pattern(rf"@({NAME}) = {_PREFIX}((?:\S+ )*?)(global|constant|alias|ifunc) ")
_COMDAT = pattern(rf",? comdat(?:\(\${NAME}\))?(?=[ ,]|$)")
_AFTER_PARAMETERS = pattern(r"(?: (?:local_)?unnamed_addr)?(?: addrspace\(\d+\))?")
_ALIGNMENT = pattern(r" align (\d+)")
_SECTION = pattern(r' section "([^"]*)"')
_END_OF_HEAD = pattern(r"(?: align \d+)?(?: !\S+ !\d+)* \{$")
_ATTACHMENT = pattern(r" !(\S+) !\d+")
_OUTSIDE = ("external", "extern_weak", "available_externally")

HIDDEN = "hidden "


class Entity:
    """A global, as escaped text. Change one that is in an Index only through that Index."""

    def __init__(
        self, kind: str, linkage: str, scope: str, middle: str, token: str, after: str
    ) -> None:
        self.kind = kind  # define, declare, global, constant, alias or ifunc
        self.linkage = linkage
        self.scope = scope  # dso_local and visibility
        self.middle = middle  # the rest of what comes before a function's name or a variable's kind
        self.token = token  # what the text calls it, even once it has another name
        self.after = after  # the rest of its first line
        self.body = ""  # a function's lines, each with its newline in front
        self.name = lexer.name_of(token).removeprefix("\1")  # as an object file has it
        self.is_special = self.name.startswith("llvm.")
        self.implied: tuple[str, ...] = ()  # the tokens of the functions that its attributes name
        self._lines = -1
        self._references: dict[str, bool] | None = None

    @classmethod
    def parse(cls, text: str) -> "Entity":
        """Read its first line. Raise ValueError if that is not as LLVM prints one."""
        if text[0] == "@" and (found := _GLOBAL.match(text)):
            token, linkage, scope, middle, kind = found.groups("")
        elif found := _FUNCTION.match(text):
            kind, linkage, scope, middle, token = found.groups("")
        else:
            raise ValueError(f"cannot read the line {text[:200]!r}")
        return cls(kind, linkage, scope, middle, token, text[found.end() :])

    @property
    def is_function(self) -> bool:
        return self.kind in ("define", "declare")

    @property
    def is_variable(self) -> bool:
        return self.kind in ("global", "constant")

    @property
    def is_aggregate(self) -> bool:
        """Whether it is a variable that holds an array, a struct or a vector."""
        return self.kind in ("global", "constant") and self.after[0] in "[{<%"

    @property
    def is_defined(self) -> bool:
        return self.kind != "declare" and self.linkage not in _OUTSIDE

    @property
    def is_local(self) -> bool:
        return self.linkage in ("private", "internal")

    @property
    def is_thread_local(self) -> bool:
        return not self.is_function and "thread_local" in self.middle  # a function's has a type

    @property
    def references(self) -> dict[str, bool]:
        """The token of each global that it uses, and whether all that it does is call it."""
        if self._references is None:
            self._references = dict.fromkeys(self.implied, True)
            if "@" in self.body or "@" in self.after:
                uses = dict.fromkeys(USE.findall(self.after) + USE.findall(self.body))
                self._references |= {token: (token, "") not in uses for token, _ in uses}
        return self._references

    @property
    def pointers(self) -> list[str]:
        """The tokens of the globals whose address it may keep or pass on."""
        if self.is_special or self.kind in ("alias", "ifunc"):
            return []
        return [token for token, is_called in self.references.items() if not is_called]

    @property
    def size(self) -> int:
        """Roughly how many instructions it had when this was first asked."""
        if self._lines < 0:
            self._lines = self.body.count("\n")
        return self._lines * 3 // 4

    def has(self, clause: str) -> bool:
        """Whether its first line has a clause, such as `section` or `personality`."""
        return f" {clause} " in self.after

    @property
    def section(self) -> str | None:
        found = _SECTION.search(self.after) if self.has("section") else None
        return lexer.decoded(found[1]) if found else None

    @property
    def alignment(self) -> int | None:
        """The alignment that it asks for."""
        if not self.has("align"):
            return None
        found = _ALIGNMENT.findall(head_parts(self.after)[2] if self.is_function else self.after)
        return int(found[0]) if found else None

    @property
    def group(self) -> int | None:
        """The number of its attribute group."""
        found = GROUP.search(self.after)
        return int(found[1]) if found else None

    # Functions

    @property
    def parameters(self) -> list[Operand]:
        return [Operand(each) for each in lexer.split(self.after[1:], ",")]

    @property
    def result_type(self) -> str:
        return [*lexer.words(self.middle)][-1]

    @property
    def convention(self) -> str:
        """Its calling convention, which is empty for C's."""
        return lexer.convention(self.middle)

    @property
    def has_data_in_front(self) -> bool:
        """Whether code may read what lies before it, through its address."""
        after = self.after
        return " prefix " in after or " !func_sanitize " in after or " !kcfi_type " in after

    def groups_used(self) -> set[int]:
        """The numbers of its own attribute group and those of its calls."""
        return set(map(int, GROUP.findall(self.after + self.body)))

    def with_group(self, number: int) -> str:
        """Its `after`, with another attribute group."""
        parameters, _, rest = head_parts(self.after)
        return f"{parameters} #{number}{rest}"

    def with_metadata(self, kind: str, node: str) -> str:
        """Its `after` with this attachment, in place of any of the kind."""
        others = _ATTACHMENT.sub(lambda found: found[0] * (found[1] != kind), self.after)
        return f"{others.removesuffix('{')}!{kind} {node} {{"

    @property
    def personality(self) -> str:
        """That clause of its first line, with a space in front, if it has one."""
        _, clause, rest = _ATTACHMENT.sub("", self.after).partition(" personality ")
        return clause + rest.removesuffix(" {")

    @property
    def debug_scope(self) -> str:
        """Its !dbg attachment, with a space in front, if it has one."""
        return "".join([e[0] for e in _ATTACHMENT.finditer(self.after) if e[1] == "dbg"])

    def with_place(self, clause: str) -> str:
        """Its `after`, with a section or a COMDAT. It must have no clause that comes later."""
        after = _COMDAT.sub("", self.after)
        if not self.is_function:
            return f"{after}, {clause}"
        end = _END_OF_HEAD.search(after)
        assert end
        return f"{after[: end.start()]} {clause}{end[0]}"

    # Variables, aliases and IFUNCs

    @property
    def initial_value(self) -> str:
        """Its initialiser, with the type in front."""
        return next(lexer.split(self.after, ","))

    @property
    def value_type(self) -> str:
        return next(lexer.words(self.after)).removesuffix(",")

    def with_section(self, name: str) -> str:
        """Its `after`, with this section in place of any other."""
        value, *clauses = lexer.split(self.after, ",")
        others = [each for each in clauses if not each.startswith("section ")]
        return ", ".join([value, f"section {lexer.quoted(name)}", *others])

    @property
    def has_offset(self) -> bool:
        """Whether it is an alias of an expression, and not of a name."""
        return self.kind == "alias" and self.target.endswith(")")

    @property
    def target(self) -> str:
        """The constant that an alias stands for."""
        operand = list(lexer.split(self.after, ","))[1]
        return Operand(operand).value if operand.startswith("ptr ") else operand

    def change(self, **changes: str) -> None:
        for field, value in changes.items():
            setattr(self, field, value)
        if "body" in changes or "after" in changes:
            self._references = None

    def copy(self, **changes: str) -> "Entity":
        twin = Entity.__new__(Entity)
        twin.__dict__ = vars(self).copy()
        twin.change(**changes)
        return twin

    def mapped(self, edit: Callable[[str], str], **changes: str) -> "Entity":
        """Return a copy whose `after` and `body` have both been through `edit`."""
        return self.copy(after=edit(self.after), body=edit(self.body), **changes)

    def text(self, keeps_comdat: bool = False) -> str:
        """Write it as IR. Once the sources are linked, a COMDAT means only a section of its own."""
        prefix = f"{self.linkage} {self.scope}" if self.linkage else self.scope
        drops_comdat = " comdat" in self.after and not keeps_comdat
        after = _COMDAT.sub("", self.after) if drops_comdat else self.after
        if not self.is_function:
            return f"@{self.token} = {prefix}{self.middle}{self.kind} {after}"
        head = f"{self.kind} {prefix}{self.middle}@{self.token}{after}"
        return f"{head}{self.body}\n}}" if self.kind == "define" else head


@functools.lru_cache(maxsize=1024)
def head_parts(after: str) -> tuple[str, str, str]:
    """A function's parameters; its attribute group, such as " #3"; and the rest."""
    found = _AFTER_PARAMETERS.match(after, len(next(lexer.split(after, " "))))
    assert found
    group = GROUP.match(after, found.end())
    return after[: found.end()], group[0] if group else "", after[(group or found).end() :]
