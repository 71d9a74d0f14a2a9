"""Take a source as people save it, and return a verified module for this machine."""

import codecs
import contextlib
import functools
import re
import unicodedata

from ..._errors import CompileError
from ..._platform.host import HOST, SYSTEM
from ..._protocol.patterns import pattern
from ..llvm.binding import LLVM_VERSION, Context, LlvmModule, ParseError
from . import lexer, older_ir
from .index import Index
from .metadata import DEBUG_FLAG

_BITCODE_MAGIC = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")
_WIDE_ENCODINGS = (  # UTF-32's little-endian mark starts with UTF-16's, so it comes first
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)
_UNDECODED = pattern("[\ud800-\udfff]")
_FILE_NAME = pattern(r"[^\n;{}=]+\.(?:ll|bc)\s*")
_C_SOURCE = pattern(r"^(?:#include\b|(?:int|long|void|double) \w+\()", re.MULTILINE)
_PYTHON_SOURCE = pattern(r"^[ \t]*(?:def \w+\(|lambda\b[^:\n]*: )", re.MULTILINE)
_SYSTEM_WORDS = pattern(
    r"linux|windows|win32|mingw|cygwin|darwin|macos|ios|bsd|solaris|fuchsia|uefi|x32|ilp32"
)
_MAY_BE_EXTENDED = pattern(r"\bi(?!32|64)")
_MAX_QUOTE = 200
_RETIRED_ADVICE = (
    f"LLVM {LLVM_VERSION} takes no such expression in a global's initialiser, as text or as "
    "bitcode, so compute the value in a constructor"
)


def read(context: Context, source: str | bytes, verifies: bool = True) -> tuple[LlvmModule, Index]:
    """Return a source's module, for the caller to close, and its model."""
    module, text, layout = parse(context, source)
    try:
        if verifies:
            _verify(context, module, text)
        printed = module.text()
        if text is None:
            layout = _check_target(context, printed, is_located=False)[1]
        index = _index(printed, is_bitcode=text is None)
        older_ir.check_layout(index, layout, source if text is None else None)
        if text is None:
            module.set_target(context.triple, context.layout)
            index.edits += layout != context.layout  # so that the parser picks alignments again
    except BaseException:
        module.close()
        raise
    return module, index


def parse(context: Context, source: str | bytes) -> tuple[LlvmModule, str | None, str]:
    """An unverified module. For text, also the text as it was read, and the layout it named."""
    if isinstance(source, bytes) and source.startswith(_BITCODE_MAGIC):
        return _parse_bitcode(source), None, ""
    text = _clean(source if isinstance(source, str) else _decode(source))
    untargeted, layout = _check_target(context, text, is_located=True)
    older_ir.check_coroutines(text)
    try:
        # The parser must see the layout: it folds offsets and picks alignments as it goes.
        return _parse_text(context.header + lexer.without_quotes_in_keys(untargeted)), text, layout
    except ParseError as error:
        raise _located(text, error) from None


def may_have_debug_information(source: str | bytes) -> bool:
    """Look for the flag without parsing the source. Bitcode holds its name as plain bytes."""
    return DEBUG_FLAG in source if isinstance(source, str) else DEBUG_FLAG.encode() in source


def verdict(context: Context, source: str | bytes) -> tuple[bool, list[tuple[str, str]]]:
    """Whether it is valid, and the exports whose prototype is sure to be their type."""
    with parse(context, source)[0] as module:
        defined = [each for each in module.values(functions=True) if not each.is_declaration]
        typed = [(e.name, e.type.replace(" (", "(")) for e in defined if e.linkage == "external"]
        return not module.flaw(), [each for each in typed if not _MAY_BE_EXTENDED.search(each[1])]


def _parse_text(text: str) -> LlvmModule:
    try:
        return LlvmModule(text)
    except ParseError:
        if (upgraded := older_ir.upgraded(text)) is None:
            raise
    return LlvmModule(upgraded)


