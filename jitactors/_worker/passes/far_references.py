"""Where LLVM uses no global offset table, write one in the IR.

It would reach every symbol by a 32-bit distance. A call goes through a stub, but any other use of
a symbol that may be far away must load its address. LLVM's passes would undo this, so it follows
them.
"""

from ..ir import instructions, lexer
from ..ir.constants import ConstantHoister
from ..ir.entities import Entity
from ..ir.index import Index


def lowered(printed: str) -> str | None:
    """The text of a module, or None if it has no such use."""
    index, entries = Index(printed), dict[str, str]()
    for function in index.functions():
        used = [token for token, is_called in function.references.items() if not is_called]
        if far := [index.entities[token] for token in used if _may_be_far(index.entities[token])]:
            entries |= {each.token: lexer.token_for(f"{each.name}.jitactors.got") for each in far}
            index.edit(function, body=_with_loads(function, entries))
    # Each has a section of its own, so that merged modules can still be cut apart.
    table = [
        f"${entry} = comdat any\n@{entry} = internal constant ptr @{token}, comdat"
        for token, entry in entries.items()
    ]
    return "\n".join([index.text(keeps_comdats=True), *table]) if table else None


def _may_be_far(entity: Entity) -> bool:
    is_preemptible = entity.is_variable and entity.linkage.startswith("weak")
    return not (entity.scope or entity.is_special) and (is_preemptible or not entity.is_defined)


def _with_loads(function: Entity, entries: dict[str, str]) -> str:
    hoister = ConstantHoister(function.after, function.body)

    def load(token: str, is_called: bool) -> str | None:
        is_far = token in entries and not is_called
        return f"load volatile ptr, ptr @{entries[token]}" if is_far else None

    return hoister.prepend(
        instructions.rewritten(function.body, "@", lambda e: hoister.with_globals(e.text, load))
    )
