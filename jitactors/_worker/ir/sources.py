"""Link a unit's sources into one verified module, once they are known to fit together."""

import collections

from ..._errors import CompileError, JitError, LinkError, SignatureError
from ..._protocol.patterns import pattern
from ..llvm.binding import Context, LlvmModule
from . import intake, lexer, types
from .entities import Entity
from .index import Index

KEEPER = "jitactors.linkonce"

_UNLINKABLE = "cannot be linked with the sources before it"
_IN_INTEGER_REGISTERS = pattern(r"ptr|i(?:[1-9]|[1-5]\d|6[0-4])")
_CALLED = pattern(rf"@({lexer.NAME})\(")
_LOOSE_CALL = pattern(rf"\n  (%{lexer.NAME}) = [^@\n]* \(\.\.\.\) @({lexer.NAME})\(")
_FLOATS = ("half", "bfloat", "float", "double", "x86_fp80", "fp128")


def read(
    context: Context, sources: tuple[str | bytes, ...], verifies: bool = True
) -> tuple[LlvmModule, Index]:
    """An error has the number of the source that it is about, as `source`."""
    number = 0
    try:
        if len(sources) == 1:
            return intake.read(context, sources[0], verifies)
        symbols, texts = _Symbols(), []
        for number, source in enumerate(sources):
            module, index = intake.read(context, source)
            with module:
                texts.append(module.text() + _keeper(index))
            symbols.add(number, index)
        for number, declared, defined in symbols.pairs():  # noqa: B007
            _check_use(declared, defined)
    except JitError as error:
        vars(error)["source"] = number
        raise
    return _linked(texts)


def with_pieces(module: LlvmModule, pieces: list[str]) -> tuple[LlvmModule, Index]:
    """The module linked with more IR. This closes it."""
    with module:
        linked, index = _linked([module.text(), *pieces])
    index.edits += 1
    return linked, index


def _keeper(index: Index) -> str:
    """LLVM would drop the linkonce definitions that nothing uses yet, though a later source may."""
    kept = [f"ptr @{e.token}" for e in index if e.linkage.startswith("linkonce")]
    if not kept:
        return ""
    return f"\n@{KEEPER} = appending global [{len(kept)} x ptr] [{', '.join(kept)}]"


def _linked(texts: list[str]) -> tuple[LlvmModule, Index]:
    module = LlvmModule(texts[0], alone=True)
    try:
        module.link_in(texts[1:])
        index = Index(module.text())
    except CompileError as error:
        module.close()
        failure = LinkError(f"{_UNLINKABLE}: {error}")
        vars(failure)["source"] = getattr(error, "source", None)
        raise failure from None
    if KEEPER in index.entities:
        index.remove(index.entities[KEEPER])
    return module, index


_Typed = tuple[Entity, str]  # with its prototype


class _Symbols:
    """What each source defines for the others, and what it needs from them."""

    def __init__(self) -> None:
        self._defined: dict[str, _Typed] = {}
        self._needed: list[tuple[int, _Typed]] = []

    def add(self, number: int, index: Index) -> None:
        entities = index
        called = {token for each in entities for token in _CALLED.findall(each.body)}
        ignored = _results_ignored(index)
        for entity in entities:
            if entity.is_local or entity.is_special or entity.token.isdecimal():
                continue
            typed = entity.copy(body=""), types.prototype(index, entity)
            if entity.token in ignored:
                self._needed.append((number, (typed[0], "void(...)")))
            elif entity.token in called or entity.is_variable:
                self._needed.append((number, typed))
            if entity.is_defined:
                self._define(typed)

    def _define(self, typed: _Typed) -> None:
        entity = typed[0]
        earlier = self._defined.setdefault(entity.name, typed)[0]
        if earlier is not entity and not entity.linkage:
            if not earlier.linkage:
                raise LinkError(
                    f"{_UNLINKABLE}: {entity.name!r} is multiply defined", [entity.name]
                )
            self._defined[entity.name] = typed

    def pairs(self) -> list[tuple[int, _Typed, _Typed]]:
        return [
            (number, typed, self._defined[typed[0].name])
            for number, typed in self._needed
            if typed[0].name in self._defined
        ]


def _results_ignored(index: Index) -> set[str]:
    """The functions with no prototype whose result nothing uses. C only assumes that it is int."""
    called, used = set(), set()
    for function in index.functions():
        if " (...) @" in function.body:
            mentions = collections.Counter(lexer.LOCAL.findall(function.body))
            for result, token in _LOOSE_CALL.findall(function.body):
                called.add(token)
                if mentions[result] > 1:
                    used.add(token)
    return called - used


def _check_use(declared: _Typed, defined: _Typed) -> None:
    (ours, our_type), (theirs, their_type) = declared, defined
    if ours.is_thread_local != theirs.is_thread_local:
        raise LinkError(
            f"{ours.name} is thread-local in one source and not in another", [ours.name]
        )
    if our_type and their_type and not _can_work(our_type, their_type):
        raise SignatureError(
            f"it calls {ours.name} as {our_type}, but that is defined as {their_type}"
        )


def _can_work(caller: str, callee: str) -> bool:
    """C lets them differ in number, width and sign, but each value needs the right register."""
    ours, theirs = _registers(caller), _registers(callee)
    if ours[0] and theirs[0] and ours[0] != theirs[0]:
        return False
    for one, other in zip(ours[1:], theirs[1:], strict=False):
        if not (one and other):
            break  # after an aggregate, positions say nothing
        if one != other:
            return False
    return True


def _registers(prototype: str) -> list[str]:
    """For the result and each parameter: "integer", a floating-point type, or "" if unknown."""
    result, _, parameters = prototype.partition("(")
    kinds = []
    for each in (result, *lexer.split(parameters, ",")):
        words = (
            [] if "(" in each else [word for word in lexer.words(each) if not word.endswith("cc")]
        )
        kind = words[0] if words else ""
        kinds.append(
            "integer" if _IN_INTEGER_REGISTERS.fullmatch(kind) else kind * (kind in _FLOATS)
        )
    return kinds
