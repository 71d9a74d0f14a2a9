"""The top level of a module, read from the text that LLVM prints for it.

llvmlite hides aliases, calling conventions and return attributes, and cannot remove an attribute.
The printed form shows them all, one entity to a line, with quotes in strings always escaped.
"""

import functools
import re
from collections.abc import Iterator

NAME = r'(?:[-\w$.]+|"[^"]*")'

_LINKAGES = (
    "private|internal|available_externally|linkonce_odr|linkonce|weak_odr|weak|common|appending"
    "|extern_weak|external"
)
_PREFIX = (
    rf"(?:({_LINKAGES}) )?((?:dso_local )?(?:(?:hidden|protected) )?)(?:dll(?:import|export) )?"
)
_FUNCTION = re.compile(rf'(define|declare) (?:!\S+ !\d+ )*{_PREFIX}((?:[^@"]|"[^"]*")*+)@({NAME})')
_GLOBAL = re.compile(rf"@({NAME}) = {_PREFIX}((?:\S+ )*?)(global|constant|alias|ifunc) ", re.ASCII)
_TYPE = re.compile(rf"(%{NAME}) = type (.*)")
_TYPE_NAME = re.compile(rf"%{NAME}")
_PUNCTUATION = re.compile(r'"[^"]*"|[][(){}<>, ]')
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|\\)")
# The attributes that change how a value is passed.
_ABI_ATTRIBUTES = (
    *("zeroext", "signext", "inreg", "nest", "byval(", "byref(", "sret(", "inalloca("),
    *("preallocated(", "swiftself", "swiftasync", "swifterror"),
)
_CONVENTION = re.compile(r"\w*cc|cc ?\d+|\w+_(?:kernel|func|pcs\w*)")
_MAX_TYPE_TEXT = 4096


class Entity:
    """A function, variable, alias or IFUNC. Its line is `before + "@" + token + after`."""

    __slots__ = ("after", "end", "index", "kind", "linkage", "middle", "scope", "token")

    def __init__(
        self, index: int, kind: str, linkage: str, scope: str, middle: str, token: str, after: str
    ) -> None:
        self.index = self.end = index  # the first and last of its lines
        self.kind = kind  # define, declare, global, constant, alias or ifunc
        self.linkage = linkage
        self.scope = scope  # dso_local and visibility
        self.middle = middle
        self.token = token  # the name as printed
        self.after = after

    @property
    def name(self) -> str:
        """The name as an object file has it."""
        if self.token[0] != '"':
            return self.token
        raw = _ESCAPE.sub(
            lambda found: b"\\" if found[1] == b"\\" else bytes.fromhex(found[1].decode()),
            self.token[1:-1].encode(),
        )
        return raw.removeprefix(b"\1").decode("utf-8", "surrogateescape")

    @property
    def is_defined(self) -> bool:
        outside = ("external", "extern_weak", "available_externally")
        return self.kind != "declare" and self.linkage not in outside

    @property
    def is_local(self) -> bool:
        return self.linkage in ("private", "internal")

    @property
    def is_special(self) -> bool:
        return self.token.startswith("llvm.")

    def line(self) -> str:
        prefix = f"{self.linkage} {self.scope}" if self.linkage else self.scope
        if self.kind in ("define", "declare"):
            return f"{self.kind} {prefix}{self.middle}@{self.token}{self.after}"
        return f"@{self.token} = {prefix}{self.middle}{self.kind} {self.after}"


