"""Give every function an exact unwind table, since a guard walks the stack from any instruction."""

from collections.abc import Iterator

from ..._platform.host import HOST
from ..ir.entities import Entity
from .source import Source

# Nearly all C++ has it, with no unwind table. To add one would rule out the direct route.
_ENDS_THE_PROCESS = "__clang_call_terminate"


def applies(source: Source) -> bool:
    return any(_lacking(source))


def run(source: Source) -> None:
    for function in _lacking(source):
        source.index.add_attributes(function, "uwtable")


def _lacking(source: Source) -> Iterator[Entity]:
    # On x86-64 every table is exact, and at O0 nothing finds out that a function cannot throw.
    is_implied = source.unit.opt == 0 and HOST.registers.is_return_address_pushed
    for function in source.index.functions():
        own = source.index.attributes(function)
        has_one = is_implied and ("uwtable" in own or "nounwind" not in own)
        if not (has_one or own.get("uwtable") == "uwtable" or function.name == _ENDS_THE_PROCESS):
            yield function
