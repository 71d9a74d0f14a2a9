"""Give each thread its own copies of thread-locals, and keep it within its own program."""

from collections.abc import Container

from ..._errors import MemoryLimitError
from ..._protocol.glue_keys import RUNTIME
from ..ir import instructions, pieces, types
from ..ir.constants import ConstantHoister
from ..ir.entities import Entity
from ..ir.index import Index
from ..ir.instructions import Instruction
from .source import Source
from .support_code import THREAD_LOCAL_OWNER, thread_routine

_DESCRIPTOR = "{ i64, i64, i64, ptr, ptr }"
_ADDRESS = RUNTIME + "address"
_SAME_POINTER = "llvm.launder.invariant.group.p0"
_INTRINSIC = "@llvm.threadlocal.address.p0"
_NOT_FOR_A_DESCRIPTOR = "thread_local", "unnamed_addr", "local_unnamed_addr"


def lower_thread_locals(source: Source) -> None:
    """Lower thread-local variables to calls, which suits every TLS model and every platform.

    A variable's name comes to stand for its descriptor, an ordinary global that builds share and
    that modules can import. The glue turns a descriptor into the calling thread's copy.
    """
    index = source.index
    if not (found := [each for each in index if each.is_thread_local]):
        return
    with_offsets = [each for each in found if index.points_inside(each)]
    pieces.bypass_aliases(index, with_offsets)
    for entity in with_offsets:
        index.remove(entity)
    source.thread_locals = {each.token: each for each in found if each.token in index.entities}
    _check_size(source)
    for entity in source.thread_locals.values():
        _make_descriptor(index, entity)
    for function in index.users(source.thread_locals):
        index.edit(function, body=_lowered(function, source.thread_locals))
    for name in (_ADDRESS, _SAME_POINTER):
        declared = index.declare(f"ptr @{name}(ptr)")
        index.add_attributes(declared, "nounwind willreturn speculatable memory(none)")
    index.add(f"@{THREAD_LOCAL_OWNER} = external global i8")


def _check_size(source: Source) -> None:
    """Refuse too much now, since a thread makes its copies only at their first use."""
    own = [each for each in source.thread_locals.values() if each.is_variable and each.is_defined]
    size = source.thread_local_size = sum(sum(_extent(source.index, each)) for each in own)
    if size > (limit := source.context.image_limit):
        raise MemoryLimitError(
            f"the module's thread-locals need {size} bytes in each thread, "
            f"and memory_limit is {limit}"
        )


def _extent(index: Index, variable: Entity) -> tuple[int, int]:
    """The size and alignment of a copy."""
    size, natural, _ = index.layout.of(variable.value_type)
    return size or 1, max(variable.alignment or natural, 16)


def _make_descriptor(index: Index, entity: Entity) -> None:
    words = [each for each in entity.middle.split() if not each.startswith(_NOT_FOR_A_DESCRIPTOR)]
    index.edit(entity, middle="".join(each + " " for each in words))
    if not entity.is_variable:
        return
    linkage = entity.linkage.replace("available_externally", "external").replace("common", "weak")
    value = f" {{ {_fields(index, entity)} }}" if entity.is_defined else ""
    index.edit(entity, kind="global", linkage=linkage, after=_DESCRIPTOR + value)


def _fields(index: Index, variable: Entity) -> str:
    initial = "null"
    if not types.is_all_zeros(variable):
        initial = "@" + index.fresh_name(f"initial.{len(index.entities)}")
        index.add(f"{initial} = private constant {variable.initial_value}")
    size, alignment = _extent(index, variable)
    return f"i64 0, i64 {size}, i64 {alignment}, ptr {initial}, ptr @{THREAD_LOCAL_OWNER}"


def _lowered(function: Entity, tokens: Container[str]) -> str:
    """Return its body with calls. Where older IR uses a variable directly, the entry has one."""
    hoister = ConstantHoister(function.after, function.body)

    def address_of(token: str, is_called: bool) -> str | None:
        return f"call ptr @{_ADDRESS}(ptr @{token})" if token in tokens else None

    def lower(instruction: Instruction) -> str:
        text = instruction.text
        if instruction.callee == _INTRINSIC:
            if (variable := instruction.arguments[0].value)[1:] in tokens:
                return instruction.with_call(f"@{_ADDRESS}", [f"ptr {variable}"])
            # An alias with an offset has become an expression, which gives the address already.
            text = instruction.with_call(f"@{_SAME_POINTER}")
        return hoister.with_globals(text, address_of)

    return hoister.prepend(instructions.rewritten(function.body, "@", lower))


def wrap_routines(source: Source) -> None:
    """Wrap each export that is to start or end a thread, which must run in its own program.

    An export's address follows `replace`. A detour cannot see to this, since it knows only the
    thread that runs the constructors.
    """
    for callee in [each for each in source.index if each.kind == "declare"]:
        if routine := thread_routine(callee.name):
            _wrap_arguments(source.index, callee, *routine)


def _wrap_arguments(index: Index, callee: Entity, position: int, result: str) -> None:
    def wrap(call: Instruction) -> str:
        arguments: list[str] = list(call.arguments)
        routine = call.arguments[position].value if position < len(arguments) else ""
        if not (routine.startswith("@") and _is_export(index, index.entities[routine[1:]])):
            return call.text
        arguments[position] = f"ptr @{_add_wrapper(index, routine, result).token}"
        return call.with_call(call.callee, arguments)

    index.rewrite(f"@{callee.token}(", wrap, index.users({callee.token}))


def _is_export(index: Index, entity: Entity) -> bool:
    is_hidden = entity.is_local or entity.linkage.startswith("linkonce")
    return index.aliasee(entity).kind == "define" and entity.is_defined and not is_hidden


def _add_wrapper(index: Index, routine: str, result: str) -> Entity:
    name = index.fresh_name(f"routine.{len(index.entities)}")
    call = f"call {result} {routine}(ptr %argument)"
    lines = [call, "ret void"] if result == "void" else [f"%result = {call}", "ret ptr %result"]
    head = f"define internal {result} @{name}(ptr %argument) {{"
    return index.add(head + instructions.joined(*lines))
