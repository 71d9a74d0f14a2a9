"""Take a source as people save it, and return a verified module for this machine."""

import codecs
import re
import unicodedata

from .._errors import CompileError
from .._link.host import HOST
from . import old_syntax
from .llvm import Context, Module, ParseError

_BITCODE_MAGIC = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")
_WIDE_ENCODINGS = (  # UTF-32's little-endian mark starts with UTF-16's, so it comes first
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)
# LLVM takes these three directives only before everything else.
_PREAMBLE = re.compile(
    r'(?:\s+|;[^\n]*|(?:source_filename|target\s+(?:triple|datalayout))\s*=\s*"[^"]*")*+', re.ASCII
)
_PREAMBLE_ITEM = re.compile(r';[^\n]*|target\s+(triple|datalayout)\s*=\s*"([^"]*)"|"[^"]*"')
_STRING_OR_COMMENT = re.compile(r'"[^"]*"|;[^\n]*')
_UNDECODED = re.compile("[\ud800-\udfff]")
_FILE_NAME = re.compile(r"[^\n;{}=]+\.(?:ll|bc)\s*")
_FOREIGN_SYSTEM = re.compile(
    r"windows|win32|mingw|cygwin|darwin|macos|ios|bsd|solaris|fuchsia|uefi|x32|ilp32"
)
_MAX_QUOTE = 200


def read(context: Context, source: str | bytes) -> Module:
    if isinstance(source, bytes) and source.startswith(_BITCODE_MAGIC):
        try:
            return read(context, _disassemble(source))
        except CompileError as error:  # a position in our own disassembly would mislead
            raise CompileError(re.sub(r"^line \d+, column \d+: ", "", str(error))) from None
    text = _clean(source if isinstance(source, str) else _decode(source))
    try:
        # The parser must see the layout: it folds offsets and picks alignments as it goes.
        module = _parse(context.header + _without_target(context, text))
    except ParseError as error:
        raise _located(text, error) from None
    if flaw := module.flaw():
        module.close()
        raise _invalid(text, flaw)
    return module


def _parse(text: str) -> Module:
    try:
        return Module(text)
    except ParseError:
        if (upgraded := old_syntax.upgraded(text)) == text:
            raise
    return Module(upgraded)


def _disassemble(bitcode: bytes) -> str:
    try:
        module = Module(bitcode)
    except ParseError as error:
        raise CompileError(
            f"the bitcode is truncated, damaged or from a newer LLVM: {error.message}"
        ) from None
    with module:
        if flaw := module.flaw():
            raise CompileError(f"invalid IR: {_shortened(flaw, 5 * _MAX_QUOTE)}")
        return module.text()


def _decode(data: bytes) -> str:
    for marks, encoding in _WIDE_ENCODINGS:
        if data.startswith(marks):
            try:
                return data.decode(encoding)
            except UnicodeDecodeError as error:
                raise CompileError(f"the source is not valid {encoding.upper()}: {error}") from None
    if data.startswith(b"\x7fELF"):
        raise CompileError("the source is an ELF file, not LLVM IR or bitcode")
    return data.decode("utf-8", "surrogateescape")


def _clean(text: str) -> str:
    text = text.removeprefix("\ufeff")
    if "\r" in text:
        text = text.replace("\r\n" if "\n" in text else "\r", "\n")
    if (index := text.find("\0")) >= 0:
        hint = "; if it is UTF-16, save it as UTF-8" if index < 2 else ""
        raise _error_at_index(text, index, f"the source has a NUL byte{hint}")
    if not text.isascii() and _UNDECODED.search(text):
        # In a comment the encoding does not matter. Anywhere else we would have to guess it.
        text = _STRING_OR_COMMENT.sub(
            lambda found: found[0] if found[0][0] == '"' else _UNDECODED.sub("?", found[0]), text
        )
        if found := _UNDECODED.search(text):
            message = "a byte outside any comment is not UTF-8; save the file as UTF-8"
            raise _error_at_index(text, found.start(), message)
    return text


