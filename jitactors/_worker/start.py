"""A worker's first steps. It is tied to its parent before anything slow is imported."""

import os

from .._platform import processes


def main(socket: int, parent: int) -> None:
    processes.die_with_parent(parent)

    from .server import serve

    serve(socket)
    os._exit(0)  # there is nothing to save, and LLVM is slow to shut down
