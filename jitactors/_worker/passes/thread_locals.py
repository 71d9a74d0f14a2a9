"""Lower thread-local variables to calls, which suits every TLS model and every platform.

A variable's name comes to stand for its descriptor, an ordinary global that builds share and that
modules can import. glue/threads.ll turns a descriptor into the calling thread's copy.
"""

import re

from ..._protocol.data_layout import DataLayout
from ..._protocol.glue_keys import RUNTIME
from ..._protocol.patterns import pattern
from .. import support
from ..ir import lexer, pieces, types
from ..ir.constants import VALUE, Hoister
from ..ir.index import Entity, Index

_DESCRIPTOR = "{ i64, i64, i64, ptr, ptr }"
_ADDRESS = RUNTIME + "address"
_MODEL = pattern(r"thread_local(?:\(\w+\))? |(?:local_)?unnamed_addr ")
_INTRINSIC = pattern(rf"@llvm\.threadlocal\.address\.p0\(ptr [^@%\n]*@({lexer.NAME})\)")
_ANY_INTRINSIC = "@llvm.threadlocal.address.p0("
_ALL_ZEROS = pattern(r".* (?:zeroinitializer|undef|poison|null|0|false)")


def lower(index: Index) -> list[Entity]:
    """Return the variables and aliases, which are now descriptors."""
    found = [each for each in index.entities.values() if each.is_thread_local]
    if not found:
        return []
    index.is_edited = True
    with_offsets = [each for each in found if _has_offset(index, each)]
    pieces.bypass_aliases(index, with_offsets)
    for entity in with_offsets:
        del index.entities[entity.token]
        found.remove(entity)
    for entity in found:
        entity.middle = _MODEL.sub("", entity.middle)
        if entity.is_variable:
            _describe(index, entity)
    tokens = {each.token for each in found}
    for function in index.functions():
        if not tokens.isdisjoint(function.references):
            function.set_text(function.after, _lowered(function.body, tokens))
    attributes = "nounwind willreturn speculatable memory(none)"  # as the intrinsic has them
    index.add(Entity("declare", "", "", "ptr ", _ADDRESS, f"(ptr) {attributes}"))
    index.add(Entity("global", "external", "", "", support.THREAD_LOCAL_OWNER, "i8"))
    return found


def _has_offset(index: Index, entity: Entity) -> bool:
    """Whether it is an alias that points into a variable, perhaps through other aliases."""
    while entity.kind == "alias" and not entity.after.endswith(")"):
        entity = index.entities[next(iter(entity.references))]
    return entity.kind == "alias"


def _describe(index: Index, variable: Entity) -> None:
    variable.kind = "global"
    if not variable.is_defined:
        variable.linkage = variable.linkage.replace("available_externally", "external")
        variable.set_text(_DESCRIPTOR, "")
        return
    kind, value, initial = types.variable_type(variable), types.initial_value(variable), "null"
    if not _ALL_ZEROS.fullmatch(value):
        token = f"jitactors.initial.{len(index.entities)}"
        initial = "@" + index.add(Entity("constant", "private", "", "", token, value)).token
    size, natural, _ = DataLayout(index.types, 16).of(kind)
    alignment = max(types.alignment(variable) or natural, 16)
    fields = (
        f"i64 0, i64 {size or 1}, i64 {alignment}, ptr {initial}, ptr @{support.THREAD_LOCAL_OWNER}"
    )
    variable.linkage = variable.linkage.replace("common", "weak")
    variable.set_text(f"{_DESCRIPTOR} {{ {fields} }}", "")


def _lowered(body: str, tokens: set[str]) -> str:
    """Older IR uses a variable directly. That address is worked out once, at the entry."""
    hoister, copies = Hoister("local"), dict[str, str]()

    def copy(found: re.Match[str]) -> str:
        if found[1] in tokens and found[1] not in copies:
            copies[found[1]] = hoister.let(f"call ptr @{_ADDRESS}(ptr {found[0]})")
        return copies.get(found[1], found[0])

    def lower_line(line: str) -> str:
        if _INTRINSIC.search(line):
            return _INTRINSIC.sub(rf"@{_ADDRESS}(ptr @\1)", line)
        line = lexer.GLOBAL.sub(copy, line)
        if _ANY_INTRINSIC in line:  # of an alias with an offset, which is the address already
            line = line.replace(_ANY_INTRINSIC, "@llvm.launder.invariant.group.p0(")
        return hoister.hoist(line, lambda _: False) if VALUE in line else line

    lines = [lower_line(line) if "@" in line else line for line in body.split("\n")]
    body, hoister.instructions = "\n".join(lines), [f"\n {e}" for e in hoister.instructions]
    return hoister.prepend(body)


def pin_thread_routines(index: Index) -> None:
    """An export's address follows `replace`, but a thread must start and end in its own program.

    A detour cannot see to that, since it knows only the thread that runs the constructors.
    """
    for callee in [each for each in index.entities.values() if each.kind == "declare"]:
        if routine := support.thread_routine(callee.name):
            _wrap_arguments(index, callee, *routine)


def _wrap_arguments(index: Index, callee: Entity, position: int, result: str) -> None:
    def wrap(call: re.Match[str]) -> str:
        arguments = list(lexer.split(call[1], ","))
        token = arguments[position].rpartition(" @")[2] if position < len(arguments) else ""
        if token not in index.entities or not _is_export(index, index.entities[token]):
            return call[0]
        wrapper = _add_wrapper(index, token, result)
        before = arguments[position].removesuffix(token)
        return call[0].replace(
            ", ".join(arguments[: position + 1]),
            ", ".join([*arguments[:position], before + wrapper.token]),
            1,
        )

    calls = re.compile(rf"@{re.escape(callee.token)}\((.*)")
    for function in index.functions():
        if callee.token in function.references:
            function.set_text(function.after, calls.sub(wrap, function.body))


def _is_export(index: Index, entity: Entity) -> bool:
    is_hidden = entity.is_local or entity.linkage.startswith("linkonce")
    return index.aliasee(entity).kind == "define" and entity.is_defined and not is_hidden


def _add_wrapper(index: Index, token: str, result: str) -> Entity:
    name = f"jitactors.routine.{len(index.entities)}"
    wrapper = Entity("define", "internal", "", f"{result} ", name, "(ptr %argument) {")
    call = f"call {result} @{token}(ptr %argument)"
    lines = [call, "ret void"] if result == "void" else [f"%result = {call}", "ret ptr %result"]
    wrapper.body, index.is_edited = "".join(f"\n  {line}" for line in lines), True
    return index.add(wrapper)
