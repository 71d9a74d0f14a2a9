"""The top level of a module, read from the text that LLVM prints for it.

llvmlite hides aliases, calling conventions and return attributes, and cannot remove an attribute.
The printed form shows them all, in one spelling, with each entity starting a line.
"""

import re

from ..._protocol.patterns import pattern
from . import lexer
from .lexer import NAME

_LINKAGES = (
    "private|internal|available_externally|linkonce_odr|linkonce|weak_odr|weak|common|appending"
    "|extern_weak|external"
)
_PREFIX = (
    rf"(?:({_LINKAGES}) )?((?:dso_local )?(?:(?:hidden|protected) )?)(?:dll(?:import|export) )?"
)
_FUNCTION = pattern(rf"(define|declare) (?:!\S+ !\d+ )*{_PREFIX}([^@]*)@({NAME})")
_GLOBAL = pattern(rf"@({NAME}) = {_PREFIX}((?:\S+ )*?)(global|constant|alias|ifunc) ", re.ASCII)
_REFERENCE = pattern(rf"@({NAME})(\(?)")
_COMDAT = pattern(rf",? comdat(?:\(\${NAME}\))?(?=[ ,]|$)")
_GROUP = pattern(r" #(\d+)")
_OUTSIDE = ("external", "extern_weak", "available_externally")


class Entity:
    """A function, variable, alias or IFUNC."""

    __slots__ = (
        *("_lines", "_references", "after", "body", "is_special", "kind", "linkage"),
        *("middle", "name", "scope", "token"),
    )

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
        self._lines = -1
        self._references: dict[str, bool] | None = None

    @property
    def is_function(self) -> bool:
        return self.kind in ("define", "declare")

    @property
    def is_variable(self) -> bool:
        return self.kind in ("global", "constant")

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
        if self._references is None and "@" not in self.body and "@" not in self.after:
            self._references = {}
        elif self._references is None:
            found = dict.fromkeys(_REFERENCE.findall(self.after) + _REFERENCE.findall(self.body))
            self._references = {token: (token, "") not in found for token, _ in found}
        return self._references

    @property
    def lines(self) -> int:
        """Of its body, as it was first asked about."""
        if self._lines < 0:
            self._lines = self.body.count("\n")
        return self._lines

    def set_text(self, after: str, body: str) -> None:
        self.after, self.body, self._references = after, body, None

    def copy(self, **changes: str) -> "Entity":
        twin = Entity(self.kind, self.linkage, self.scope, self.middle, self.token, self.after)
        twin.body, twin.name, twin.is_special = self.body, self.name, self.is_special
        if changes.keys().isdisjoint(("after", "body")):
            twin._references = self._references
        for field, value in changes.items():
            setattr(twin, field, value)
        return twin

    def text(self, keeps_comdat: bool = False) -> str:
        """A COMDAT means nothing once the sources are linked, except a section of its own."""
        prefix = f"{self.linkage} {self.scope}" if self.linkage else self.scope
        drops_comdat = " comdat" in self.after and not keeps_comdat
        after = _COMDAT.sub("", self.after) if drops_comdat else self.after
        if not self.is_function:
            return f"@{self.token} = {prefix}{self.middle}{self.kind} {after}"
        head = f"{self.kind} {prefix}{self.middle}@{self.token}{after}"
        return f"{head}{self.body}\n}}" if self.kind == "define" else head


class Index:
    """Whoever changes an entity in a way that llvmlite's setters cannot must set `is_edited`."""

    def __init__(self, printed: str) -> None:
        self.entities: dict[str, Entity] = {}  # by token, in LLVM's order
        self.types: dict[str, str] = {}
        self.assembly: list[str] = []
        self.attributes: list[str] = []
        self.metadata = ""
        self._comdats: list[str] = []
        self.renames: dict[str, str] = {}  # from token to token
        self.relinked: set[str] = set()  # the tokens with a new name, linkage or visibility
        self.is_edited = False
        self._read(lexer.escaped(printed.partition("\n\n")[2]))  # less the file's name and target

    def _read(self, text: str) -> None:
        position = 0
        while (end := text.find("\n", position)) >= 0:
            line = text[position:end]
            if line.startswith(("define ", "declare ")):
                found = _matched(_FUNCTION, line)
                entity = self.add(Entity(*found.groups(""), line[found.end() :]))  # type: ignore[call-arg]
                if entity.kind == "define":
                    start, end = end, text.index("\n}\n", end)
                    entity.body = text[start:end]
            elif line.startswith("!"):
                self.metadata = text[position:]
                return
            elif line:
                self._read_line(line)
            position = end + 1

    def _read_line(self, line: str) -> None:
        if line[0] == "@":
            found = _matched(_GLOBAL, line)
            token, linkage, scope, middle, kind = found.groups("")
            self.add(Entity(kind, linkage, scope, middle, token, line[found.end() :]))
        elif line[0] == "%":
            name, _, definition = line.partition(" = type ")
            self.types[name] = definition
        elif line.startswith("attributes "):
            self.attributes.append(line)
        elif line.startswith("module asm "):
            self.assembly.append(line)
        elif line[0] == "$":
            self._comdats.append(line)
        elif line[0] not in ";}":
            raise ValueError(f"cannot read the line {line[:200]!r}")

    def add(self, entity: Entity) -> Entity:
        self.entities[entity.token] = entity
        return entity

    def functions(self) -> list[Entity]:
        """Those that have a body."""
        return [each for each in self.entities.values() if each.kind == "define"]

    def attributes_of(self, function: Entity) -> str:
        """The line of its attribute group, or an empty string."""
        found = _GROUP.search(function.after) if self.attributes else None
        return self.attributes[int(found[1])] if found else ""  # LLVM prints them in order

    def in_attributes(self, text: str) -> bool:
        return any(text in each for each in self.attributes)

    def aliasee(self, alias: Entity) -> Entity:
        """What an alias finally names, or points into."""
        while alias.kind == "alias" and alias.references:
            alias = self.entities[next(iter(alias.references))]
        return alias

    def rename(self, entity: Entity, name: str) -> None:
        entity.name, entity.is_special = name, False
        self.renames[entity.token] = lexer.token_for(name)
        self.relinked.add(entity.token)

    def relink(self, entity: Entity, linkage: str, scope: str) -> None:
        if entity.scope and not scope:
            self.is_edited = True  # no setter takes dso_local away
        entity.linkage, entity.scope = linkage, scope
        self.relinked.add(entity.token)

    def text(self, keeps_comdats: bool = False) -> str:
        """The module as it is now. It has no triple or layout."""
        lines = [*self.assembly, *[f"{name} = type {each}" for name, each in self.types.items()]]
        # Variables go first: a block's number cannot be used once its function has been read.
        ordered = sorted(self.entities.values(), key=lambda each: each.is_function)
        lines += [each.text(keeps_comdats) for each in ordered]
        lines += [*self._comdats * keeps_comdats, *self.attributes, self.metadata]
        return lexer.renamed("\n".join(lines), self.renames)


def _matched(regex: re.Pattern[str], line: str) -> re.Match[str]:
    if (found := regex.match(line)) is None:
        raise ValueError(f"cannot read the line {line[:200]!r}")
    return found
