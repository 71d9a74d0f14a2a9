"""Assemble the IR of the glue that the application asks for."""

import functools
import re

from ..._protocol.glue_keys import (
    CALLBACK,
    GUARDS,
    HOT_THUNK,
    PER_SIGNATURE,
    THREADS,
    THUNK,
    UFUNCS,
    WORD_THUNK,
)
from ..._protocol.patterns import pattern
from ..._protocol.signature import from_key
from . import host, thunks, translated

# The files of a key's routines, where it is not the name of the only one.
_FILES = {
    GUARDS: ("guards", "walk", "dwarf", "unwind_rules", "unwind_tables"),
    UFUNCS: ("ufuncs", "float_errors"),
}
_WITH_IR = "callbacks", GUARDS, THREADS  # for what Python cannot say
_EXPORT = pattern(r"\ndefine \w+ @(jitactors\.[\w.]+)")
_DEFINED = pattern(r"\n(?:de(?:fine|clare) [^@]*)?@([\w.]+)")
_USED = pattern(r"@(?!llvm\.)([\w.]+)(\(?)")
_PLACEHOLDER = pattern(r"\$([A-Z_]+)([+-]\d+)?")


def generate(keys: list[str]) -> tuple[list[str], str]:
    """Return the names that the keys define, and their IR."""
    written, pieces = [], [""]
    for key in keys:
        if key == WORD_THUNK:
            written.append((key, thunks.word_thunk(key)))
        elif key.startswith(PER_SIGNATURE):
            write = thunks.callback if key.startswith(CALLBACK) else thunks.thunk
            written.append((key, write(key, from_key(key.partition(" ")[2]))))
        else:
            pieces += map(translated.ir_of, _FILES.get(key, [key]))
            pieces += [_hand_written(key)] if key in _WITH_IR else []
    if any(key.startswith((THUNK, HOT_THUNK, GUARDS)) for key in keys):
        pieces.append(_hand_written("personality"))
    routines = _PLACEHOLDER.sub(_value, "\n".join(pieces))
    text = "\n".join([routines, *[ir for _, ir in written]])
    return _EXPORT.findall(routines) + [key for key, _ in written], text + _declarations(text)


@functools.cache
def _hand_written(name: str) -> str:
    return translated.read(f"_worker/glue/routines/{name}.ll")


def _value(placeholder: re.Match[str]) -> str:
    match getattr(host, placeholder[1]):
        case tuple() as words:
            return f"[{len(words)} x i64] [{', '.join(f'i64 {each}' for each in words)}]"
        case bool() as truth:
            return str(truth).lower()
        case value:
            return str(value + int(placeholder[2]) if placeholder[2] else value)


def _declarations(text: str) -> str:
    """Declare whatever it uses and lacks. The type of a call is its own, whatever the callee's."""
    defined, used = set(_DEFINED.findall(text)), dict(sorted(_USED.findall(text)))
    return "".join(
        f"\ndeclare void @{name}() nonlazybind" if is_called else f"\n@{name} = external global i8"
        for name, is_called in used.items()
        if name not in defined
    )
