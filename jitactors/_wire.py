"""What crosses the socket to a worker: checksummed frames of marshalled tuples.

Workers import this, so it uses named tuples; attrs would slow their start.
"""

import marshal
import struct
import zlib
from typing import Any, NamedTuple

from . import _errors
from ._link.image import Image

_HEADER = struct.Struct("<QII")  # length, the payload's checksum, the checksum of those two

# An order is one of these words, followed by its arguments.
BUILD, GLUE, INSPECT = "build", "glue", "inspect"


class ProtocolError(Exception):
    """The bytes are not a frame."""


class WorkerSettings(NamedTuple):
    cpu: str
    compile_timeout: float
    memory_limit: int
    cache_dir: str | None
    background: bool = False


class Target(NamedTuple):
    """A worker's first words: what it compiles with, and for."""

    toolchain: str  # everything but the processor that shapes an image
    processor: str  # the CPU name and features given to LLVM
    host_features: frozenset[str]


class Recipe(NamedTuple):
    """With a Target, this decides every byte of a build."""

    sources: tuple[str | bytes, ...]
    opt: int
    not_builtin: tuple[str, ...] = ()
    later: bool = False  # whether it reuses the globals of a first build


class Interface(NamedTuple):
    """What the IR says and its object file does not. The same for every build of a source."""

    exports: tuple[tuple[str, str], ...]  # name, prototype
    declared: dict[str, str]  # the prototype of each declared function; "" for data
    variables: dict[str, bool]  # whether each visible global is constant
    features: tuple[str, ...]  # the CPU features that `cpu` or the IR asked for by name
    catches: bool


class Compiled(NamedTuple):
    image: Image
    interface: Interface

    def pack(self) -> tuple[Any, ...]:
        return tuple(self.image), tuple(self.interface)

    @classmethod
    def unpack(cls, packed: Any) -> "Compiled":
        return cls(Image._make(packed[0]), Interface._make(packed[1]))


class Answer(NamedTuple):
    results: list[Any]  # one for each thing asked: (COMPILED, CACHED or FAILED, value), or None
    warnings: list[str]
    worn: bool  # whether the worker has leaked enough to be replaced


COMPILED, CACHED, FAILED = range(3)


class Failure(NamedTuple):
    """An error as a value: it can cross the socket, and be raised afresh for each who asked."""

    kind: str
    message: str
    line: int | None
    column: int | None
    source: int | None  # which of the recipe's sources it is about

    @classmethod
    def of(cls, error: _errors.JitError, source: int | None = None) -> "Failure":
        line, column = getattr(error, "line", None), getattr(error, "column", None)
        return cls(type(error).__name__, str(error), line, column, source)

    def error(self, labels: tuple[str, ...] = ()) -> _errors.JitError:
        label = labels[self.source] if labels and self.source is not None else ""
        error: _errors.JitError = getattr(_errors, self.kind)(
            f"{label}: {self.message}" if label else self.message
        )
        if isinstance(error, _errors.CompileError):
            error.line, error.column = self.line, self.column
        return error


def frame(value: Any) -> bytes:
    payload = marshal.dumps(value)
    fields = len(payload), zlib.crc32(payload)
    return _HEADER.pack(*fields, zlib.crc32(_HEADER.pack(*fields, 0))) + payload


class FrameReader:
    """Collects one frame at a time: each side waits for an answer before it sends again."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> tuple[Any, ...] | None:
        """Return the frame's value once it is whole, or raise ProtocolError."""
        buffer = self._buffer
        buffer += data
        if len(buffer) < _HEADER.size:
            return None
        length, checksum, header_checksum = _HEADER.unpack_from(buffer)
        if zlib.crc32(_HEADER.pack(length, checksum, 0)) != header_checksum:
            raise ProtocolError("a frame has a damaged header")
        if len(buffer) < _HEADER.size + length:
            return None
        self._buffer = bytearray()
        payload = memoryview(buffer)[_HEADER.size :]
        if len(payload) != length or zlib.crc32(payload) != checksum:
            raise ProtocolError("a frame has damaged contents")
        try:
            value = marshal.loads(payload)
        except (ValueError, EOFError, TypeError) as error:
            raise ProtocolError(f"a frame cannot be decoded: {error}") from None
        if not isinstance(value, tuple):
            raise ProtocolError("a frame does not hold a tuple")
        return value
