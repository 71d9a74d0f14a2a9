"""Prototypes, and the questions that passes ask about types."""

import functools
import re

from ..._protocol.data_layout import DataLayout
from ..._protocol.patterns import pattern
from . import lexer
from .entities import Entity
from .index import Index

# The attributes that change how a value is passed.
_ABI_ATTRIBUTES = (
    *("zeroext", "signext", "inreg", "nest", "byval(", "byref(", "sret(", "inalloca("),
    *("preallocated(", "swiftself", "swiftasync", "swifterror"),
)
_COPIED = pattern(r"(byval|sret)\(((?:[^()]|\(\d+\))*)\) align (\d+)")
_STACK_ALIGNMENT = pattern(r" alignstack\((\d+)\)")
_VECTOR = pattern(r"<(\d+) x (\w+)>")
_ONLY_ZEROS = pattern(r".* (?:zeroinitializer|undef|poison|null|0|false)")
_MAX_TYPE_TEXT = 4096
# Each starts with a literal, which makes a search many times quicker.
_WIDE_INTEGER, _LONG_VECTOR, _LONG_ARRAY = map(
    pattern, (r" i(\d{3,})\b", r"<\d{3,} x ", r"\[\d{5,} x ")
)
_ADDRESS_ARITHMETIC = pattern(r" = getelementptr .*")
_COUNT_OR_ALIGNMENT = pattern(r" al(?:loca \w+, i|ign \d{3})")


def as_function(ifunc: Entity) -> Entity:
    """Return a declaration to call an IFUNC by. If its type is no function's, any call will do."""
    result, found, parameters = ifunc.initial_value.rpartition(" (")
    if not (found and parameters.endswith(")")):
        result, parameters = "void", "...)"
    return ifunc.copy(kind="declare", linkage="", middle=result + " ", after="(" + parameters)


def prototype(index: Index, entity: Entity) -> str:
    """A function's type with what affects its calls, as "i8 signext(ptr, i64)"; "" for data."""
    if entity.kind == "alias" and index.aliasee(entity).kind in ("define", "ifunc"):
        entity = index.aliasee(entity)
    if entity.kind == "ifunc":
        entity = as_function(entity)
    if not entity.is_function:
        return ""
    text = _prototype(entity.middle, entity.after)
    # Struct names differ from one module to the next, so spell the structs out.
    while "%" in text and len(text) < _MAX_TYPE_TEXT:
        text = lexer.LOCAL.sub(lambda found: index.types.get(found[0], "opaque"), text)
    return _COPIED.sub(_without_usual_alignment, text) if " align " in text else text


def _without_usual_alignment(found: re.Match[str]) -> str:
    """Drop the alignment of a `byval` or an `sret`, unless it changes the call."""
    least = 8 if found[1] == "byval" else 1
    usual = max(DataLayout({}).of(found[2])[1], least)
    matters = max(int(found[3]), least) != usual if found[1] == "byval" else int(found[3]) > usual
    return found[0] if matters else f"{found[1]}({found[2]})"


def parameter_names(index: Index, entity: Entity) -> str:
    """The names of a function's parameters, with commas. One that Python cannot use is empty."""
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
    parameters = [_typed(*lexer.words(each)) for each in lexer.split(after[1:], ",")]
    head = f"{lexer.convention(before)} {_typed(result, *attributes)}".lstrip()
    return f"{head}({', '.join(parameters)})"


def _typed(kind: str, *attributes: str) -> str:
    kept = [each for each in attributes if each.startswith(_ABI_ATTRIBUTES)]
    is_in_memory = bool(kept) and kept[-1].startswith(("byval(", "sret("))
    if is_in_memory and "align" in attributes:
        kept += "align", attributes[attributes.index("align") + 1]
    # Every slot of the stack is aligned to 8 bytes, unless `byval` asks for more.
    if (found := _STACK_ALIGNMENT.search(" " + " ".join(attributes))) and (
        int(found[1]) > 8 or is_in_memory
    ):
        kept.append(found[0].lstrip())
    return " ".join([kind, *kept])


def copied_types(call: str) -> list[str]:
    """The types of a call's `byval` arguments."""
    return [next(lexer.split(each, ",")) for each in call.split(" byval(")[1:]]


def lanes(kind: str) -> int:
    """The length of a fixed vector, and 0 for any other type."""
    found = _VECTOR.fullmatch(kind)
    return int(found[1]) if found else 0


def has_special_vectors(text: str) -> bool:
    """Whether the registers for one of its vectors depend on the processor's features."""
    return any(
        element == "i1" or int(count) * DataLayout({}).of(element)[0] > 16
        for count, element in _VECTOR.findall(text)
    )


def has_huge_types(text: str) -> bool:
    """Whether it has integers over 128 bits, or very long vectors or arrays, which slow LLVM."""
    if " x " in text and (_LONG_VECTOR.search(text) or _LONG_ARRAY.search(text)):
        return True
    return any(int(bits) > 128 for bits in _WIDE_INTEGER.findall(text))


def has_only_scalars(index: Index, function: Entity) -> bool:
    """Whether no value or local variable in it takes over 16 bytes, or is over-aligned."""
    text = f" {function.middle}{function.after[:-1].replace('(', ' ')}{function.body}"
    if "<" in text or _WIDE_INTEGER.search(text):
        return False
    text = _ADDRESS_ARITHMETIC.sub("", text)  # which names a type, and has no value of it
    if "{" in text or " x " in text:
        return False
    if index.types and any(each in index.types for each in lexer.LOCAL.findall(text)):
        return False
    return not _COUNT_OR_ALIGNMENT.search(text)


def is_all_zeros(variable: Entity) -> bool:
    return bool(_ONLY_ZEROS.fullmatch(variable.initial_value))
