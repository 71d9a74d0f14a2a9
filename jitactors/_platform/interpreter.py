"""The Python that workers run, and the hosts in which a Jit cannot work."""

import os
import sys

from .._errors import JitError

# What the actors' thread needs unpatched, in the names of gevent and of eventlet.
_NEEDED = "thread", "select", "socket", "subprocess", "queue"


def is_frozen() -> bool:
    """Whether this application is bundled: by PyInstaller, cx_Freeze or py2exe, or else Nuitka."""
    return bool(getattr(sys, "frozen", False)) or "__compiled__" in globals()


def find() -> str:
    """Find a Python like this one. Where a server embeds Python, sys.executable is the server."""
    if is_frozen():
        raise JitError(
            "a frozen application has no Python to run workers with: pass open_jit(python=...) "
            f"one of version {version()} that has jitactors installed"
        )
    # In a virtual environment on Windows, sys.executable only launches the other.
    own = (vars(sys)["_base_executable"] if os.name == "nt" else sys.executable) or ""
    installed = [
        os.path.join(prefix, "python.exe" if os.name == "nt" else f"bin/python{version()}")
        for prefix in (sys.base_exec_prefix, sys.exec_prefix)
    ]
    is_named_python = "python" in os.path.basename(own).lower()
    candidates = [own] * is_named_python + installed + [own] * bool(sys.orig_argv)
    if found := next(filter(os.path.isfile, candidates), None):
        return found
    raise JitError(
        f"workers need a Python, but sys.executable is {own!r} and there is no {installed[0]}: "
        f"pass open_jit(python=...) one of version {version()}"
    )


def version() -> str:
    """Return this Python's version, as the name of its executable has it."""
    return "{}.{}".format(*sys.version_info) + "t" * ("free-threading" in sys.version)


def check_threads_are_real() -> None:
    """Raise if gevent or eventlet has patched what the actors' thread needs."""
    if monkey := sys.modules.get("gevent.monkey"):
        _refuse("gevent", [e for e in _NEEDED if {e, f"_{e}"} & monkey.saved.keys()])
    if patcher := sys.modules.get("eventlet.patcher"):
        _refuse("eventlet", list(filter(patcher.is_monkey_patched, _NEEDED)))


def _refuse(library: str, patched: list[str]) -> None:
    if patched:
        raise JitError(
            f"{library} has patched {', '.join(patched)}, and a Jit runs trio in a real thread, "
            "which needs those as they were. Compile and close the Jit before patching, since "
            f"handles keep working, or patch with {', '.join(f'{e}=False' for e in patched)}"
        )
