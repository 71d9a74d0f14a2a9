"""The top level of a module, read from the text that LLVM prints for it.

The printed form has one spelling for everything, and starts a line with each entity.
"""

import functools
from collections.abc import Callable, Container, Iterable, Iterator, Mapping

from ..._protocol.data_layout import DataLayout
from . import instructions, lexer
from .attributes import NONE, Attributes
from .entities import Entity
from .instructions import Instruction

OUR_PREFIX = "jitactors."


class Index:
    """A module's entities. It makes every change, and so knows if llvmlite's setters could."""

    def __init__(self, printed: str) -> None:
        self.entities: dict[str, Entity] = {}  # by token, in LLVM's order
        self.types: dict[str, str] = {}
        self.assembly: list[str] = []
        self.groups: dict[int, Attributes] = {}
        self.metadata = ""
        self._comdats: list[str] = []
        self._numbers: dict[tuple[int | None, str], int] = {}  # of the groups that were added
        self.renames: dict[str, str] = {}  # from token to token
        self.relinked: set[str] = set()  # the tokens with a new name, linkage or visibility
        self.edits = 0  # the changes that need the text to be parsed again
        self._read(lexer.escaped(printed.partition("\n\n")[2]))  # less the file's name and target
        if self.groups:
            self._note_implied_functions()

    def _read(self, text: str) -> None:
        position = 0
        while (end := text.find("\n", position)) >= 0:
            line = text[position:end]
            if line.startswith(("define ", "declare ", "@")):
                entity = Entity.parse(line)
                self.entities[entity.token] = entity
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
        if line[0] == "%":
            name, _, definition = line.partition(" = type ")
            self.types[name] = definition
        elif line.startswith("attributes #"):
            number, _, listed = line.removeprefix("attributes #").partition(" = {")
            self.groups[int(number)] = Attributes.parse(listed)
        elif line.startswith("module asm "):
            self.assembly.append(line)
        elif line[0] == "$":
            self._comdats.append(line)
        elif line[0] not in ";}":
            raise ValueError(f"cannot read the line {line[:200]!r}")

    def _note_implied_functions(self) -> None:
        named = {n: names for n, e in self.groups.items() if (names := [*e.function_names()])}
        if not named:
            return
        tokens = {each.name: each.token for each in self.entities.values()}
        for function in self.functions():
            names = [name for n in sorted(function.groups_used()) for name in named.get(n, ())]
            function.implied = tuple({tokens[each]: None for each in names if each in tokens})

    # Reading

    def __iter__(self) -> Iterator[Entity]:
        return iter(self.entities.values())

    @functools.cached_property
    def layout(self) -> DataLayout:
        return DataLayout(self.types)

    def functions(self) -> list[Entity]:
        """The functions that have a body."""
        return [each for each in self.entities.values() if each.kind == "define"]

    def callees(self, entity: Entity) -> list[Entity]:
        """The functions with a body that it calls, or takes the address of."""
        used = map(self.entities.__getitem__, entity.references)
        return [each for each in used if each.kind == "define"]

    def users(self, tokens: Container[str]) -> list[Entity]:
        """The functions with a body that use any of these globals."""
        return [each for each in self.functions() if any(map(tokens.__contains__, each.references))]

    def sections(self) -> dict[str, Entity]:
        """The first entity in each section that the IR names."""
        return {name: each for each in reversed(self.entities.values()) if (name := each.section)}

    def attributes(self, owner: Entity | Instruction) -> Attributes:
        """The attribute group of a function, or of a call."""
        number = owner.group if self.groups else None
        return NONE if number is None else self.groups[number]

    def has_attribute(self, key: str) -> bool:
        """Whether any function or call has it."""
        return bool(self.groups) and any(key in each for each in self.groups.values())

    def has_stack_protectors(self) -> bool:
        return any(map(self.has_attribute, ("ssp", "sspstrong", "sspreq")))

    def aliasee(self, alias: Entity) -> Entity:
        """What an alias finally names, or points into."""
        while alias.kind == "alias" and alias.references:
            alias = self.entities[next(iter(alias.references))]
        return alias

    def points_inside(self, alias: Entity) -> bool:
        """Whether it is an alias with an offset, perhaps through other aliases."""
        while alias.kind == "alias" and not alias.has_offset:
            alias = self.entities[next(iter(alias.references))]
        return alias.kind == "alias"

    def referrers(self) -> dict[str, list[str]]:
        """The tokens of those that use each entity, by its token."""
        found: dict[str, list[str]] = {}
        for entity in self.entities.values():
            for token in entity.references:
                found.setdefault(token, []).append(entity.token)
        return found

    @functools.cached_property
    def names_like_ours(self) -> set[str]:
        """The source's names that start as ours do, and those that `fresh_name` has given."""
        return {e.name for e in self.entities.values() if e.name.startswith(OUR_PREFIX)}

    def fresh_name(self, stem: str) -> str:
        """Return a name that no other global has, whatever the source calls its own."""
        name = OUR_PREFIX + stem
        while name in self.names_like_ours:
            name += "_"
        self.names_like_ours.add(name)
        return name

    def fresh_prefix(self, letter: str) -> str:
        """Return our prefix, the letter and any zeros, such that it and a number start no name."""
        prefix = OUR_PREFIX + letter
        while any(
            e.startswith(prefix) and e[len(prefix) :][:1].isdecimal() for e in self.names_like_ours
        ):
            prefix += "0"
        return prefix

    # Changes that setters can make

    def rename(self, entity: Entity, name: str) -> None:
        entity.name, entity.is_special = name, False
        self.renames[entity.token] = lexer.token_for(name)
        self.relinked.add(entity.token)

    def relink(self, entity: Entity, linkage: str, scope: str) -> None:
        self.edits += bool(entity.scope and not scope)  # no setter takes dso_local away
        entity.linkage, entity.scope = linkage, scope
        self.relinked.add(entity.token)

    # Edits

    def edit(self, entity: Entity, **changes: str) -> None:
        entity.change(**changes)
        self.edits += 1

    def adopt(self, copies: Mapping[Entity, Entity]) -> None:
        """Give each entity the text of its edited copy."""
        for entity, copy in copies.items():
            if copy is not entity:
                self.edit(entity, after=copy.after, body=copy.body)

    def rewrite(
        self,
        needle: str,
        rewrite: Callable[[Instruction], str],
        only: Iterable[Entity] | None = None,
    ) -> None:
        """Replace each instruction that has `needle`, in every function or in `only` some."""
        for function in self.functions() if only is None else only:
            if needle in function.body:
                body = instructions.rewritten(function.body, needle, rewrite)
                if body != function.body:
                    self.edit(function, body=body)

    def add(self, text: str, attributes: str = "") -> Entity:
        """Add an entity, written as LLVM would print it."""
        head, newline, body = text.removesuffix("\n}").partition("\n")
        entity = Entity.parse(head)
        self.entities[entity.token] = entity
        self.edit(entity, body=newline + body)
        if attributes:
            self.add_attributes(entity, attributes)
        return entity

    def declare(self, prototype: str, attributes: str = "") -> Entity:
        """Return the function with the name in `prototype`, and add it if there is none."""
        text = f"declare {prototype}"
        return self.entities.get(Entity.parse(text).token) or self.add(text, attributes)

    def remove(self, entity: Entity) -> None:
        del self.entities[entity.token]
        self.edits += 1

    def set_metadata(self, text: str) -> None:
        self.metadata = text
        self.edits += 1

    def set_group(self, number: int, attributes: Attributes) -> None:
        self.edits += attributes != self.groups[number]
        self.groups[number] = attributes
        self._numbers.clear()

    def add_group(self, attributes: Attributes) -> int:
        self.groups[number := next(reversed(self.groups), -1) + 1] = attributes
        return number

    def with_attributes(self, function: Entity, text: str) -> str:
        """A function's `after` with these attributes too, in place of any with the same key."""
        if (key := (function.group, text)) not in self._numbers:
            self._numbers[key] = self.add_group(self.attributes(function).plus(text))
        return function.with_group(self._numbers[key])

    def add_attributes(self, function: Entity, text: str) -> None:
        function.after = self.with_attributes(function, text)  # it has the same references
        self.edits += 1

    # Writing

    def group_lines(self) -> dict[str, str]:
        """The line that defines each attribute group, by the name that refers to it."""
        return {f"#{n}": f"attributes #{n} = {{ {each} }}" for n, each in self.groups.items()}

    def text(self, keeps_comdats: bool = False) -> str:
        """The module as it is now. It has no triple or layout."""
        lines = [*self.assembly, *[f"{name} = type {each}" for name, each in self.types.items()]]
        # Variables go first: a block's number cannot be used once its function has been read.
        ordered = sorted(self.entities.values(), key=lambda each: each.is_function)
        lines += [each.text(keeps_comdats) for each in ordered]
        lines += [*self._comdats * keeps_comdats, *self.group_lines().values(), self.metadata]
        return lexer.renamed("\n".join(lines), self.renames)
