"""Check the options of a request, and copy its sources."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

from .._errors import CompileError, JitError
from .._language import Formula, Kernel
from .._platform import cpython
from .._platform.host import require
from .._platform.systems import GUARD
from .._protocol import signature
from .._runtime.calls.function import Function
from .._runtime.handles import Namespace
from .._runtime.loading.spec import Opt

MAX_SOURCE_BYTES = 256 << 20


class IrModule(Protocol):
    """An llvmlite.ir.Module."""

    triple: str
    data_layout: str


OneSource = str | bytes | bytearray | memoryview | os.PathLike[str] | IrModule | Formula | Kernel
Source = OneSource | Sequence[OneSource]
Scalar = Function | Formula | Kernel
Copied = tuple[tuple[str | bytes, ...], tuple[str, ...]]  # the sources, and their labels
Imports = Mapping[str, Any] | Namespace | None
Libraries = Iterable[str | os.PathLike[str]]
Progress = Callable[[int, int], object]


def names_files(source: Source) -> bool:
    """Whether reading it may wait for a disk."""
    parts = source if isinstance(source, list | tuple) else [source]
    return any(isinstance(each, os.PathLike) for each in parts)


def read_sources(source: Source) -> Copied:
    """Return a copy of each source, and their labels. Call it in a thread if `names_files`."""
    if not isinstance(source, list | tuple):
        label = (os.fsdecode(source),) if isinstance(source, os.PathLike) else ()
        return (_read(source, 0),), label
    if not source:
        raise CompileError("the list of sources is empty")
    contents, labels, size = [], [], 0
    for number, each in enumerate(source, 1):
        contents.append(_read(each, size))
        labels.append(os.fsdecode(each) if isinstance(each, os.PathLike) else f"source {number}")
        size += len(contents[-1])
    return tuple(contents), tuple(labels)


def _read(source: Any, so_far: int) -> str | bytes:
    content: str | bytes
    if isinstance(source, str):
        content = str.__str__(source)  # an exact str, whatever subclass this is
    elif isinstance(source, Formula | Kernel):
        content = source.ir
    elif isinstance(source, bytes | bytearray | memoryview):
        _check_size(so_far + memoryview(source).nbytes)
        content = bytes(source)
    elif isinstance(source, os.PathLike):
        with open(source, "rb") as file:
            _check_size(so_far + (size := os.fstat(file.fileno()).st_size))
            content = file.read(size + 1 if size else MAX_SOURCE_BYTES + 1)  # a pipe has no size
    elif (ir := sys.modules.get("llvmlite.ir")) and isinstance(source, ir.Module):
        content = str(source)
    elif type(source).__name__ == "Artifact":
        raise TypeError("an Artifact is not a source; pass it to load")
    elif callable(source):
        raise TypeError("a Python function is not a source; pass it through jitactors.kernel()")
    else:
        raise TypeError(
            "a source must be IR text, bytes, a path object, an llvmlite.ir.Module, a Formula, a "
            f"Kernel or a list of these, not {type(source).__name__}"
        )
    _check_size(so_far + len(content))
    return content


def _check_size(size: int) -> None:
    if size > MAX_SOURCE_BYTES:
        raise CompileError(
            f"the source has {size} bytes, and the limit is {MAX_SOURCE_BYTES} (256 MiB)"
        )


def check_opt(opt: Any) -> Opt:
    if isinstance(opt, str) and opt == "tiered":
        return "tiered"
    if isinstance(opt, int) and not isinstance(opt, bool) and 0 <= opt <= 3:
        return int(opt)
    raise ValueError(f'opt must be 0, 1, 2, 3 or "tiered", not {opt!r}')


def check_signatures(signatures: Any) -> tuple[tuple[str, str], ...]:
    if signatures is None:
        return ()
    if not isinstance(signatures, Mapping):
        raise TypeError(f"signatures must be a mapping of names, not {type(signatures).__name__}")
    for name, text in signatures.items():
        if not (isinstance(name, str) and isinstance(text, str)):
            raise TypeError(f"signatures must map str to str, not {name!r} to {text!r}")
        signature.parse(text)
    return tuple(signatures.items())


def check_libraries(libraries: Any) -> tuple[str, ...]:
    if libraries is None or libraries == ():
        return ()
    if isinstance(libraries, str | bytes | os.PathLike):
        raise TypeError(f"libraries must be a list, such as [{libraries!r}]")
    names = [os.path.abspath(each) if isinstance(each, os.PathLike) else each for each in libraries]
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"a library must be a name or a path, not {name!r}")
    return tuple(names)


def check_name(name: Any) -> str | None:
    if name is None or isinstance(name, str):
        return name
    raise TypeError(f"name must be a str, not {type(name).__name__}")


def check_guard(guard: Any) -> bool:
    if not isinstance(guard, bool):
        raise TypeError(f"guard must be True or False, not {guard!r}")
    if guard:
        require(GUARD)
        if not cpython.in_main_interpreter():  # which alone handles signals
            raise JitError("guards work only in the main interpreter, and this is a subinterpreter")
    return guard
