"""On x86-64, LLVM 17 aligns an i128 to 8 bytes, and LLVM 18 to 16. That can move a field."""

from collections.abc import Iterator

from ..._errors import CompileError
from ..._protocol.data_layout import DataLayout
from ..._protocol.patterns import pattern
from . import lexer
from .index import Index

_WIDE_INTEGER = pattern(r"(?<![\w.])i(?:6[5-9]|[7-9]\d|\d{3,})\b")
# The type that an address is computed in, and what follows it up to a global or the line's end.
_INDEXED = pattern(r"getelementptr [a-z ]*+\(?([{<\[][^@\n]*)")


def check(index: Index, layout: str, bitcode: str | bytes | None) -> None:
    """Refuse a struct that the source's own layout arranges differently from ours."""
    if not layout or (bitcode is None and "i128:" in layout):
        return
    structs = [*index.types, *dict.fromkeys(_unnamed_structs(index))]
    if not any(_WIDE_INTEGER.search(index.types.get(each, each)) for each in structs):
        return
    old, new = DataLayout(index.types, 8), DataLayout(index.types, 16)
    moved = next((each for each in structs if old.of(each)[::2] != new.of(each)[::2]), None)
    if moved and not (isinstance(bitcode, bytes) and _spells(bitcode, "i128:128")):
        raise CompileError(
            "the source's data layout aligns i128 to 8 bytes, and this LLVM's to 16, which "
            f"changes the layout of {moved[:200]}; make the IR with clang 18 or later"
        )


def _unnamed_structs(index: Index) -> Iterator[str]:
    """Those of variables and of address arithmetic. The layout of a mere value does not matter."""
    for entity in index:
        if entity.is_variable and "{" in entity.after and "{" in (kind := entity.value_type):
            yield kind
        for text in [each for each in (entity.after, entity.body) if "{" in each]:
            yield from (next(lexer.split(e, ",")) for e in _INDEXED.findall(text) if "{" in e)


def _spells(bitcode: bytes, text: str) -> bool:
    """LLVM upgrades a layout as it reads bitcode, so find the original's 6-bit chunks."""
    chunks = [c for e in text.encode() for c in (e & 31 | 32, e >> 5)]
    wanted = "".join(f"{each:06b}"[::-1] for each in chunks)
    return wanted in f"{int.from_bytes(bitcode[: 1 << 22], 'little'):b}"[::-1]
