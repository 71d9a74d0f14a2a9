"""Assemble the IR of the glue that the application asks for.

Glue is IR with two additions. `$name` is a constant of the platform or the running interpreter.
`%frame->outer` is the address of a field: that at the offset `$frame_outer` from `%frame`.
"""

import functools
import itertools
import os
import re
from collections.abc import Mapping

from ..._platform.host import HOST, SYSTEM
from ..._platform.pages import PAGE_SIZE
from ..._protocol import kernels, profiles
from ..._protocol.glue_keys import CALLBACK, GUARDS, PROFILES, THREADS, THUNK, UFUNCS, UNWIND_INDEX
from ..._protocol.patterns import pattern
from ..._protocol.signature import from_key
from . import thunks

_ROUTINES = (
    *("core", "buffers", "arrays", "arrow", "wide", "callbacks", "threads", "guards", "profiles"),
    *("kernels", "dispatch", UFUNCS),
)
# These seldom run, and compile in half the time unoptimised. A function marked `hot` is spared.
_COLD = ("guards", "unwind_rules")
_DEFINITION = pattern(r"\ndefine (\w+ @(jitactors\.[\w.]+)\([^)]*\))")
_FIELD = pattern(r"%([a-z]+)->(\w+)")
_LIKELY = '!0 = !{!"branch_weights", i32 2000, i32 1}'
_RECORD_FIELDS = "HEAT", "THRESHOLD", "ENTRIES", "AGE", "LOOP"
# On Windows a variadic thunk passes on only the integer registers, so it must keep these itself.
_FLOATS = range(4 * SYSTEM.has_microsoft_abi)
_CONSTANTS = {
    "keep_floats": " ".join(
        f'%x{n} = call double asm sideeffect "", "={{xmm{n}}}"()' for n in _FLOATS
    ),
    "restore_floats": 'call void asm sideeffect "", "{}"({})'.format(
        ",".join(f"{{xmm{n}}}" for n in _FLOATS), ", ".join(f"double %x{n}" for n in _FLOATS)
    ),
    "reset_modes": HOST.exits.reset,
    "take_exit": HOST.exits.take,
    "scratch": HOST.exits.scratch,
    "start_threads": SYSTEM.start_threads,
    "key_rounds": SYSTEM.key_rounds,
    "invalid_operation": SYSTEM.invalid_operation,
    "float_errors": SYSTEM.invalid_operation | HOST.infinite_result,
    **{f"record_{name.lower()}": 8 * getattr(profiles, name) for name in _RECORD_FIELDS},
    "loop_turns": 8 * profiles.TURNS,
    "loop_continuation": 8 * profiles.CONTINUATION,
    "profile_has_new_targets": 8 * profiles.HAS_NEW_TARGETS,
    "calls_to_watch": profiles.CALLS_TO_WATCH,
    "marked": profiles.MARKED,
    "targets": profiles.TARGETS,
    **{f"call_{name}": offset for name, offset in kernels.CALL_FIELDS.items()},
    **{f"{e}_{name}": at for name, at in kernels.BLOCK_FIELDS.items() for e in ("block", "next")},
    "block_overhead": kernels.BLOCK_OVERHEAD,
    "most_arguments": kernels.MOST_ARGUMENTS,
    "has_huge_pages": int(SYSTEM.back_end == "linux"),
    "page_size": PAGE_SIZE,
    "assumed_stack": 256 << 10,
    # In a Py_buffer, and in NumPy's table of functions
    "view_shape": 48,
    "view_strides": 56,
    "api_array_type": 8 * 2,
    "api_new": 8 * 93,
    "api_set_base": 8 * 282,
}


@functools.cache
def _read(name: str) -> str:
    path = os.path.join(os.path.dirname(__file__), name + ".ll")
    text = str(__loader__.get_data(path), "utf-8")  # type: ignore[name-defined]  # it may be zipped
    return text.replace(") nounwind {", ") noinline optnone nounwind {") if name in _COLD else text


@functools.cache
def _definitions(name: str) -> list[tuple[str, str]]:
    return _DEFINITION.findall(_read(name))


def generate(keys: list[str], offsets: dict[str, int]) -> tuple[list[str], str]:
    """Return the names that the keys define, and their IR."""
    names, pieces = [], [_read("declarations"), _LIKELY]
    for routines in _ROUTINES:
        definitions = _definitions(routines)
        if routines in keys:
            names += [name for _, name in definitions]
            pieces.append(_read(routines))
        else:
            pieces += [f"declare {head} nonlazybind" for head, _ in definitions]
    if UFUNCS in keys:
        pieces += [_read("copier").replace("SIZE", str(1 << n)) for n in range(5)]
    thunk = functools.partial(thunks.thunk, is_free_threaded=bool(offsets["is_free_threaded"]))
    for key in keys:
        for prefix, write in ((THUNK, thunk), (CALLBACK, thunks.callback)):
            if key.startswith(prefix):
                names.append(key)
                pieces.append(write(key, from_key(key.removeprefix(prefix))))
    if any(key.startswith((THUNK, GUARDS)) for key in keys):
        pieces.append(_read("personality"))
    if THREADS in keys or PROFILES in keys:
        pieces.append(_read("doorbell"))
    constants = {**offsets, **_CONSTANTS}
    if GUARDS in keys:
        from .guard_constants import CONSTANTS

        names.append(UNWIND_INDEX)
        pieces += [_read("walk"), _read("unwind_rules")]
        constants.update(CONSTANTS)
    return names, _expanded("\n".join(pieces), constants)


def _expanded(text: str, constants: Mapping[str, object]) -> str:
    numbers = itertools.count()

    def with_addresses(line: str) -> str:
        for base, field in _FIELD.findall(line):
            name = f"%field.{next(numbers)}"
            address = f"{name} = getelementptr i8, ptr %{base}, i64 ${base}_{field}\n"
            line = address + line.replace(f"%{base}->{field}", name, 1)
        return line

    text = "\n".join([with_addresses(e) if "->" in e else e for e in text.split("\n")])
    text = text.replace(" nounwind {", " nounwind uwtable {")  # for a debugger's backtrace
    return re.sub(r"\$([a-z]\w+)", lambda found: str(constants[found[1]]), text)