class Outline:
    def __init__(self, text: str) -> None:
        self.lines = text.split("\n")
        self.entities: dict[str, Entity] = {}  # by token
        self.attribute_lines: list[int] = []
        self._types: dict[str, str] = {}
        self.edited = False
        lines, index = self.lines, 0
        while index < len(lines):
            line = lines[index]
            if line.startswith(("define ", "declare ")):
                index = self._add_function(index, line)
            elif line.startswith("@"):
                self._add_global(index, line)
            elif line.startswith("attributes "):
                self.attribute_lines.append(index)
            elif line.startswith("%") and (found := _TYPE.match(line)):
                self._types[found[1]] = found[2]
            index += 1

    def _add_function(self, index: int, line: str) -> int:
        found = _matched(_FUNCTION, line)
        kind, linkage, scope, middle, token = found.groups("")
        entity = Entity(index, kind, linkage, scope, middle, token, line[found.end() :])
        self.entities[token] = entity
        if kind == "define":
            entity.end = self.lines.index("}", index)
        return entity.end

    def _add_global(self, index: int, line: str) -> None:
        found = _matched(_GLOBAL, line)
        token, linkage, scope, middle, kind = found.groups("")
        after = line[found.end() :]
        self.entities[token] = Entity(index, kind, linkage, scope, middle, token, after)

    def rewrite(self, entity: Entity) -> None:
        """Record a change to the entity's fields."""
        self.set_line(entity.index, entity.line())

    def set_line(self, index: int, line: str) -> None:
        if self.lines[index] != line:
            self.lines[index] = line
            self.edited = True

    def text(self) -> str:
        return "\n".join(self.lines)

    def aliasee(self, alias: Entity) -> Entity:
        """What an alias finally names, or the alias itself if that is not a plain symbol."""
        while alias.kind == "alias" and (found := re.search(rf"@({NAME})", alias.after)):
            alias = self.entities[found[1]]
        return alias

    def prototype(self, entity: Entity) -> str:
        """A function's type with what affects its calls, as "i8 signext(ptr, i64)"; "" for data."""
        if entity.kind == "alias" and self.aliasee(entity).kind in ("define", "ifunc"):
            entity = self.aliasee(entity)
        if entity.kind in ("define", "declare"):
            text = _prototype(entity.middle, entity.after)
        elif entity.kind == "ifunc":
            result, _, parameters = next(split(entity.after, ",")).rpartition(" (")
            text = _prototype(result, "(" + parameters)
        else:
            return ""
        # Struct names differ from one module to the next, so spell the structs out.
        while "%" in text and len(text) < _MAX_TYPE_TEXT:
            text = _TYPE_NAME.sub(lambda found: self._types.get(found[0], "opaque"), text)
        return text


def _matched(pattern: re.Pattern[str], line: str) -> re.Match[str]:
    if (found := pattern.match(line)) is None:
        raise ValueError(f"cannot read the line {line[:200]!r}")
    return found


def split(text: str, separator: str) -> Iterator[str]:
    """Split outside brackets and strings, up to the first bracket that was not opened."""
    depth = start = 0
    end = len(text)
    for found in _PUNCTUATION.finditer(text):
        mark = found[0]
        if mark == separator and depth == 0:
            yield text[start : found.start()].strip()
            start = found.end()
        elif mark in "([{<":
            depth += 1
        elif mark in ")]}>" and (depth := depth - 1) < 0:
            end = found.start()
            break
    if rest := text[start:end].strip():
        yield rest


@functools.lru_cache(maxsize=1024)
def closing_parenthesis(after: str) -> int:
    """The index just past the parameter list that `after` starts with."""
    return len(next(split(after, " ")))


def _words(text: str) -> list[str]:
    return list(split(text.replace(" addrspace(", "_addrspace("), " "))


@functools.lru_cache(maxsize=1024)
def _prototype(before: str, after: str) -> str:
    *attributes, result = _words(before)
    convention = [each + " " for each in attributes if _CONVENTION.fullmatch(each)]
    parameters = [_typed(*_words(each)) for each in split(after[1:], ",")]
    return f"{''.join(convention)}{_typed(result, *attributes)}({', '.join(parameters)})"


def _typed(kind: str, *attributes: str) -> str:
    kept = [each for each in attributes if each.startswith(_ABI_ATTRIBUTES)]
    return " ".join([kind.replace("_addrspace(", " addrspace("), *kept])
