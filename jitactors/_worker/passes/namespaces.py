"""Keep LLVM from assuming what a namespace decides, since another member may change that."""

from ..._protocol import library_names
from ..._protocol.image import DIRECT
from ..ir import lexer
from ..ir.instructions import Instruction
from .interface import prototype_of
from .source import Source

# To these a function is code to call or to look into, and not a pointer.
_TAKE_CODE = (
    *("@llvm.coro.id", "@llvm.localrecover", "@llvm.eh.recoverfp"),
    *("@llvm.experimental.gc.statepoint", "@llvm.experimental.patchpoint"),
)


def hide_addresses(source: Source) -> None:
    """Replace the address of an export or an inline function by a declaration's, to be linked.

    A pointer to an export follows redefinition, and an inline function has the address of the first
    copy to join. A direct call stays with the module's own code, and LLVM would turn a call through
    such a pointer into a direct one.
    """
    if not (source.unit.is_interposable and source.plan.stubbed):
        return
    index, stubs = source.index, {name: stub for name, (stub, _) in source.plan.stubbed.items()}
    linkonce = set(source.interface.weak).difference(source.plan.exports) & {*stubs.values()}
    inline = {each.name: prototype_of(source, each) for each in index if each.name in linkonce}
    names = [each for each in (*source.plan.exports, *inline) if stubs.get(each) == each]
    stand_ins = {each: index.fresh_name(f"address.{each}") for each in names}
    tokens = {
        each.token: lexer.token_for(stand_ins[stubs[each.name]])
        for each in index
        if stubs.get(each.name) in stand_ins
    }

    def rewrite(each: Instruction) -> str:
        takes_code = each.callee.startswith(_TAKE_CODE)
        return each.text if takes_code else lexer.with_addresses(each.text, tokens)

    for user in [each for each in index if not tokens.keys().isdisjoint(each.pointers)]:
        if user.is_variable:
            index.edit(user, after=lexer.with_addresses(user.after, tokens))
        else:
            index.rewrite("@", rewrite, [user])
    for name in stand_ins.values():
        index.add(f"declare hidden void @{lexer.token_for(name)}()")
    source.plan = source.plan._replace(stand_ins={new: old for old, new in stand_ins.items()})
    source.interface = source.interface._replace(inline_functions=inline)


def forbid_outside_bodies(source: Source) -> None:
    """Never inline an `available_externally` body, since a member may redefine it.

    Those of `inline_from` are bound for good, and every level inlines what is `alwaysinline`.
    """
    index = source.index
    for function in index.functions() if source.unit.is_interposable else ():
        is_pasted = function.name in source.supplied or function.name.startswith(
            library_names.PREFIX
        )
        if not (function.is_defined or is_pasted or "alwaysinline" in index.attributes(function)):
            index.add_attributes(function, "noinline")
            source.rule_out(DIRECT)