def _parse_bitcode(bitcode: bytes) -> LlvmModule:
    try:
        older_ir.check_coroutines(bitcode)
        return LlvmModule(bitcode)
    except ParseError as error:
        if "unsupported constant expression" in error.message:
            raise CompileError(f"{error.message}; {_RETIRED_ADVICE}") from None
        raise CompileError(
            f"the bitcode is truncated, damaged or from a newer LLVM than {LLVM_VERSION}, which "
            f"this is: {error.message}"
        ) from None


def _verify(context: Context, module: LlvmModule, text: str | None) -> None:
    """Refuse an invalid module. Like LLVM's own tools, drop debug information that is invalid."""
    if (flaw := module.flaw()) and "!DI" in module.text():
        context.strip_debug_information(module)
        flaw = module.flaw()
    if flaw:
        raise _invalid(text or "", flaw)


def _index(printed: str, is_bitcode: bool) -> Index:
    if not is_bitcode:
        return Index(printed)
    with contextlib.suppress(ValueError):
        if printed.count('"') % 2 == 0:
            return Index(printed)
    raise CompileError("an attribute's key has a quote in it; pass this IR as text")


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
        text = lexer.without_comments(text)
        if found := _UNDECODED.search(text):
            message = "a byte outside any comment is not UTF-8; save the file as UTF-8"
            raise _error_at_index(text, found.start(), message)
    return text


def _check_target(context: Context, text: str, is_located: bool) -> tuple[str, str]:
    """Return the text with its triple and layout blanked out, and the layout."""
    targets, end = lexer.preamble(text)
    if end == len(text) and is_located:
        raise CompileError("the source is empty: it defines nothing")
    pieces, position, layout = [], 0, ""
    for which, value, start, end in targets:
        check = _triple_problem if which == "triple" else _layout_problem
        if value and (problem := check(context, value)):
            message = f"the {which} {problem}"
            raise _error_at_index(text, start, message) if is_located else CompileError(message)
        layout = value if which == "datalayout" else layout
        pieces += [text[position:start], lexer.blank(text[start:end])]
        position = end
    return "".join([*pieces, text[position:]]) if pieces and is_located else text, layout


def _triple_problem(context: Context, triple: str) -> str | None:
    architecture, _, rest = triple.partition("-")
    if architecture not in (*HOST.names, "unknown"):
        return f"is for another architecture, and this machine is {context.triple}"
    if not set(_SYSTEM_WORDS.findall(rest)).issubset(SYSTEM.triple_words):
        return f"is for another system's ABI, and this machine is {context.triple}"
    return None


@functools.lru_cache(maxsize=16)
def _layout_problem(context: Context, layout: str) -> str | None:
    """Say how a layout is another target's. Older ones for this target only leave items out."""
    try:
        LlvmModule(f"target datalayout = {lexer.quoted(layout)}").close()
    except ParseError as error:
        return f"is malformed: {error.message}"
    ours = [*context.layout.split("-"), SYSTEM.mangling]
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
    if "top-level entity" in error.message and _C_SOURCE.search(text):
        error.message += "; this looks like C, which `clang -c -emit-llvm` turns into IR"
    elif "define " not in text and _PYTHON_SOURCE.search(text):
        error.message += "; this looks like Python, so pass the function to jitactors.kernel()"
    if error.line is None or error.column is None:
        return CompileError(error.message)
    lines = text.split("\n")
    number = min(max(error.line - 1, 1), len(lines))  # less the header that we put in front
    line = lines[number - 1]
    column = len(line.encode()[: error.column - 1].decode(errors="ignore"))  # LLVM counts bytes
    message = error.message
    if "no longer supported" in message:
        in_initialiser = line.startswith("@")
        message += f"; {_RETIRED_ADVICE}" if in_initialiser else "; pass this older IR as bitcode"
    elif "!llvm.ident" in text or "source_filename" in text:  # then a compiler wrote it
        message += f" (this is LLVM {LLVM_VERSION}, which may not read a newer LLVM's IR)"
    if not (character := line[column : column + 1]).isascii():
        name = unicodedata.name(character, "unnamed")
        message += f" (found U+{ord(character):04X}, {name})"
    return _error_at(line, number, column + 1, message)


def _invalid(text: str, flaw: str) -> CompileError:
    """Make the verifier's error. It gives no position, so look for an instruction it quotes."""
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
