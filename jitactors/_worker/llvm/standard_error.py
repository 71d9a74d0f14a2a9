"""LLVM says some things only on standard error."""

import contextlib
import os
import tempfile
from collections.abc import Iterator


@contextlib.contextmanager
def captured() -> Iterator[list[str]]:
    """Collect its lines in a list, as the block ends. If LLVM aborts first, its words are lost."""
    lines: list[str] = []
    with tempfile.TemporaryFile() as file:
        original = os.dup(2)
        os.dup2(file.fileno(), 2)
        try:
            yield lines
        finally:
            os.dup2(original, 2)
            os.close(original)
        file.seek(0)
        lines += file.read().decode(errors="replace").splitlines()
