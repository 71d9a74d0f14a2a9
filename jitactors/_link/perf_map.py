"""The file from which Linux perf learns the names of generated functions."""

import logging
import os

from .. import _os

_log = logging.getLogger("jitactors")


def announce(code: int, functions: list[tuple[str, int, int]]) -> None:
    lines = "".join(
        f"{code + offset:x} {size:x} {' '.join(name.split())}\n" for name, offset, size in functions
    )
    try:
        file = _os.open_perf_map()
        try:
            os.write(file, lines.encode(errors="replace"))
        finally:
            os.close(file)
    except OSError as error:
        _log.warning("cannot write the perf map: %s", error)
