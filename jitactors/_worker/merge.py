"""Compile several small modules as one, then cut the result apart.

LLVM's cost for each module is several times its cost for a tiny function. Every module here has
been verified alone and holds only functions. They get a prefix and a section of their own, so none
can see another, and each comes out as an ordinary image.
"""

import re
from collections.abc import Iterator

from .._link import elf, layout
from .._link.host import HOST
from .._wire import Compiled, Recipe
from .attributes import with_function_attributes
from .llvm import Context, Module
from .outline import NAME
from .prepare import Prepared, prepare

_SYMBOL_OR_GROUP = re.compile(rf'@({NAME})|#(\d+)|"[^"]*"')
_AFTER_ATTRIBUTES = re.compile(r"(?: align \d+)? \{$")
_GROUPS_PER_MODULE = 10_000
# Metadata, named types, COMDATs and assembly belong to a whole module. A prefix cannot go before
# \01. Very wide integers and vectors are slow to compile, and would hold the others up.
_UNFIT = (
    *("\n!", "\n%", "\n$", "asm ", 'section "', 'gc "', 'partition "', "blockaddress", '@"\\01'),
)
_WIDE_INTEGER, _LONG_VECTOR = re.compile(r"i\d{4}"), re.compile(r"\d{3} x ")


def admit(context: Context, recipe: Recipe) -> Prepared | None:
    """Check a source alone. Return it if it is only functions that call nothing outside."""
    prepared = prepare(context, recipe)
    prepared.close()
    text = prepared.outline.text()
    fit = (
        prepared.interface.exports
        and not (prepared.unwinds or prepared.shared or prepared.namesakes)
        and not any(map(text.__contains__, _UNFIT))
        and not (_WIDE_INTEGER.search(text) or (" x " in text and _LONG_VECTOR.search(text)))
        and all(
            each.is_special if each.kind == "declare" else each.kind == "define" and each.is_defined
            for each in prepared.outline.entities.values()
        )
    )
    return prepared if fit else None


def build_together(context: Context, members: list[Prepared]) -> list[Compiled | None]:
    """None stands for a module that could not be cut out, and must be built alone."""
    lines = [context.header]
    for number, member in enumerate(members):
        lines.extend(_renamed(member, number))
    opt = members[0].recipe.opt
    with Module("\n".join(lines)) as module:
        if any(member.needs_passes for member in members):
            context.optimize(module, opt)
        obj = elf.parse(context.emit_object(module, opt), HOST.elf_machine)
    return [_cut_out(obj, member, number) for number, member in enumerate(members)]


def _renamed(member: Prepared, number: int) -> Iterator[str]:
    def rename(found: re.Match[str]) -> str:
        if found[2]:
            return f"#{number * _GROUPS_PER_MODULE + int(found[2])}"
        if not found[1] or found[1].startswith("llvm."):
            return found[0]
        return f'@"{number}.{found[1].strip(chr(34))}"'

    lines = member.outline.lines
    for entity in member.outline.entities.values():
        if entity.kind == "define":  # the parser declares intrinsics by itself
            # It calls nothing that throws, and nounwind spares LLVM the unwind tables.
            after = with_function_attributes(entity.after, " nounwind")
            split = next(_AFTER_ATTRIBUTES.finditer(after)).start()
            after = f'{after[:split]} section ".text.{number}"{after[split:]}'
            head = lines[entity.index][: -len(entity.after)] + after
            body = "\n".join([head, *lines[entity.index + 1 : entity.end + 1]])
            yield _SYMBOL_OR_GROUP.sub(rename, body)
    for index in member.outline.attribute_lines:
        yield _SYMBOL_OR_GROUP.sub(rename, lines[index])


def _cut_out(obj: elf.Object, member: Prepared, number: int) -> Compiled | None:
    prefix = f"{number}."
    image = layout.part(obj, HOST, [prefix + name for name in member.exports])
    if image is None:
        return None
    image.functions[:] = [(name.removeprefix(prefix), at, n) for name, at, n in image.functions]
    return Compiled(image, member.interface)
