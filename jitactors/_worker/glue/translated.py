"""The IR of each file of routines, translated when the package is built, or else at first use.

To import the language and translate would take a worker longer than all the rest of its start.
"""

import contextlib
import functools
import importlib
import os
import sys
import zlib

FILES = (
    *("arrays", "arrow", "buffers", "callbacks", "core", "dispatch", "dwarf", "float_errors"),
    *("guards", "kernels", "profiles", "threads", "ufuncs", "unwind_rules", "unwind_tables"),
    *("walk", "wide", "words"),
)
# All else that decides what they mean. Any version of the translator gives them the same meaning.
DEPENDENCIES = (
    *("_platform/layouts.py", "_platform/objects.py", "_platform/records.py"),
    *("_protocol/glue_keys.py", "_protocol/kernels.py", "_protocol/profiles.py"),
    *(
        "_language/routines.py",
        "_language/primitives.py",
        "_worker/glue/host.py",
        "_worker/glue/routines/c.py",
    ),
)
_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))


def read(path: str) -> str:
    """A file of the package, which may be zipped."""
    whole = os.path.join(_PACKAGE, *path.split("/"))
    return str(__loader__.get_data(whole), "utf-8")  # type: ignore[name-defined]


@functools.cache
def _stamp() -> str:
    paths = *DEPENDENCIES, *[f"_worker/glue/routines/{name}.py" for name in FILES]
    try:
        return f"; {zlib.crc32(''.join(map(read, paths)).encode())}\n"
    except OSError:  # an installation that has only bytecode cannot have been edited
        return ""


@functools.cache
def ir_of(name: str) -> str:
    path = f"_worker/glue/routines/translated/{name}.txt"
    with contextlib.suppress(OSError):
        if (text := read(path)).startswith(_stamp()):
            return text
    text = _stamp() + _translate(name)
    with contextlib.suppress(OSError):  # as with bytecode, the package may be read-only
        _write(os.path.join(_PACKAGE, path), text)
    return text


def _translate(name: str) -> str:
    import site

    if sys.flags.no_site:
        site.main()  # a worker starts without site-packages, and the language needs attrs
    from ..._language import routines
    from . import host

    return routines.translate(importlib.import_module(f"{__package__}.routines.{name}"), host)


def _write(path: str, text: str) -> None:
    """All at once, since another worker may be reading it."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(partial := f"{path}.{os.getpid()}", "wb") as file:
        file.write(text.encode())
    os.replace(partial, path)
