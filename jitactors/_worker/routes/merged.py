"""Compile several small modules as one, then cut the result apart.

LLVM's cost for each module is several times its cost for a small function. Every member has been
verified alone. Its symbols get a prefix and sections of their own, so no other can see them, and it
comes out as an ordinary image. Members share only what LLVM must recognise: types, module flags
and the declarations of library functions.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from ..._errors import JitError
from ..._link import call_frames, elf, layout, symbols
from ..._link.graph import Content, LinkGraph, Symbol
from ..._platform.host import HOST
from ..._protocol.orders import Compiled, CompileUnit
from ..._protocol.patterns import pattern
from .. import build
from ..ir import lexer
from ..ir.index import Entity, Index
from ..llvm.binding import Context, Module
from ..passes import sharing
from ..prepare import Prepared, Read

_NUMBERED = pattern(r"([#!])(\d+)")  # an attribute group or a metadata node
_NUMBERS_PER_MEMBER = 100_000
_PREFIX, _OWNER = pattern(r"^m\d+\."), pattern(r"\.m(\d+)\.")
_END_OF_HEAD = pattern(r"(?: align \d+)?(?: !\S+ !\d+)* \{$")
_FLAGS = "!llvm.module.flags "
_NAMED_METADATA = pattern(r"^![^\d].*", re.MULTILINE)
_ATTRIBUTE_VALUE = pattern(r'="([^"]*)"')
_BETWEEN_NAMES = pattern(r"[(),]")
_HARMLESS_ATTRIBUTES = pattern(r'(?: nounwind| "[^"]*"(?:="[^"]*")?)*')
# These would need what only a whole module has.
_UNFIT = pattern(r" (?:section|partition|gc|prefix|prologue|personality) |blockaddress\(")
# Very wide integers, vectors and arrays are slow to compile, and would hold the others up.
_WIDE_INTEGER, _LONG_VECTOR, _LONG_ARRAY = map(pattern, (r"i\d{4}", r"<\d{3,} x ", r"\[\d{5,} x "))


class Member(NamedTuple):
    """A module that can be merged with those that have its key, and agree on what they share."""

    prepared: Prepared
    key: tuple[object, ...]
    builtins: dict[str, str]  # the declaration of each function that keeps its name, by token

    @property
    def shared(self) -> dict[str, str]:
        return self.builtins | self.prepared.index.types


def admit(context: Context, unit: CompileUnit, read: Read | None = None) -> Member | None:
    """Check a source alone. Return None if it must be built alone too."""
    prepared = Prepared(context, unit, read=read)
    prepared.close()
    index = prepared.index
    if (
        prepared.support.is_needed
        or prepared.assembly.exists
        or not all(map(_is_fit, index.entities.values()))
        or (index.attributes and _is_named_in_attributes(index))
        or (flags := _module_flags(index)) is None
    ):
        return None
    if not unit.opt:  # only passes know of builtins
        return Member(prepared, (unit.opt, flags), {})
    builtins, unusual = {}, []
    for entity in index.entities.values():
        if _may_be_builtin(entity):
            attributes = index.attributes_of(entity).partition("{")[2].removesuffix(" }")
            builtins[entity.token] = text = _NUMBERED.sub("", entity.text()) + attributes
            # LLVM may add a call to it in any member, and would believe what this one says of it.
            if entity.linkage or not _HARMLESS_ATTRIBUTES.fullmatch(attributes):
                unusual.append(text)
    return Member(prepared, (unit.opt, flags, *sorted(unusual)), builtins)


def _is_fit(entity: Entity) -> bool:
    if entity.is_special or entity.kind == "ifunc":
        return entity.kind == "declare"
    text = entity.middle + entity.after + entity.body
    if " x " in text and (_LONG_VECTOR.search(text) or _LONG_ARRAY.search(text)):
        return False
    return not (
        _UNFIT.search(entity.after)
        or "blockaddress(" in entity.body
        or _WIDE_INTEGER.search(text)
        or (entity.is_variable and " #" in entity.after)
        or entity.name.startswith(("__start_", "__stop_", "llvm_gc"))
    )


def _is_named_in_attributes(index: Index) -> bool:
    """As by "trap-func-name". Renaming would miss that."""
    values = list(map(lexer.decoded, _ATTRIBUTE_VALUE.findall("".join(index.attributes))))
    names = {*values, *_BETWEEN_NAMES.split(",".join(values))}
    return any(each.name in names for each in index.entities.values())


def _module_flags(index: Index) -> tuple[str, ...] | None:
    """None if it has other metadata that belongs to a whole module."""
    if not index.metadata:
        return ()
    lines = dict(each.partition("= ")[::2] for each in index.metadata.split("\n") if each)
    if any(name.startswith("!llvm.") and name not in (_FLAGS, "!llvm.ident ") for name in lines):
        return None
    flags = tuple([lines[f"!{n} "] for _, n in _NUMBERED.findall(lines.get(_FLAGS, ""))])
    return None if any("@" in each or _NUMBERED.search(each) for each in flags) else flags


def _may_be_builtin(entity: Entity) -> bool:
    is_plain = entity.kind == "declare" and not (entity.is_special or " nobuiltin" in entity.after)
    return is_plain and symbols.may_be_builtin(entity.name)


def groups(members: Mapping[int, Member]) -> list[dict[int, Member]]:
    found: list[tuple[tuple[object, ...], dict[str, str], dict[int, Member]]] = []
    for number, member in members.items():
        own = member.shared
        for key, shared, group in found:
            if key == member.key and all(shared.get(name, e) == e for name, e in own.items()):
                shared.update(own)
                group[number] = member
                break
        else:
            found.append((member.key, own, {number: member}))
    return [group for _, _, group in found]


def build_together(context: Context, members: list[Member]) -> list[Compiled | None]:
    """None stands for a module that could not be cut out, and must be built alone."""
    types = {name: each for member in members for name, each in member.prepared.index.types.items()}
    texts, declared = [f"{name} = type {each}" for name, each in types.items()], set[str]()
    for number, member in enumerate(members):
        texts.append(_text_of(member, number, declared))
        declared.update(member.builtins)
    with Module(context.header + "\n".join(texts)) as module:
        needs_passes = any(each.prepared.needs_passes for each in members)
        obj = build.emit(context, module, members[0].prepared.unit.opt, needs_passes)
    graph = elf.read(obj, HOST.elf_machine, lambda name: _PREFIX.sub("", name))
    parts = _parts(graph, len(members), any(each.prepared.plan.unwinds for each in members))
    return [_cut_out(context, graph, *each) for each in zip(members, parts, strict=True)]


def _text_of(member: Member, number: int, declared: set[str]) -> str:
    index, lines = member.prepared.index, []
    for entity in index.entities.values():
        if entity.token in member.builtins:
            if entity.token not in declared:
                lines.append(entity.text())
        elif not entity.is_special:  # the parser declares intrinsics by itself
            index.rename(entity, f"m{number}.{entity.name}")
            lines.append(_in_own_section(entity, number, index.renames[entity.token]))
    if not (index.attributes or index.metadata):
        return lexer.renamed("\n".join(lines), index.renames)
    metadata = _NAMED_METADATA.sub("", index.metadata) if number else index.metadata
    text = lexer.renamed("\n".join([*lines, *index.attributes, metadata]), index.renames)
    return _NUMBERED.sub(lambda e: f"{e[1]}{number * _NUMBERS_PER_MEMBER + int(e[2])}", text)


def _in_own_section(entity: Entity, number: int, token: str) -> str:
    """With a COMDAT, LLVM picks the right kind of section, and makes one for jump tables too."""
    text, comdat = entity.text(), f"\n${token} = comdat any"
    if not entity.is_defined or entity.kind == "alias":
        return text
    if entity.is_variable:
        return f"{text}, comdat{comdat}"
    head, _, body = text.partition("\n")
    has_tables = "\n  switch " in entity.body
    place = " comdat" if has_tables else f' section ".text.m{number}."'
    end = _END_OF_HEAD.search(head)
    assert end
    return f"{head[: end.start()]}{place}{end[0]}\n{body}{comdat * has_tables}"


class _Part(NamedTuple):
    """One member's share of the object."""

    sections: list[int]
    defined: dict[str, Symbol]


