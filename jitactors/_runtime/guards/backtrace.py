"""Name the generated frames of a call that was left early."""

import itertools
from collections.abc import Iterable
from typing import Any

from ..._errors import Frame
from ..._link import code_map
from ..._memory import code_ranges
from ..._platform import pages
from ..._platform.layouts import FRAMES_AT_EACH_END


def _generated(pc: int) -> code_map.LoadedImage | None:
    arena = code_ranges.find(pc)
    return code_map.find(pc) if arena and not arena.is_glue else None


def frames(trace: Iterable[int]) -> list[Frame]:
    """A Frame for each address that is in a generated function."""
    addresses = list(trace)
    codes = {pc: code for pc in set(addresses) if (code := _generated(pc))}
    found = {pc: code.frame(pc) for pc, code in codes.items()}
    moved = {pc for pc, code in codes.items() if code.is_continuation(pc)}
    # A frame that has moved up lies on the stack twice, and the first tier's copy only waits.
    shown = [pc for callee, pc in itertools.pairwise([0, *addresses]) if callee not in moved]
    return list(filter(None, map(found.get, shown)))


def of_report(report: Any) -> list[int]:
    """An address in each frame, innermost first. The second half of a full report is a ring."""
    addresses: list[int] = report.frames[: report.count]
    half = FRAMES_AT_EACH_END
    oldest = half + report.count % half if report.count > 2 * half else half
    return addresses[:half] + addresses[oldest:] + addresses[half:oldest]


def until_null(address: int) -> list[int]:
    """An address within each call, given a null-terminated list of return addresses."""
    words = pages.words_at(address)
    return [each - 1 for each in itertools.takewhile(bool, words)]
