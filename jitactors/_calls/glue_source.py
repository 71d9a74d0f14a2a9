"""Name the pieces of glue, and assemble their IR.

A key names one piece: a file of shared routines, or the thunk or callback for a signature.
"""

import functools
import os
import re

from . import thunks
from .signature import Signature, from_key

REFUSE, RELEASED = "jitactors.refuse", "jitactors.released"

_ROUTINES = ("core", "buffers", "callbacks")
_THUNK, _CALLBACK = "thunk ", "callback "
_DEFINITION = re.compile(r"^define (\w+ @(jitactors\.\w+)\([^)]*\))", re.MULTILINE)
_LIKELY = '!0 = !{!"branch_weights", i32 2000, i32 1}'


@functools.lru_cache(maxsize=1024)  # so that exports share one string
def thunk_key(signature: Signature) -> str:
    return REFUSE if signature.problem else _THUNK + signature.key


def callback_key(signature: Signature) -> str:
    return _CALLBACK + signature.key


def routines_for(keys: list[str]) -> list[str]:
    """The keys of the shared routines that these thunks and callbacks call."""
    wanted = ["core"]
    if any("ptr" in key for key in keys):
        wanted.append("buffers")
    if any(key.startswith(_CALLBACK) for key in keys):
        wanted.append("callbacks")
    return wanted


@functools.cache
def _read(name: str) -> str:
    with open(os.path.join(os.path.dirname(__file__), "runtime", name + ".ll")) as file:
        return file.read()


def generate(keys: list[str], offsets: dict[str, int]) -> tuple[list[str], str]:
    """Return the names that the keys define, and their IR."""
    names, pieces = [], [_read("declarations"), _LIKELY]
    for routines in _ROUTINES:
        definitions = _DEFINITION.findall(_read(routines))
        if routines in keys:
            names += [name for _, name in definitions]
            pieces.append(_read(routines))
        else:
            pieces += [f"declare {head} nonlazybind" for head, _ in definitions]
    for key in keys:
        for prefix, write in ((_THUNK, thunks.thunk), (_CALLBACK, thunks.callback)):
            if key.startswith(prefix):
                names.append(key)
                pieces.append(write(key, from_key(key.removeprefix(prefix))))
    return names, re.sub(r"\$(\w+)", lambda found: str(offsets[found[1]]), "\n".join(pieces))
