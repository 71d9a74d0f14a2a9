"""Make code fit to be called from C, walked by a guard, and loaded far from what it uses."""

from ..._platform.host import HOST
from ..ir import instructions, lexer, metadata
from .source import Source, is_visible

# Nearly all C++ has it, with no unwind table. To add one would rule out the direct route.
_ENDS_THE_PROCESS = "__clang_call_terminate"


def add_unwind_tables(source: Source) -> None:
    """Give every function an exact unwind table, since a guard walks from any instruction."""
    # On x86-64 every table is exact, and at O0 nothing finds out that a function cannot throw.
    is_implied = source.unit.opt == 0 and HOST.registers.is_return_address_pushed
    for function in source.index.functions():
        own = source.index.attributes(function)
        has_one = is_implied and ("uwtable" in own or "nounwind" not in own)
        if not (has_one or own.get("uwtable") == "uwtable" or function.name == _ENDS_THE_PROCESS):
            source.index.add_attributes(function, "uwtable")


def extend_bool_results(source: Source) -> None:
    """Extend a visible function's i1 result. Only its lowest bit is defined; C reads the byte."""
    functions, unchanged = source.index.functions(), set[str]()
    bare = [
        each for each in functions if each.middle in ("i1 ", "noundef i1 ") and is_visible(each)
    ]
    for function in functions if bare else ():  # a musttail call needs its callee's result as it is
        for call in instructions.having(function.body, "musttail call "):
            unchanged |= {function.token, call.callee.removeprefix("@")}
    for function in bare:
        if function.token not in unchanged:
            source.index.edit(function, middle="zeroext " + function.middle)


def let_declarations_be_far(source: Source) -> None:
    """Let what is declared be over 2 GiB away, whatever the IR says. What is defined never is."""
    index = source.index
    for entity in index:
        if entity.scope and not (entity.is_defined or entity.name in source.support.functions):
            index.edit(entity, scope="")
        if entity.is_variable and entity.has("code_model"):
            kept = [e for e in lexer.split(entity.after, ",") if not e.startswith("code_model ")]
            index.edit(entity, after=", ".join(kept))
    if HOST.has_global_stack_guard and index.has_stack_protectors():
        # LLVM consults this flag when it declares the guard.
        metadata.set_flag(index, 7, "direct-access-external-data", "i32 0")
