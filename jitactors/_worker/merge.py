"""Compile several small modules as one, then cut the result apart.

LLVM's cost for each module is several times its cost for a tiny function. Every module here has
been verified alone and holds only functions. They get a prefix and a section of their own, so none
can see another, and each comes out as an ordinary image.
"""

import re

from .._link import call_frames, elf, layout
from .._link.graph import Content, LinkGraph
from .._platform.host import HOST
from .._protocol.orders import Compiled, CompileUnit
from . import build, sharing
from .ir import lexer, types
from .ir.index import Entity
from .llvm import Context, Module
from .prepare import Prepared

_GROUP = re.compile(r"#(\d+)")
_GROUPS_PER_MODULE = 10_000
# With no section, collector or prefix.
_PLAIN_ENDING = re.compile(
    r'((?: nobuiltin| uwtable| "[\w-]+"(?:="[\w-]+")?)*)((?: align \d+)? \{)'
)
_ATTRIBUTE_VALUE = re.compile(r'="([^"]*)"')
_BETWEEN_NAMES = re.compile(r"[(),]")
# Very wide integers and vectors are slow to compile, and would hold the others up.
_WIDE_INTEGER, _LONG_VECTOR = re.compile(r"i\d{4}"), re.compile(r"\d{3} x ")


def admit(context: Context, unit: CompileUnit) -> Prepared | None:
    """Check a source alone. Return it if it is only functions that call nothing outside."""
    prepared = Prepared(context, unit)
    prepared.close()
    index, plan = prepared.index, prepared.plan
    fit = (
        plan.exports
        and not (plan.unwinds or plan.shared or plan.stubbed or prepared.namesakes)
        # These belong to a whole module.
        and not (index.metadata or index.types or prepared.assembly.exists)
        and all(map(_is_fit, index.entities.values()))
        and not (index.attributes and _is_named_in_attributes(prepared))
    )
    return prepared if fit else None


def _is_fit(entity: Entity) -> bool:
    if entity.kind != "define":
        return entity.kind == "declare" and entity.is_special
    text = entity.middle + entity.after + entity.body
    return bool(
        entity.is_defined
        and _PLAIN_ENDING.fullmatch(types.function_parts(entity.after)[2])
        and not (_WIDE_INTEGER.search(text) or (" x " in text and _LONG_VECTOR.search(text)))
        and "blockaddress(" not in text
    )


def _is_named_in_attributes(prepared: Prepared) -> bool:
    """As by "trap-func-name". Renaming would miss that."""
    values = list(map(lexer.decoded, _ATTRIBUTE_VALUE.findall("".join(prepared.index.attributes))))
    names = {*values, *_BETWEEN_NAMES.split(",".join(values))}
    return any(each.name in names for each in prepared.index.entities.values())


def build_together(context: Context, members: list[Prepared]) -> list[Compiled | None]:
    """None stands for a module that could not be cut out, and must be built alone."""
    texts = [context.header, *[_renamed(member, number) for number, member in enumerate(members)]]
    with Module("\n".join(texts)) as module:
        obj = build.emit(context, module, members[0].unit.opt, any(e.needs_passes for e in members))
    graph = elf.read(obj, HOST.elf_machine)
    tables = _split_unwind_table(graph)
    return [_cut_out(graph, tables, member, number) for number, member in enumerate(members)]


def _split_unwind_table(graph: LinkGraph) -> dict[str, int]:
    """Give each member's code a table of its own. Return their indexes, by the code's section."""
    tables = {}
    for whole in [each for each in graph.sections if each.content is Content.FRAMES]:
        for index, table in call_frames.by_section(graph, whole).items():
            tables[graph.sections[index].name] = len(graph.sections)
            graph.sections.append(table)
    return tables


def _renamed(member: Prepared, number: int) -> str:
    index = member.index
    functions = index.functions()  # the parser declares intrinsics by itself
    for entity in functions:
        parameters, group, rest = types.function_parts(entity.after)
        rest = _PLAIN_ENDING.sub(rf'\1 section ".text.{number}"\2', rest)
        entity.after = parameters + group + rest
        index.rename(entity, f"m{number}.{entity.name}")
    text = index.text(functions)
    if not index.attributes:
        return text
    return _GROUP.sub(lambda found: f"#{number * _GROUPS_PER_MODULE + int(found[1])}", text)


def _cut_out(
    graph: LinkGraph, tables: dict[str, int], member: Prepared, number: int
) -> Compiled | None:
    prefix = f"m{number}."
    exports = [prefix + name for name in member.plan.exports]
    table = tables.get(f".text.{number}")
    image = layout.cut_out(
        graph, HOST, exports, table, lambda name: sharing.original_name(name.removeprefix(prefix))
    )
    return image and Compiled(image, member.interface)
