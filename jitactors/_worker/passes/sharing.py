"""Make a program's globals reachable by name, so that its builds and its stubs can share them.

A `weak` variable is neither folded, shrunk nor initialised at compile time, and code reaches it by
a relocation against its own name. `weak_odr` does the same for constants, and still lets LLVM
fold them. `hidden` keeps the access direct.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from ..._link import symbols
from ..._protocol.patterns import pattern
from ..ir import lexer, types
from ..ir.index import Entity, Index
from ..ir.lexer import NAME

HIDDEN = "hidden "

_PRIVATE_PREFIX = pattern(r"jitactors\.(?:[fv]\d+\.|library\d+\.[.&])")
_VALUE = pattern(f"[@%]{NAME}")
_ADDRESS_ARITHMETIC = pattern(rf"  (%{NAME}) = getelementptr ")
_PLAIN_LOAD = pattern(rf"  %{NAME} = load (?!volatile|atomic)")
_RESERVED = (".", "__", "_GLOBAL_OFFSET_TABLE_")
_NO_VALUE = ("zeroinitializer", "undef", "poison")
_INLINE_ASSEMBLY = pattern(r' asm (?:\w+ )*"([^"]*)"')
_ASSEMBLY_DATA = pattern(r"\.(?:data|bss|l?comm|(?:push)?section)\b")
_ASSEMBLY_WORD = pattern(r"[\w.$]+")


class Assembly(NamedTuple):
    """What a module's assembly, which LLVM cannot see into, may depend on."""

    exists: bool = False
    words: frozenset[str] = frozenset()
    defines_data: bool = False  # then a second build would not share all of the first's state

    @classmethod
    def of(cls, index: Index) -> "Assembly":
        strings = [line.split('"')[1] for line in index.assembly]
        for function in index.functions():
            if " asm " in function.body:
                strings += _INLINE_ASSEMBLY.findall(function.body)
        if not strings:
            return cls()
        text = lexer.decoded("\\0A".join(strings))
        words = {each.lstrip("$").removeprefix(".L") for each in _ASSEMBLY_WORD.findall(text)}
        return cls(True, frozenset(words), bool(_ASSEMBLY_DATA.search(text)))


def private_name(name: str, linkage: str, is_function: bool, number: int) -> str | None:
    """A new name for a local symbol that could otherwise meet a real one, or a section's.

    `number` is its place among the functions, or among the rest. An internal function keeps its
    name where it can, for profilers.
    """
    if (
        not name
        or linkage == "private"
        or (linkage == "internal" and _may_clash(name, is_function))
    ):
        return f"jitactors.{'f' if is_function else 'v'}{number}.{name.removeprefix(chr(1))}"
    return None


def _may_clash(name: str, is_function: bool) -> bool:
    is_reserved = name.startswith(_RESERVED) or name[:1] == "\1"
    return not is_function or is_reserved or symbols.is_in_c_library(name)


def original_name(name: str) -> str:
    """For people to read."""
    return _PRIVATE_PREFIX.sub("", name) or name if "jitactors." in name else name


def name_privates(index: Index, assembly: Assembly) -> None:
    numbers = [0, 0]
    for entity in index.entities.values():
        is_function = entity.is_function
        old = "" if entity.token.isdecimal() else lexer.name_of(entity.token)
        new = private_name(old, entity.linkage, is_function, numbers[is_function])
        numbers[is_function] += 1
        if new and not (entity.linkage == "internal" and entity.name in assembly.words):
            index.rename(entity, new)


def is_preemptible(linkage: str, is_hidden: bool) -> bool:
    """Whether an import or a library may supply a variable instead."""
    return linkage.startswith(("weak", "linkonce")) and not is_hidden


def addresses_taken(index: Index, tables: Collection[str]) -> set[str]:
    taken: set[str] = set()
    for entity in index.entities.values():
        is_user = not (
            entity.is_special or entity.kind in ("alias", "ifunc") or entity.token in tables
        )
        if is_user and entity.references:
            taken.update([token for token, is_called in entity.references.items() if not is_called])
    return taken


def share_variable(index: Index, entity: Entity, is_interposable: bool) -> bool:
    """Return whether it is preemptible. Then it may be far away, and may have another value."""
    linkage = "weak" if is_interposable and entity.linkage == "common" else entity.linkage
    preemptible = is_preemptible(linkage, entity.scope.endswith((HIDDEN, "protected ")))
    may_differ = entity.kind == "global" or (preemptible and not entity.linkage.endswith("_odr"))
    index.relink(entity, "weak" if may_differ else "weak_odr", "" if preemptible else HIDDEN)
    return preemptible


def fold_constants(index: Index, tables: Collection[str]) -> None:
    """Sharing a variable forbids folding it, so make constants of those that are never written."""
    candidates = {
        each.token
        for each in index.entities.values()
        if each.kind == "global"
        and each.is_local
        and each.token not in tables
        and "externally_initialized" not in each.middle
        and ", section " not in each.after
        and not _would_be_written_out(each)
    }
    for entity in index.entities.values():
        if candidates and not candidates.isdisjoint(entity.references):
            candidates.difference_update(_escaping([entity.after, *entity.body.split("\n")]))
    for token in candidates:
        index.entities[token].kind, index.is_edited = "constant", True


def _would_be_written_out(variable: Entity) -> bool:
    """An aggregate of zeros takes no room in an image, until it is a constant."""
    return variable.after[0] in "[{<%" and types.initial_value(variable).endswith(_NO_VALUE)


def _escaping(lines: list[str]) -> Iterator[str]:
    """The globals that these lines use for anything but to compute an address and load."""
    sources: dict[str, list[str]] = {}
    escaped: list[str] = []
    for line in lines:
        if _PLAIN_LOAD.match(line):
            continue
        values = _VALUE.findall(line)
        if (found := _ADDRESS_ARITHMETIC.match(line)) and "ptrtoint" not in line:
            sources[found[1]] = values[1:]
        else:
            escaped += values
    while escaped:
        value = escaped.pop()
        escaped += sources.pop(value, ())
        if value[0] == "@":
            yield value[1:]
