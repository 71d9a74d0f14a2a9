"""Refuse to pass MinGW's 80-bit `long double` to Windows' C library, where it has 64 bits."""

from ..._errors import LinkError
from ..._link import symbols
from ..._platform.host import SYSTEM
from ..ir.entities import Entity
from .source import Source

_TYPE = "x86_fp80"
_INSTRUCTIONS = "fabs", "sqrt", "copysign"  # the intrinsics that never become calls


def applies(source: Source) -> bool:
    return SYSTEM.has_microsoft_abi and any(_TYPE in e.body for e in source.index.functions())


def run(source: Source) -> None:
    index = source.index
    used = {token for each in index.functions() if _TYPE in each.body for token in each.references}
    called = {_library_name(index.entities[token]) for token in used}
    if names := sorted(filter(symbols.is_in_c_library, called - {"", *source.unit.not_builtin})):
        raise LinkError(
            f"{', '.join(names)}: this IR's long double has 80 bits, and that of Windows' C "
            "library has 64; compile with -mlong-double-64",
            names,
        )


def _library_name(entity: Entity) -> str:
    """That of the C library's function for a long double, if a use of this may call one."""
    name = entity.name
    if entity.is_special:
        stem = name.split(".")[1]
        return stem + "l" if name.endswith(".f80") and stem not in _INSTRUCTIONS else ""
    has_suffix = name.endswith("l") and symbols.is_in_c_library(name[:-1])
    is_for_one = name.endswith("told") or (has_suffix and not name.endswith("toll"))
    return name if is_for_one and entity.kind == "declare" else ""
