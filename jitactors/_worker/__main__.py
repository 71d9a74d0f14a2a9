"""Run as a script: `python __main__.py SOCKET PARENT_PID LLVMLITE_FOLDER`.

Importing `jitactors` the usual way would import trio and attrs, and double the time that a worker
takes to start. So this stands an empty package in its place.
"""

import os
import sys
import types

if __name__ == "__main__":
    package = sys.modules["jitactors"] = types.ModuleType("jitactors")
    package.__path__ = [os.path.dirname(os.path.dirname(os.path.abspath(__file__)))]
    sys.path.append(sys.argv[3])

    from jitactors import _os

    _os.die_with_parent(int(sys.argv[2]))

    from jitactors._worker.server import serve

    serve(int(sys.argv[1]))
    os._exit(0)  # there is nothing to save, and LLVM is slow to shut down
