"""Collect what LLVM remarks about inlining and vectorising, and about the sizes of frames.

llvmlite has no handler for remarks. So LLVM prints them, each after the name of the running pass.
"""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

from . import standard_error
from .binding import Context, LlvmModule, set_options

_PASSES = "^(inline|loop-vectorize|slp-vectorizer)$"
_RUNNING = re.compile(r" Running pass \d+ (\S+) on (.*)")
_REMARK = re.compile(r"remark: (.*?):(\d+):\d+: (.*)")
_FRAME = re.compile(r" (\d+) stack bytes in function '(.*)'$", re.MULTILINE)
_INLINING = re.compile(r"'.*?' (.*?)inlined into '(.*?)'")
_VECTORISED = re.compile(r"vectorized |interleaved loop|(Stores )?SLP vectorized|Vectorized ")


def optimize(
    context: Context, module: LlvmModule, opt: int, shown_as: Callable[[str], str]
) -> list[tuple[Any, ...]]:
    """Optimise, and return the remarks. `shown_as` respells the names in a text for people."""
    with standard_error.captured() as lines:
        _report(_PASSES, "^loop-vectorize$", True)
        try:
            context.optimize(module, opt)
        finally:
            _report("^$", "^$", False)
    remarks, name, function = [], "", ""
    for line in lines:
        if running := _RUNNING.match(line):
            name, function = running.groups()
        elif remark := _REMARK.match(line):
            remarks.append(_record(shown_as, name, function, *remark.groups()))
    return list(dict.fromkeys(remarks))


@contextlib.contextmanager
def frame_sizes() -> Iterator[dict[str, int]]:
    """Once the block ends, the dict has the bytes of stack of each function that it emitted."""
    sizes: dict[str, int] = {}
    with standard_error.captured() as lines:
        set_options("-pass-remarks-analysis=^prologepilog$")
        try:
            yield sizes
        finally:
            set_options("-pass-remarks-analysis=^$")
    sizes.update({name: int(size) for size, name in _FRAME.findall("\n".join(lines))})


def _report(passes: str, explained: str, names_passes: bool) -> None:
    set_options(
        f"-pass-remarks={passes}",
        f"-pass-remarks-missed={passes.replace('|slp-vectorizer', '')}",
        f"-pass-remarks-analysis={explained}",
        f"-print-pass-numbers={int(names_passes)}",
    )


def _record(
    shown_as: Callable[[str], str], name: str, function: str, file: str, line: str, message: str
) -> tuple[Any, ...]:
    if "Inliner" in name:
        found = _INLINING.match(message)
        head = "inline", bool(found and not found[1]), found[2] if found else function.strip("()")
    else:
        head = "vectorize", bool(_VECTORISED.match(message)), function
    place = (file, int(line)) if file != "<unknown>" else (None, None)
    return *head[:2], shown_as(head[2]), shown_as(message), *place
