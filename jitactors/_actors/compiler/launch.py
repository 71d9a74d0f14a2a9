"""Start a worker's process. This needs no trio, so that a worker can start while that loads."""

import contextlib
import errno
import functools
import os
import sys

from ..._errors import CompilerCrashed
from ..._platform import fork, interpreter, supervision
from ..._platform.sockets import NO_SIGNAL
from ..._protocol import wire
from ..._protocol.orders import WorkerSettings
from ..._version import VERSION

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
# The worker must run these very files, and put no folder of the application's ahead of the standard
# library. So an empty package stands in for `jitactors`, with this folder as its path.
_PROGRAM = """
import sys
_, folder, llvmlite, parent, ours, channel = sys.argv
package = sys.modules['jitactors'] = type(sys)('jitactors')
package.__path__ = [folder]
sys.path.append(llvmlite)
from jitactors._worker.start import main
main(int(parent), ours, channel)
"""
# A frozen application's own files are of no use to another Python.
_FIND_INSTALLED = """
import importlib.util, site, sys
site.main()
if not (found := importlib.util.find_spec('jitactors')):
    sys.exit('this Python lacks jitactors, which a frozen application cannot lend it')
sys.argv[1] = found.submodule_search_locations[0]
"""
_ADVICE = {
    errno.EMFILE: "; lower `compilers`, or raise `ulimit -n`",
    errno.EAGAIN: "; lower `compilers`, or raise `ulimit -u`",
}


def launch(settings: WorkerSettings) -> supervision.Child:
    """Start a worker, or raise CompilerCrashed. It dies with the thread that calls this."""
    try:
        with fork.lock:  # a forked child would keep the worker's ends open, and Popen waiting
            child = supervision.Child(_command(settings.python))
    except (OSError, RuntimeError) as error:  # the second is for want of a thread
        raise cannot_start(error) from None
    with contextlib.suppress(OSError):  # if it is dead already, whoever greets it learns why
        child.socket.send(wire.frame(settings), NO_SIGNAL)
    return child


def cannot_start(error: Exception) -> CompilerCrashed:
    advice = _ADVICE.get(getattr(error, "errno", errno.EAGAIN), "")
    return CompilerCrashed(f"a compiler's worker cannot start: {error}{advice}")


@functools.cache
def _llvmlite_folder() -> str:
    import importlib.util

    spec = importlib.util.find_spec("llvmlite")
    if spec is None or spec.origin is None:
        raise CompilerCrashed("a compiler's worker cannot start: llvmlite is not installed")
    return os.path.dirname(os.path.dirname(spec.origin))


def _command(python: str | None) -> list[str]:
    """Return a command line that passes on the application's -E and -B, and hides warnings."""
    flags = ["-S", "-P", "-Wignore"]
    if sys.flags.ignore_environment:
        flags.append("-E")
    if sys.flags.dont_write_bytecode:
        flags.append("-B")
    if interpreter.is_frozen():
        program = [_FIND_INSTALLED + _PROGRAM, "", os.devnull]
    else:
        program = [_PROGRAM, _PACKAGE, _llvmlite_folder()]
    ours = f"{interpreter.version()} {VERSION}"
    return [python or interpreter.find(), *flags, "-c", *program, str(os.getpid()), ours]
