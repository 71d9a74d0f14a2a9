"""Lower thread-local variables to calls, which suits every TLS model and every platform.

A variable's name comes to stand for its descriptor, an ordinary global that builds share and that
modules can import. glue/threads.ll turns a descriptor into the calling thread's copy.
"""

from ..._errors import MemoryLimitError
from ..._protocol.glue_keys import RUNTIME
from ..ir import instructions, pieces, types
from ..ir.constants import ConstantHoister
from ..ir.entities import Entity
from ..ir.index import Index
from ..ir.instructions import Instruction
from .source import Source
from .support_code import THREAD_LOCAL_OWNER

_DESCRIPTOR = "{ i64, i64, i64, ptr, ptr }"
_ADDRESS = RUNTIME + "address"
_SAME_POINTER = "llvm.launder.invariant.group.p0"
_INTRINSIC = "@llvm.threadlocal.address.p0"
_NOT_FOR_A_DESCRIPTOR = "thread_local", "unnamed_addr", "local_unnamed_addr"


def applies(source: Source) -> bool:
    return any(each.is_thread_local for each in source.index.entities.values())


def run(source: Source) -> None:
    index = source.index
    found = [each for each in index.entities.values() if each.is_thread_local]
    with_offsets = [each for each in found if index.points_inside(each)]
    pieces.bypass_aliases(index, with_offsets)
    for entity in with_offsets:
        index.remove(entity)
    source.visible = [each for each in source.visible if each.token in index.entities]
    source.thread_locals = set(found).difference(with_offsets)
    _check_size(source)
    for entity in filter(source.thread_locals.__contains__, found):
        _make_descriptor(index, entity)
    tokens = {each.token for each in source.thread_locals}
    for function in index.functions():
        if not tokens.isdisjoint(function.references):
            index.edit(function, body=_lowered(function, tokens))
    for name in (_ADDRESS, _SAME_POINTER):
        declared = index.entities.get(name) or index.add(f"declare ptr @{name}(ptr)")
        index.add_attributes(declared, "nounwind willreturn speculatable memory(none)")
    index.add(f"@{THREAD_LOCAL_OWNER} = external global i8")


def _check_size(source: Source) -> None:
    """A thread makes its copies at their first use, which is too late to refuse."""
    own = [each for each in source.thread_locals if each.is_variable and each.is_defined]
    size = source.thread_local_size = sum(sum(_extent(source.index, each)) for each in own)
    if size > (limit := source.context.image_limit):
        raise MemoryLimitError(
            f"the module's thread-locals need {size} bytes in each thread, "
            f"and memory_limit is {limit}"
        )


def _extent(index: Index, variable: Entity) -> tuple[int, int]:
    """The size and alignment of a copy."""
    size, natural, _ = types.layout(index).of(variable.value_type)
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


def _lowered(function: Entity, tokens: set[str]) -> str:
    """Older IR uses a variable directly. That address is worked out once, at the entry."""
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
