"""Keep together what assembly may define or use, since no other route would know of it."""

from ..._errors import CompileError
from ..._protocol.image import DIRECT, MERGED, PARTITIONED
from .source import Source


def applies(source: Source) -> bool:
    return source.assembly.has_code or bool(source.index.assembly)


def run(source: Source) -> None:
    assembly = source.assembly
    if source.unit.later and assembly.defines_data:
        raise CompileError(
            "the program cannot be rebuilt, so it stays as it is: "
            "its assembly defines data of its own"
        )
    source.rule_out(MERGED)
    if assembly.defines_symbols or assembly.defines_data:
        source.rule_out(PARTITIONED)
    if any(e.is_defined and e.name in assembly.words for e in source.index.entities.values()):
        source.rule_out(PARTITIONED, DIRECT)
