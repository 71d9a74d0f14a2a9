"""The types of entities, and the parts of their first lines."""

import functools
import re

from ..._protocol.data_layout import DataLayout
from ..._protocol.patterns import pattern
from . import lexer
from .index import Entity, Index

# The attributes that change how a value is passed.
_ABI_ATTRIBUTES = (
    *("zeroext", "signext", "inreg", "nest", "byval(", "byref(", "sret(", "inalloca("),
    *("preallocated(", "swiftself", "swiftasync", "swifterror"),
)
_CONVENTION = pattern(r"\w*cc|cc ?\d+|\w+_(?:kernel|func|pcs\w*)")
_AFTER_PARAMETERS = pattern(r"(?: (?:local_)?unnamed_addr)?(?: addrspace\(\d+\))?")
_ATTRIBUTE_GROUP = pattern(r"(?: #\d+)?")
_ALIGNMENT = pattern(r" align (\d+)")
_COPIED = pattern(r"(byval|sret)\(((?:[^()]|\(\d+\))*)\) align (\d+)")
_MAX_TYPE_TEXT = 4096


def prototype(index: Index, entity: Entity) -> str:
    """A function's type with what affects its calls, as "i8 signext(ptr, i64)"; "" for data."""
    if entity.kind == "alias" and index.aliasee(entity).kind in ("define", "ifunc"):
        entity = index.aliasee(entity)
    if entity.is_function:
        text = _prototype(entity.middle, entity.after)
    elif entity.kind == "ifunc":
        result, _, parameters = next(lexer.split(entity.after, ",")).rpartition(" (")
        text = _prototype(result, "(" + parameters)
    else:
        return ""
    # Struct names differ from one module to the next, so spell the structs out.
    while "%" in text and len(text) < _MAX_TYPE_TEXT:
        text = lexer.LOCAL.sub(lambda found: index.types.get(found[0], "opaque"), text)
    return _COPIED.sub(_without_usual_alignment, text) if " align " in text else text


def _without_usual_alignment(found: re.Match[str]) -> str:
    """Only one that differs from the type's own changes the call."""
    least = 8 if found[1] == "byval" else 1
    usual = max(DataLayout({}, 16).of(found[2])[1], least)
    matters = max(int(found[3]), least) != usual if found[1] == "byval" else int(found[3]) > usual
    return found[0] if matters else f"{found[1]}({found[2]})"


def parameter_names(index: Index, entity: Entity) -> str:
    """With commas between them. One that Python could not use is left empty."""
    function = index.aliasee(entity)
    return _parameter_names(function.after) if function.is_function else ""


@functools.lru_cache(maxsize=1024)
def _parameter_names(after: str) -> str:
    tokens = [each.rpartition(" %")[2] for each in lexer.split(after[1:], ",")]
    names = [lexer.name_of(each) if each else "" for each in tokens]
    return ",".join([each if each.isidentifier() else "" for each in names]).rstrip(",")


@functools.lru_cache(maxsize=1024)
def _prototype(before: str, after: str) -> str:
    *attributes, result = lexer.words(before)
    convention = [each + " " for each in attributes if _CONVENTION.fullmatch(each)]
    parameters = [_typed(*lexer.words(each)) for each in lexer.split(after[1:], ",")]
    return f"{''.join(convention)}{_typed(result, *attributes)}({', '.join(parameters)})"


def _typed(kind: str, *attributes: str) -> str:
    kept = [each for each in attributes if each.startswith(_ABI_ATTRIBUTES)]
    if "align" in attributes and kept and kept[-1].startswith(("byval(", "sret(")):
        kept += "align", attributes[attributes.index("align") + 1]
    return " ".join([kind, *kept])


@functools.lru_cache(maxsize=1024)
def function_parts(after: str) -> tuple[str, str, str]:
    """Its parameters; its attribute group, such as " #3"; and the rest."""
    found = _AFTER_PARAMETERS.match(after, len(next(lexer.split(after, " "))))
    assert found
    group = _ATTRIBUTE_GROUP.match(after, found.end())
    assert group
    return after[: found.end()], group[0], after[group.end() :]


def with_attributes(function: Entity, attributes: str) -> str:
    """Its `after`, with these function attributes too."""
    parameters, group, rest = function_parts(function.after)
    return parameters + group + attributes + rest


def variable_type(variable: Entity) -> str:
    return next(lexer.words(variable.after))


def initial_value(variable: Entity) -> str:
    """With its type in front."""
    return next(lexer.split(variable.after, ","))


def alignment(entity: Entity) -> int | None:
    """The one that it asks for."""
    if " align " not in entity.after:
        return None
    found = _ALIGNMENT.findall(
        function_parts(entity.after)[2] if entity.is_function else entity.after
    )
    return int(found[0]) if found else None
