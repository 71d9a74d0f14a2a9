"""Assemble the IR of the glue that the application asks for."""

import functools
import os
import re

from ..._protocol.glue_keys import CALLBACK, THUNK
from ..._protocol.signature import from_key
from . import thunks

_ROUTINES = ("core", "buffers", "callbacks", "threads")
_DEFINITION = re.compile(r"^define (\w+ @(jitactors\.[\w.]+)\([^)]*\))", re.MULTILINE)
_LIKELY = '!0 = !{!"branch_weights", i32 2000, i32 1}'


@functools.cache
def _read(name: str) -> str:
    path = os.path.join(os.path.dirname(__file__), name + ".ll")
    return str(__loader__.get_data(path), "utf-8")  # type: ignore[name-defined]  # it may be zipped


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
        for prefix, write in ((THUNK, thunks.thunk), (CALLBACK, thunks.callback)):
            if key.startswith(prefix):
                names.append(key)
                pieces.append(write(key, from_key(key.removeprefix(prefix))))
    return names, re.sub(r"\$(\w+)", lambda found: str(offsets[found[1]]), "\n".join(pieces))
