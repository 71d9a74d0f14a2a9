"""The types of entities, and the parts of their first lines."""

import functools
import re
from collections.abc import Mapping

from ..._protocol.image import round_up
from . import lexer
from .index import Entity, Index

# The attributes that change how a value is passed.
_ABI_ATTRIBUTES = (
    *("zeroext", "signext", "inreg", "nest", "byval(", "byref(", "sret(", "inalloca("),
    *("preallocated(", "swiftself", "swiftasync", "swifterror"),
)
_CONVENTION = re.compile(r"\w*cc|cc ?\d+|\w+_(?:kernel|func|pcs\w*)")
_AFTER_PARAMETERS = re.compile(r"(?: (?:local_)?unnamed_addr)?(?: addrspace\(\d+\))?")
_ATTRIBUTE_GROUP = re.compile(r"(?: #\d+)?")
_ALIGNMENT = re.compile(r" align (\d+)")
_MAX_TYPE_TEXT = 4096
_FLOAT_SIZES = {"half": 2, "bfloat": 2, "float": 4, "double": 8, "x86_fp80": 16, "fp128": 16}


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
    return text


@functools.lru_cache(maxsize=1024)
def _prototype(before: str, after: str) -> str:
    *attributes, result = lexer.words(before)
    convention = [each + " " for each in attributes if _CONVENTION.fullmatch(each)]
    parameters = [_typed(*lexer.words(each)) for each in lexer.split(after[1:], ",")]
    return f"{''.join(convention)}{_typed(result, *attributes)}({', '.join(parameters)})"


def _typed(kind: str, *attributes: str) -> str:
    return " ".join([kind, *[each for each in attributes if each.startswith(_ABI_ATTRIBUTES)]])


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


class DataLayout:
    """Sizes and offsets on a 64-bit machine, given the alignment of i128."""

    def __init__(self, types: Mapping[str, str], i128_alignment: int) -> None:
        self._types = types
        self._widest = i128_alignment
        self._known: dict[str, tuple[int, int, tuple[int, ...]]] = {}

    def of(self, kind: str) -> tuple[int, int, tuple[int, ...]]:
        """The size, the alignment and the offset of each field."""
        if kind not in self._known:
            self._known[kind] = self._measure(self._types.get(kind, kind))
        return self._known[kind]

    def _measure(self, kind: str) -> tuple[int, int, tuple[int, ...]]:
        if kind.startswith(("{", "<{")):
            return self._struct(kind.lstrip("<")[1:], is_packed=kind[0] == "<")
        if kind[0] in "[<":
            count, _, element = kind[1:-1].removeprefix("vscale x ").partition(" x ")
            size, align, _ = self.of(element)
            size *= int(count)
            return (size, align, ()) if kind[0] == "[" else (size := _power_of_two(size), size, ())
        if kind[0] == "i" and kind[1:].isdecimal():
            size = (int(kind[1:]) + 7) // 8
            align = min(_power_of_two(size), self._widest)
            return round_up(size, align), align, ()
        return (size := _FLOAT_SIZES.get(kind, 8)), size, ()

    def _struct(self, fields: str, is_packed: bool) -> tuple[int, int, tuple[int, ...]]:
        end, largest, offsets = 0, 1, []
        for field in lexer.split(fields, ","):
            size, align, _ = self.of(field)
            align = 1 if is_packed else align
            offsets.append(round_up(end, align))
            end, largest = offsets[-1] + size, max(largest, align)
        return round_up(end, largest), largest, tuple(offsets)


def _power_of_two(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()
