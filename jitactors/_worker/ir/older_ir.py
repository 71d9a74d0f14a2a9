"""Take the IR of older compilers where LLVM does not, and refuse it where it would go wrong."""

from collections.abc import Iterator

from ..._errors import CompileError
from ..._protocol.data_layout import DataLayout
from ..._protocol.patterns import pattern
from ..llvm import api
from ..llvm.binding import LLVM_VERSION, LlvmModule
from . import lexer
from .constants import RETIRED, ConstantHoister
from .index import Index

_OLD_INRANGE = pattern(r"(?<=, )inrange(?= i\d)")  # only a hint
# `llvm.coro.end` had two arguments up to LLVM 17, and a result up to LLVM 21.
_ARGUMENTS = r"[^,]*,[^,)]*\)" if api.LLVM_RELEASE[0] < 22 else ""
_OLD_END = pattern(rf"(?m)^[^;\n\"]*call i1 @llvm\.coro\.en[d_]\({_ARGUMENTS}")
_WIDE_INTEGER = pattern(r"(?<![\w.])i(?:6[5-9]|[7-9]\d|\d{3,})\b")
# The type that an address is computed in, and what follows it up to a global or the line's end.
_INDEXED = pattern(r"getelementptr [a-z ]*+\(?([{<\[][^@\n]*)")


def upgraded(text: str) -> str | None:
    """Upgrade text, as LLVM does only for bitcode, and keep each line's number. None if no need."""
    text = lexer.escaped(lexer.without_comments(text))
    text, hints = _OLD_INRANGE.subn("       ", text)
    if not RETIRED.search(text):
        return text if hints else None
    first, *functions = ("\n" + text).split("\ndefine ")
    return "\ndefine ".join([first, *map(_without_retired_expressions, functions)])[1:]


def _without_retired_expressions(function: str) -> str:
    start, end = function.find("\n"), function.find("\n}")
    if not 0 <= start < end:
        return function
    hoister = ConstantHoister(function)
    lines = [
        hoister.hoist(line, RETIRED.search) if RETIRED.search(line) else line
        for line in function[start:end].split("\n")
    ]
    on_one_line = "".join(f" {each} " for each in hoister.instructions)
    return function[:start] + lexer.at_entry("\n".join(lines), on_one_line) + function[end:]


def check_coroutines(source: str | bytes) -> None:
    """Refuse text or bitcode with unlowered coroutines of an older clang, on which LLVM aborts."""
    if isinstance(source, bytes):
        if b"llvm.coro.end" not in source:
            return
        # Under another name LLVM reads the intrinsic without trying to upgrade it.
        with LlvmModule(source.replace(b"llvm.coro.end", b"llvm.coro.en_")) as module:
            source = module.text()
    if "@llvm.coro.en" in source and _OLD_END.search(source):
        raise CompileError(
            f"LLVM {LLVM_VERSION} cannot lower the coroutines of an older compiler. Let clang "
            "lower them: use `clang++ -O2 -c -emit-llvm`, without `-Xclang -disable-llvm-passes`"
        )


def check_layout(index: Index, layout: str, bitcode: str | bytes | None) -> None:
    """Refuse a struct that the source's own layout arranges differently from ours.

    On x86-64, LLVM 17 aligns an i128 to 8 bytes, and LLVM 18 to 16. That can move a field.
    """
    if not layout or (bitcode is None and "i128:" in layout):
        return
    structs = [*index.types, *dict.fromkeys(_unnamed_structs(index))]
    if not any(_WIDE_INTEGER.search(index.types.get(each, each)) for each in structs):
        return
    old, new = DataLayout(index.types, 8), index.layout
    moved = next((each for each in structs if old.of(each)[::2] != new.of(each)[::2]), None)
    if moved and not (isinstance(bitcode, bytes) and _spells(bitcode, "i128:128")):
        raise CompileError(
            "the source's data layout aligns i128 to 8 bytes, and this LLVM's to 16, which "
            f"changes the layout of {moved[:200]}; make the IR with clang 18 or later"
        )


def _unnamed_structs(index: Index) -> Iterator[str]:
    """The structs of variables and of address arithmetic. A mere value's layout does not matter."""
    for entity in index:
        if entity.is_variable and "{" in entity.after and "{" in (kind := entity.value_type):
            yield kind
        for text in [each for each in (entity.after, entity.body) if "{" in each]:
            yield from (next(lexer.split(e, ",")) for e in _INDEXED.findall(text) if "{" in e)


def _spells(bitcode: bytes, text: str) -> bool:
    """Whether bitcode has this text, in 6-bit chunks. LLVM upgrades a layout as it reads it."""
    chunks = [c for e in text.encode() for c in (e & 31 | 32, e >> 5)]
    wanted = "".join(f"{each:06b}"[::-1] for each in chunks)
    return wanted in f"{int.from_bytes(bitcode[: 1 << 22], 'little'):b}"[::-1]
