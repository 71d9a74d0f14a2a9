"""Compile several small modules as one, then cut the result apart.

LLVM's cost for each module is several times its cost for a small function. Every source has been
verified alone. Its symbols get a prefix and sections of their own, so no other can see them, and it
comes out as an ordinary image. The sources share only what LLVM must recognise: types, module flags
and the declarations of library functions.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from ..._errors import JitError
from ..._link import call_frames, elf, layout, symbols
from ..._link.graph import Content, LinkGraph, Symbol
from ..._platform.host import HOST
from ..._protocol.image import MERGED
from ..._protocol.orders import Compiled
from .. import build, passes
from ..ir import lexer, metadata, pieces
from ..ir.entities import Entity, head_parts
from ..ir.index import Index
from ..llvm.binding import Context, LlvmModule
from ..passes.private_names import original_name
from ..passes.source import Source

_NUMBERS_PER_SOURCE = 100_000  # for its attribute groups and metadata nodes


class Candidate(NamedTuple):
    """A source that can be merged with those that have its key, and agree on what they share."""

    source: Source
    key: tuple[object, ...]
    builtins: dict[str, str]  # the declaration of each function that keeps its name, by token

    @property
    def shared(self) -> dict[str, str]:
        return self.builtins | self.source.index.types


def admit(sources: Mapping[int, Source]) -> dict[int, Candidate]:
    """Run the passes, and close the sources. Those that it leaves out must be built alone."""
    passes.run_together(sources.values())
    return {number: _candidate(e) for number, e in sources.items() if MERGED in e.routes}


def _candidate(source: Source) -> Candidate:
    index, unit, builtins, unusual = source.index, source.unit, {}, []
    for entity in index.entities.values() if unit.opt else ():  # only passes know of builtins
        if _may_be_builtin(index, entity):
            attributes = index.attributes(entity)
            parameters, _, rest = head_parts(entity.after)
            text = f"{entity.linkage} {entity.middle}{entity.token}{parameters}{rest} {attributes}"
            builtins[entity.token] = text
            # LLVM may add a call to it in any source, and would believe what this one says of it.
            if entity.linkage or any(key[0] != '"' for key in attributes.without("nounwind")):
                unusual.append(text)
    flags = tuple(metadata.flags(index).values()) if index.metadata else ()
    return Candidate(source, (unit.opt, flags, *sorted(unusual)), builtins)


def _may_be_builtin(index: Index, entity: Entity) -> bool:
    is_declared = entity.kind == "declare" and not entity.is_special
    is_plain = is_declared and "nobuiltin" not in index.attributes(entity)
    return is_plain and symbols.may_be_builtin(entity.name)


def groups(candidates: Mapping[int, Candidate]) -> list[dict[int, Candidate]]:
    found: list[tuple[tuple[object, ...], dict[str, str], dict[int, Candidate]]] = []
    for number, candidate in candidates.items():
        own = candidate.shared
        for key, shared, group in found:
            if key == candidate.key and all(shared.get(name, e) == e for name, e in own.items()):
                shared.update(own)
                group[number] = candidate
                break
        else:
            found.append((candidate.key, own, {number: candidate}))
    return [group for _, _, group in found]


def build_together(context: Context, candidates: list[Candidate]) -> list[Compiled | None]:
    """Return each one's build, or None if it could not be cut out and must be built alone."""
    types = {
        name: each
        for candidate in candidates
        for name, each in candidate.source.index.types.items()
    }
    texts, declared = [f"{name} = type {each}" for name, each in types.items()], set[str]()
    for number, candidate in enumerate(candidates):
        texts.append(_text_of(candidate.source, number, candidate.builtins, declared))
        declared.update(candidate.builtins)
    with LlvmModule(context.header + "\n".join(texts)) as module:
        needs_passes = any(each.source.needs_passes for each in candidates)
        obj = build.emit(context, module, candidates[0].source.unit.opt, needs_passes)
    graph = elf.read(obj, HOST.elf_machine, _without_prefix)
    parts = _parts(graph, len(candidates), any(each.source.plan.unwinds for each in candidates))
    return [_cut_out(context, graph, *each) for each in zip(candidates, parts, strict=True)]


def _text_of(source: Source, number: int, builtins: Collection[str], declared: set[str]) -> str:
    index, lines = source.index, []
    for entity in index.entities.values():
        if entity.token in builtins:
            if entity.token not in declared:
                lines.append(entity.text())
        elif not entity.is_special:  # the parser declares intrinsics by itself
            index.rename(entity, f"m{number}.{entity.name}")
            lines.append(_in_own_section(entity, number, index.renames[entity.token]))
    if not (index.groups or index.metadata):
        return lexer.renamed("\n".join(lines), index.renames)
    nodes = metadata.without_named(index.metadata) if number else index.metadata
    text = lexer.renamed("\n".join([*lines, *index.group_lines().values(), nodes]), index.renames)
    return pieces.renumbered(text, number * _NUMBERS_PER_SOURCE)


def _in_own_section(entity: Entity, number: int, token: str) -> str:
    """Place an entity apart. With a COMDAT, LLVM picks the section, and one for jump tables."""
    if not entity.is_defined or entity.kind == "alias":
        return entity.text()
    if entity.is_function and "\n  switch " not in entity.body:
        entity.after = entity.with_place(f'section ".text.m{number}."')
        return entity.text()
    entity.after = entity.with_place("comdat")
    return f"{entity.text(keeps_comdat=True)}\n${token} = comdat any"


def _owner(section: str) -> int | None:
    """Return the number of a section's source, from the part of its name that is like `m12`."""
    parts = section.split(".")[1:-1]
    return next((int(e[1:]) for e in parts if e[:1] == "m" and e[1:].isdecimal()), None)


def _without_prefix(name: str) -> str:
    prefix, _, rest = name.partition(".")
    return rest if prefix[:1] == "m" and prefix[1:].isdecimal() else name


class _Part(NamedTuple):
    """One source's share of the object."""

    sections: list[int]
    defined: dict[str, Symbol]


def _parts(graph: LinkGraph, count: int, unwinds: bool) -> list[_Part]:
    """Share out the sections and symbols, and give each section of code its own unwind table."""
    parts, owners = [_Part([], {}) for _ in range(count)], {}
    for index, section in enumerate(graph.sections):
        if section.content is not Content.UNLOADED and (owner := _owner(section.name)) is not None:
            owners[index] = parts[owner]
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


def _cut_out(
    context: Context, graph: LinkGraph, candidate: Candidate, part: _Part
) -> Compiled | None:
    own, source = LinkGraph(*graph[:2], part.defined, b"", False), candidate.source
    try:
        image = layout.cut_out(own, HOST, source.plan, part.sections, original_name)
        return image and Compiled(build.finished(context, image, MERGED), source.interface)
    except JitError:  # alone, it gets the error in its own words
        return None
