"""Offer LLVM's vectoriser the C library's vector routines, for calls that allow approximation.

LLVM's own option for this does nothing through its C API. So each call gets an attribute that
names the routines.
"""

from ..._link import vector_routines
from ..._link.vector_routines import FUNCTIONS, Routine
from ..ir import instructions, types
from ..ir.entities import Entity
from ..ir.index import Index
from ..ir.instructions import Instruction
from .processor import features_of
from .source import Source

_VARIANTS = '"vector-function-abi-variant"'
_PREFERRED, _LEAST = '"prefer-vector-width"', '"min-legal-vector-width"'
_NO_INTRINSIC = "asinh", "acosh", "atanh", "expm1", "cbrt", "log1p", "erf", "erfc", "hypot"
_EXACT = _VARIANTS, "nobuiltin", "strictfp"


def _preferred_name(function: str, kind: str) -> str:
    """The intrinsic, if there is one. LLVM would change to it by itself, and drop the attribute."""
    if function in _NO_INTRINSIC:
        return vector_routines.scalar_name(function, kind)
    return f"llvm.{function}.{'f64' if kind == 'double' else 'f32'}"


_BY_NAME = {
    name(function, kind): (function, kind)
    for function in FUNCTIONS
    for kind in ("double", "float")
    for name in (vector_routines.scalar_name, _preferred_name)
}


def offer_routines(source: Source) -> None:
    """Give the attribute to each relaxed call of a function that has vector routines."""
    index = source.index
    if source.unit.opt < 2 or not source.needs_passes or _BY_NAME.keys().isdisjoint(index.entities):
        return
    known = {each.token for each in index if _is_the_c_librarys(source, each)}
    for function in index.users(known):
        if " afn " in function.body or " fast " in function.body:
            _offer_in(index, function, known, {"", *features_of(source, function)})


def _is_the_c_librarys(source: Source, entity: Entity) -> bool:
    if entity.kind != "declare" or entity.token not in _BY_NAME:
        return False
    function, kind = _BY_NAME[entity.token]
    prototype = f"{kind}({', '.join([kind] * FUNCTIONS[function])})"
    is_builtin = "nobuiltin" not in source.index.attributes(entity)
    return is_builtin and types.prototype(source.index, entity) == prototype


def _offer_in(index: Index, caller: Entity, known: set[str], features: set[str]) -> None:
    offered: dict[str, None] = {}

    def with_routines(call: Instruction) -> str:
        if call.callee[1:] not in known or not _may_approximate(index, call):
            return call.text
        function, kind = _BY_NAME[call.callee[1:]]
        routines = [each for each in vector_routines.of(function, kind) if each.feature in features]
        offered.update(dict.fromkeys(each.name for each in routines))
        return _offering(index, call, routines) if routines else call.text

    body = instructions.rewritten(caller.body, "@", with_routines)
    if not offered:
        return
    caller.implied += tuple(offered)
    index.edit(caller, body=body)
    if "avx512f" in features:
        # Below its least width, LLVM would pass one register's worth in two.
        own = index.attributes(caller)
        keys = [_PREFERRED] * (_PREFERRED not in own) + [_LEAST] * (_LEAST in own)
        index.add_attributes(caller, " ".join(f'{key}="512"' for key in keys))


def _may_approximate(index: Index, call: Instruction) -> bool:
    is_plain = call.opcode == "call" and not call.is_musttail
    is_relaxed = is_plain and not {"afn", "fast"}.isdisjoint(call.flags)
    return is_relaxed and index.attributes(call).keys().isdisjoint(_EXACT)


def _offering(index: Index, call: Instruction, routines: list[Routine]) -> str:
    """Declare the routines, and return the call with the attribute that names them."""
    function, scalar = _BY_NAME[call.callee[1:]]
    callee, count = _preferred_name(function, scalar), FUNCTIONS[function]
    kinds = {callee: scalar} | {each.name: f"<{each.lanes} x {scalar}>" for each in routines}
    for name, kind in kinds.items():
        prototype = f"{kind} @{name}({', '.join([kind] * count)})"
        index.declare(prototype, "nounwind willreturn memory(none)")
    listed = ",".join(f"_ZGV_LLVM_N{e.lanes}{'v' * count}_{callee}({e.name})" for e in routines)
    # The routines do not set errno, so the call may not be relied on to.
    attributes = index.attributes(call).plus(f'nounwind memory(none) {_VARIANTS}="{listed}"')
    return call.with_call(f"@{callee}", group=f"#{index.add_group(attributes)}")
