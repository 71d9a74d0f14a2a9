"""Where LLVM uses no global offset table, write one in the IR.

It would reach every symbol by a 32-bit distance. A call goes through a stub, but any other use of
a symbol that may be far away must load its address. This follows the passes, which would undo it.
"""

import re

from .ir import lexer
from .ir.constants import VALUE, Hoister
from .ir.index import Entity, Index
from .llvm.binding import Context, Module

_USE = rf"@({lexer.NAME})(\(?)"


def lowered(context: Context, module: Module) -> Module | None:
    """None if it has no such use."""
    index = Index(module.text())
    far = {each.token: each for each in index.entities.values() if _may_be_far(each)}
    entries: dict[str, str] = {}
    for function in index.functions():
        used = [token for token, is_called in function.references.items() if not is_called]
        if own := {e: lexer.token_for(f"{far[e].name}.jitactors.got") for e in used if e in far}:
            function.set_text(function.after, _with_loads(function.body, own))
            entries.update(own)
    if not entries:
        return None
    # Each has a section of its own, so that merged modules can still be cut apart.
    table = [
        f"${e} = comdat any\n@{e} = internal constant ptr @{to}, comdat"
        for to, e in entries.items()
    ]
    return Module("\n".join([context.header, index.text(keeps_comdats=True), *table]))


def _may_be_far(entity: Entity) -> bool:
    is_preemptible = entity.is_variable and entity.linkage.startswith("weak")
    return not (entity.scope or entity.is_special) and (is_preemptible or not entity.is_defined)


def _with_loads(body: str, entries: dict[str, str]) -> str:
    hoister = Hoister("far")
    loads = {to: hoister.let(f"load volatile ptr, ptr @{entry}") for to, entry in entries.items()}

    def lower_line(line: str) -> str:
        line = re.sub(_USE, lambda use: use[0] if use[2] else loads.get(use[1], use[0]), line)
        return hoister.hoist(line, lambda _: False) if VALUE in line else line

    return hoister.prepend("\n".join([lower_line(e) if "@" in e else e for e in body.split("\n")]))
