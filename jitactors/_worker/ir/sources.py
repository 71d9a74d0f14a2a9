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

_Typed = tuple[Entity, str]  # with its prototype


def read(
    context: Context, sources: tuple[str | bytes, ...], verifies: bool = True
) -> tuple[LlvmModule, Index]:
    """Return the module and its model. An error has the number of its source, as `source`."""
    number = 0
    try:
        if len(sources) == 1:
            return intake.read(context, sources[0], verifies)
        defined, needed, texts = dict[str, _Typed](), list[tuple[int, _Typed]](), []
        for number, source in enumerate(sources):
            module, index = intake.read(context, source)
            with module:
                texts.append(module.text() + _keeper(index))
            needed += [(number, each) for each in _note_symbols(index, defined)]
        for number, declared in needed:  # noqa: B007
            if declared[0].name in defined:
                _check_use(declared, defined[declared[0].name])
    except JitError as error:
        vars(error)["source"] = number
        raise
    return _linked(texts)


def with_pieces(module: LlvmModule, pieces: list[str]) -> tuple[LlvmModule, Index]:
    """The module linked with more IR. This closes it."""
    with module:
        linked, index = _linked([module.text(), *pieces])
    index.edits += 1  # it is no longer the source as it came
    return linked, index


def _keeper(index: Index) -> str:
    """Return IR that keeps the linkonce definitions, which a later source may use, from LLVM."""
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


def _note_symbols(index: Index, defined: dict[str, _Typed]) -> list[_Typed]:
    """Add what a source defines for the others to `defined`. Return what it may need from them."""
    called = {token for each in index for token in _CALLED.findall(each.body)}
    ignored, needed = _results_ignored(index), []
    for entity in index:
        if entity.is_local or entity.is_special or entity.token.isdecimal():
            continue
        typed = entity.copy(body=""), types.prototype(index, entity)
        if entity.token in ignored:
            needed.append((typed[0], "void(...)"))
        elif entity.token in called or entity.is_variable:
            needed.append(typed)
        earlier = defined[entity.name][0] if entity.name in defined else None
        if entity.is_defined and not (earlier and entity.linkage):  # a weak one yields to any
            if earlier and not earlier.linkage:
                message = f"{_UNLINKABLE}: {entity.name!r} is multiply defined"
                raise LinkError(message, [entity.name])
            defined[entity.name] = typed
    return needed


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
    """Whether each value is in the right register. C lets number, width and sign differ."""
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
        words = () if "(" in each else lexer.words(each)
        kind = next((word for word in words if not word.endswith("cc")), "")
        is_integer = _IN_INTEGER_REGISTERS.fullmatch(kind)
        kinds.append("integer" if is_integer else kind * (kind in _FLOATS))
    return kinds
