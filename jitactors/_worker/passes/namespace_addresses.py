"""Hide from LLVM which function an address leads to, where a namespace decides that.

A pointer to an export follows redefinition, and an inline function has the address of the first
copy to join. A direct call stays with the module's own code. LLVM would turn a call through such a
pointer into a direct one, so the address becomes that of a declaration, which the linker binds.
"""

from ..ir import instructions, lexer
from ..ir.entities import Entity
from ..ir.instructions import Instruction
from .interface import prototype_of
from .source import Source

# To these a function is code to call or to look into, and not a pointer.
_TAKE_CODE = (
    *("@llvm.coro.id", "@llvm.localrecover", "@llvm.eh.recoverfp"),
    *("@llvm.experimental.gc.statepoint", "@llvm.experimental.patchpoint"),
)


def applies(source: Source) -> bool:
    return source.unit.is_interposable and bool(source.plan.stubbed)


def run(source: Source) -> None:
    index, stubbed = source.index, source.plan.stubbed
    inline = _inline_functions(source)
    names = [*filter(stubbed.__contains__, source.plan.exports), *inline]
    stand_ins = {e: index.fresh_name(f"address.{e}") for e in names if stubbed[e][0] == e}
    tokens = {
        each.token: lexer.token_for(stand_ins[stubbed[each.name][0]])
        for each in index.entities.values()
        if each.name in stubbed and stubbed[each.name][0] in stand_ins
    }
    for user in index.entities.values():
        if _takes_an_address(user, tokens):
            _use_stand_ins(source, user, tokens)
    for name in stand_ins.values():
        index.add(f"declare hidden void @{lexer.token_for(name)}()")
    source.plan = source.plan._replace(stand_ins={new: old for old, new in stand_ins.items()})
    source.interface = source.interface._replace(inline_functions=inline)


def _inline_functions(source: Source) -> dict[str, str]:
    """Those that have a stub of their own, with their prototypes."""
    linkonce = set(source.interface.weak).difference(source.plan.exports)
    names = linkonce.intersection(name for name, _ in source.plan.stubbed.values())
    return {each.name: prototype_of(source, each) for each in source.visible if each.name in names}


def _takes_an_address(user: Entity, tokens: dict[str, str]) -> bool:
    if user.is_special or user.kind in ("alias", "ifunc"):
        return False
    return any(token in tokens and not is_called for token, is_called in user.references.items())


def _use_stand_ins(source: Source, user: Entity, tokens: dict[str, str]) -> None:
    def rewrite(instruction: Instruction) -> str:
        if instruction.callee.startswith(_TAKE_CODE):
            return instruction.text
        return lexer.with_addresses(instruction.text, tokens)

    if user.is_variable:
        source.index.edit(user, after=lexer.with_addresses(user.after, tokens))
    else:
        source.index.edit(user, body=instructions.rewritten(user.body, "@", rewrite))
