"""An export's address follows `replace`, but a thread must start and end in its own program.

So such a routine is passed through a wrapper. A detour cannot see to this, since it knows only the
thread that runs the constructors.
"""

from ..ir import instructions
from ..ir.entities import Entity
from ..ir.index import Index
from ..ir.instructions import Instruction
from .source import Source
from .support_code import thread_routine


def applies(source: Source) -> bool:
    return any(each.kind == "declare" and thread_routine(each.name) for each in source.visible)


def run(source: Source) -> None:
    for callee in source.visible:
        if callee.kind == "declare" and (routine := thread_routine(callee.name)):
            _wrap_arguments(source.index, callee, *routine)


def _wrap_arguments(index: Index, callee: Entity, position: int, result: str) -> None:
    def wrap(call: Instruction) -> str:
        arguments: list[str] = list(call.arguments)
        routine = call.arguments[position].value if position < len(arguments) else ""
        if not (routine.startswith("@") and _is_export(index, index.entities[routine[1:]])):
            return call.text
        arguments[position] = f"ptr @{_add_wrapper(index, routine, result).token}"
        return call.with_call(call.callee, arguments)

    for function in index.functions():
        if callee.token in function.references:
            body = instructions.rewritten(function.body, f"@{callee.token}(", wrap)
            if body != function.body:
                index.edit(function, body=body)


def _is_export(index: Index, entity: Entity) -> bool:
    is_hidden = entity.is_local or entity.linkage.startswith("linkonce")
    return index.aliasee(entity).kind == "define" and entity.is_defined and not is_hidden


def _add_wrapper(index: Index, routine: str, result: str) -> Entity:
    name = index.fresh_name(f"routine.{len(index.entities)}")
    call = f"call {result} {routine}(ptr %argument)"
    lines = [call, "ret void"] if result == "void" else [f"%result = {call}", "ret ptr %result"]
    head = f"define internal {result} @{name}(ptr %argument) {{"
    return index.add(head + instructions.joined(*lines))
