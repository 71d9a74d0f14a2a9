"""Offer LLVM's vectoriser the C library's vector routines, for calls that allow approximation.

LLVM's own option for this does nothing through its C API. So each call gets an attribute that
names the routines.
"""

from ..._link import vector_routines
from ..._link.vector_routines import FUNCTIONS, Routine
from ..ir import instructions, types
from ..ir.entities import Entity
from ..ir.instructions import CALLS, Instruction
from .processor import features_of
from .source import Source

_VARIANTS, _PREFERRED, _LEAST = (
    '"vector-function-abi-variant"',
    '"prefer-vector-width"',
    '"min-legal-vector-width"',
)
_NO_INTRINSIC = "asinh", "acosh", "atanh", "expm1", "cbrt", "log1p", "erf", "erfc", "hypot"
_EXACT = _VARIANTS, "nobuiltin", "strictfp"


def _preferred_name(function: str, kind: str) -> str:
    """LLVM turns some calls into the intrinsic by itself, and would drop the attribute then."""
    if function in _NO_INTRINSIC:
        return vector_routines.scalar_name(function, kind)
    return f"llvm.{function}.{'f64' if kind == 'double' else 'f32'}"


_BY_NAME = {
    name(function, kind): (function, kind)
    for function in FUNCTIONS
    for kind in ("double", "float")
    for name in (vector_routines.scalar_name, _preferred_name)
}


def applies(source: Source) -> bool:
    index = source.index
    if source.unit.opt < 2 or not source.needs_passes or _BY_NAME.keys().isdisjoint(index.entities):
        return False
    return any(" afn " in each.body or " fast " in each.body for each in index.functions())


def run(source: Source) -> None:
    index = source.index
    known = {e.token for e in index.entities.values() if _is_the_c_librarys(source, e)}
    for function in index.functions():
        if not known.isdisjoint(function.references):
            _Caller(source, function, known).offer_routines()


def _is_the_c_librarys(source: Source, entity: Entity) -> bool:
    if entity.kind != "declare" or entity.token not in _BY_NAME:
        return False
    function, kind = _BY_NAME[entity.token]
    prototype = f"{kind}({', '.join([kind] * FUNCTIONS[function])})"
    is_builtin = "nobuiltin" not in source.index.attributes(entity)
    return is_builtin and types.prototype(source.index, entity) == prototype


class _Caller:
    """A function that calls some of those."""

    def __init__(self, source: Source, function: Entity, known: set[str]) -> None:
        self._index = source.index
        self._function = function
        self._known = known
        self._features = {"", *features_of(source, function)}
        self._offered: dict[Routine, None] = {}

    def offer_routines(self) -> None:
        body = instructions.rewritten(self._function.body, "@", self._with_routines)
        if not self._offered:
            return
        self._function.implied += tuple(each.name for each in self._offered)
        self._index.edit(self._function, body=body)
        if "avx512f" in self._features:
            self._allow_widest_vectors()

    def _allow_widest_vectors(self) -> None:
        """Below its least width, LLVM would pass one register's worth in two."""
        own = self._index.attributes(self._function)
        keys = [_PREFERRED] * (_PREFERRED not in own) + [_LEAST] * (_LEAST in own)
        self._index.add_attributes(self._function, " ".join(f'{key}="512"' for key in keys))

    def _with_routines(self, call: Instruction) -> str:
        if call.opcode not in CALLS or call.callee[1:] not in self._known:
            return call.text
        function, kind = _BY_NAME[call.callee[1:]]
        callee, count = _preferred_name(function, kind), FUNCTIONS[function]
        routines = [e for e in vector_routines.of(function, kind) if e.feature in self._features]
        if not (routines and self._may_approximate(call)):
            return call.text
        self._declare(callee, kind, count)
        for each in routines:
            self._declare(each.name, f"<{each.lanes} x {kind}>", count)
            self._offered[each] = None
        listed = ",".join(f"_ZGV_LLVM_N{e.lanes}{'v' * count}_{callee}({e.name})" for e in routines)
        offer = f'{_VARIANTS}="{listed}"'
        # The routines do not set errno, so the call may not be relied on to.
        attributes = self._index.call_attributes(call).plus(f"nounwind memory(none) {offer}")
        return Instruction(call.with_call(f"@{callee}")).with_group(
            self._index.add_group(attributes)
        )

    def _may_approximate(self, call: Instruction) -> bool:
        own = self._index.call_attributes(call)
        is_plain = call.opcode == "call" and not call.is_musttail and own.keys().isdisjoint(_EXACT)
        return is_plain and not {"afn", "fast"}.isdisjoint(call.flags)

    def _declare(self, name: str, kind: str, count: int) -> None:
        if name not in self._index.entities:
            entity = self._index.add(f"declare {kind} @{name}({', '.join([kind] * count)})")
            self._index.add_attributes(entity, "nounwind willreturn memory(none)")