def _parts(graph: LinkGraph, count: int, unwinds: bool) -> list[_Part]:
    """This gives each section of code an unwind table of its own."""
    parts, owners = [_Part([], {}) for _ in range(count)], {}
    for index, section in enumerate(graph.sections):
        if section.content is not Content.UNLOADED and (found := _OWNER.search(section.name)):
            owners[index] = parts[int(found[1])]
            owners[index].sections.append(index)
    for whole in [each for each in graph.sections if each.content is Content.FRAMES]:
        if not unwinds and call_frames.is_trivial(whole.data):
            continue
        for index, table in call_frames.by_section(graph, whole).items():
            owners[index].sections.append(len(graph.sections))
            graph.sections.append(table)
    for symbol in graph.symbols:
        if symbol.section in owners:
            owners[symbol.section].defined[symbol.name] = symbol
    return parts


def _cut_out(context: Context, graph: LinkGraph, member: Member, part: _Part) -> Compiled | None:
    own, prepared = LinkGraph(*graph[:2], part.defined, b"", False), member.prepared
    try:
        image = layout.cut_out(own, HOST, prepared.plan, part.sections, sharing.original_name)
        return image and Compiled(build.within_limit(context, image), prepared.interface)
    except JitError:  # alone, it gets the error in its own words
        return None
