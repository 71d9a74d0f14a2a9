"""On x86-64, LLVM 17 aligns an i128 to 8 bytes, and LLVM 18 to 16. That can move a field."""

import re

from .._errors import CompileError
from .ir import types
from .ir.index import Index

_WIDE_INTEGER = re.compile(r"(?<![\w.])i(?:6[5-9]|[7-9]\d|\d{3,})\b")


def check(index: Index, layout: str, bitcode: str | bytes | None) -> None:
    """Refuse a struct that the source's own layout arranges differently from ours."""
    if not layout or (bitcode is None and "i128:" in layout):
        return
    structs = [
        *index.types,
        *(types.variable_type(e) for e in index.entities.values() if _is_struct(e.after)),
    ]
    if not any(_WIDE_INTEGER.search(index.types.get(each, each)) for each in structs):
        return
    old, new = types.DataLayout(index.types, 8), types.DataLayout(index.types, 16)
    moved = next((each for each in structs if old.of(each)[::2] != new.of(each)[::2]), None)
    if moved and not (isinstance(bitcode, bytes) and _spells(bitcode, "i128:128")):
        raise CompileError(
            "the source's data layout aligns i128 to 8 bytes, and this LLVM's to 16, which "
            f"changes the layout of {moved[:200]}; make the IR with clang 18 or later"
        )


def _is_struct(after: str) -> bool:
    return after.startswith(("{", "<{"))


def _spells(bitcode: bytes, text: str) -> bool:
    """LLVM upgrades a layout as it reads bitcode, so find the original's 6-bit chunks."""
    chunks = [c for e in text.encode() for c in (e & 31 | 32, e >> 5)]
    wanted = "".join(f"{each:06b}"[::-1] for each in chunks)
    return wanted in f"{int.from_bytes(bitcode[: 1 << 22], 'little'):b}"[::-1]