def _without_target(context: Context, text: str) -> str:
    """Check the triple and layout, and blank them out so that every position stays the same."""

    def blank(found: re.Match[str]) -> str:
        if found[1] is None:
            return found[0]
        check = _triple_problem if found[1] == "triple" else _layout_problem
        if found[2] and (problem := check(context, found[2])):
            raise _error_at_index(text, found.start(), f"the {found[1]} {problem}")
        return re.sub(r"[^\n]", " ", found[0])

    preamble = _PREAMBLE.match(text)
    end = preamble.end() if preamble else 0
    if end == len(text):
        raise CompileError("the source is empty: it defines nothing")
    return _PREAMBLE_ITEM.sub(blank, text[:end]) + text[end:] if "target" in text[:end] else text


def _triple_problem(context: Context, triple: str) -> str | None:
    architecture, _, rest = triple.partition("-")
    if architecture not in (*HOST.names, "unknown"):
        return f"is for another architecture, and this machine is {context.triple}"
    if _FOREIGN_SYSTEM.search(rest):
        return f"is for another system's ABI, and this machine is {context.triple}"
    return None


def _layout_problem(context: Context, layout: str) -> str | None:
    """Older layouts for this target differ in what they leave out, not in these."""
    ours = context.layout.split("-")
    for item in layout.split("-"):
        if item == "E":
            return "is big-endian, and this machine is little-endian"
        if re.match(r"p0?:(?!64)", item):
            return "does not have 64-bit pointers, as this machine does"
        if re.match(r"[if]64:(?!64)", item) or (re.match(r"m:|n\d", item) and item not in ours):
            return f"is another target's: it has {item}, and this machine's is {context.layout}"
    return None


def _located(text: str, error: ParseError) -> CompileError:
    if len(text) < 4096 and _FILE_NAME.fullmatch(text):
        return CompileError(
            f"the source looks like a file name, not IR; pass pathlib.Path({text.strip()!r})"
        )
    if error.line is None or error.column is None:
        return CompileError(error.message)
    lines = text.split("\n")
    number = min(max(error.line - 1, 1), len(lines))  # less the header that we put in front
    line = lines[number - 1]
    column = len(line.encode()[: error.column - 1].decode(errors="ignore"))  # LLVM counts bytes
    message = error.message
    if "no longer supported" in message:
        message += "; pass this older IR as bitcode, which LLVM can upgrade"
    if not (character := line[column : column + 1]).isascii():
        name = unicodedata.name(character, "unnamed")
        message += f" (found U+{ord(character):04X}, {name})"
    return _error_at(line, number, column + 1, message)


def _invalid(text: str, flaw: str) -> CompileError:
    """The verifier gives no position, but it quotes instructions: look for one of those."""
    message = f"invalid IR: {_shortened(flaw, 5 * _MAX_QUOTE)}"
    for quoted in flaw.split("\n")[1:3][::-1]:
        quoted = quoted.strip()
        if " " in quoted and text.count(quoted) == 1:
            return _error_at_index(text, text.index(quoted), message)
    return CompileError(message)


def _error_at_index(text: str, index: int, message: str) -> CompileError:
    start = text.rfind("\n", 0, index) + 1
    end = text.find("\n", index)
    line = text[start : end if end >= 0 else len(text)]
    return _error_at(line, text.count("\n", 0, index) + 1, index - start + 1, message)


def _error_at(line: str, number: int, column: int, message: str) -> CompileError:
    skipped = max(0, column - _MAX_QUOTE // 2) if len(line) > _MAX_QUOTE else 0
    quote = _shortened(line[skipped:], _MAX_QUOTE).replace("\t", " ")
    quote = "".join(each if each.isprintable() else "?" for each in quote)
    caret = " " * (column - 1 - skipped) + "^"
    return CompileError(
        f"line {number}, column {column}: {message}\n  {quote}\n  {caret}", number, column
    )


def _shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[:limit] + "..."
