"""What a worker is asked, and what it answers."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from .. import _errors
from .image import Image

# An order is one of these words, followed by its arguments.
BUILD, GLUE = "build", "glue"  # small units, several at a time; thunks and helpers
SPLIT, EMIT, LINK = "split", "emit", "link"  # the steps of a large unit
VERIFY, EMIT_UNEDITED = "verify", "emit_unedited"  # what a second worker can do during a SPLIT
PROMOTE = "promote"  # like SPLIT, for the hot functions and loops of a profiled program
RECALL = "recall"  # the promotions that the cache has from earlier runs
INSPECT, LIST_PIECE = "inspect", "list_piece"
LIBRARY = "library"  # read one that an order has named in `inlined`, and keep it
WITHIN = "within"  # a time limit in place of the worker's own, and then another order

_LARGE, _HUGE_BITCODE, _HUGE_TEXT = 1 << 15, 1 << 16, 1 << 18  # in bytes of source
_MOST_HASHED = 1 << 20
_DENSITY_OF_BITCODE, _COST_OF_OPTIMISING = 5, 20  # against text, and against O0

TOP_LEVEL = 3

Order = tuple[Any, ...]

# What stands for a variable's prototype.
DATA, THREAD_LOCAL = "", "thread_local"


class WorkerSettings(NamedTuple):
    """The first frame to a worker."""

    cpu: str
    compile_timeout: float
    memory_limit: int  # of the worker's heap
    image_limit: int  # the Jit's own memory_limit
    cache_dir: str | None
    debug: bool = False
    background: bool = False
    features: str | None = None  # with `cpu`, another machine's processor, to take on trust
    python: str | None = None  # the interpreter to start, if the application has named one


class Target(NamedTuple):
    """A worker's first words: what it compiles with, and for."""

    toolchain: str  # everything but the processor that shapes an image
    processor: str  # the CPU name and features given to LLVM; empty if it knows no such CPU
    host_features: frozenset[str]
    features: frozenset[str] = frozenset()  # those that its code may use


class LibraryKey(bytes):
    """The digest of a library to inline from. A worker is sent `unit` only if it asks."""

    unit: "CompileUnit"


class Surroundings(NamedTuple):
    """What a build must know about the names that it will be linked with."""

    not_builtin: tuple[str, ...] = ()
    is_interposable: bool = False  # whether a namespace may redefine whatever it declares
    inlined: tuple[bytes, ...] = ()  # a LibraryKey for each module of `inline_from`
    shadowed: tuple[str, ...] = ()  # those of their names that `imports` has too


class CompileUnit(NamedTuple):
    """With a Target, this decides what a build does."""

    sources: tuple[str | bytes, ...]
    opt: int
    not_builtin: tuple[str, ...] = ()  # this and the next three are its Surroundings
    is_interposable: bool = False
    inlined: tuple[bytes, ...] = ()
    shadowed: tuple[str, ...] = ()
    later: bool = False  # whether it reuses the globals of a first build
    tiered: bool = False  # whether its first build has a profile

    @property
    def is_large(self) -> bool:
        """Whether it could be split."""
        return sum(map(len, self.sources)) >= _LARGE

    @property
    def cost(self) -> int:
        """A guess at the time that it takes, in bytes of text that could be compiled at O0."""
        size = sum([len(e) * (_DENSITY_OF_BITCODE if _is_bitcode(e) else 1) for e in self.sources])
        return cost_of_text(size, self.opt)

    @property
    def parts(self) -> int:
        """Its first order takes one part in so many of its cost. Pieces take the rest."""
        return _COST_OF_OPTIMISING if self.opt and self.is_large else 1

    @property
    def suits_two_readers(self) -> bool:
        """Whether a second worker should read the source while the first does."""
        source, *others = self.sources
        least = _HUGE_BITCODE if _is_bitcode(source) else _HUGE_TEXT
        needs_edits = self.opt or self.later or others or self.inlined or self.is_interposable
        return not needs_edits and len(source) >= least

    def __hash__(self) -> int:
        return hash((self.opt, *[each[:_MOST_HASHED] for each in self.sources]))


def _is_bitcode(source: str | bytes) -> bool:
    return isinstance(source, bytes) and source.startswith(b"BC")


def within(seconds: float | None, order: Order) -> Order:
    return order if seconds is None else (WITHIN, seconds, *order)


def limit_of(order: Order, usual: float) -> tuple[float, Order]:
    """Its time limit, and the order without that."""
    return (order[1], order[2:]) if order[0] == WITHIN else (usual, order)


def size_class(cost: int) -> int:
    """Costs within a factor of four have the same."""
    return cost.bit_length() // 2


def cost_of_text(size: int, opt: object) -> int:
    return size * _COST_OF_OPTIMISING if opt else size


def library_keys(order: Order) -> Iterator[LibraryKey]:
    for each in order:
        if isinstance(each, LibraryKey):
            yield each
        elif isinstance(each, tuple):
            yield from library_keys(each)


class Piece(NamedTuple):
    """Some IR, and how to compile it. It asks nothing of the host, so any machine can do that.

    The result is an object, or else the slices of an optimised partition, which are Pieces too.
    """

    text: bytes
    opt: int
    needs_passes: bool
    prefix: str = ""  # only a partition has one. No name in the whole program starts with it
    profile: str = ""  # the name of the array that it counts in
    places: dict[str, tuple[int, ...]] = {}  # noqa: RUF012 - where in that each function counts


class Split(NamedTuple):
    """A large unit, ready to be shared out."""

    exports: tuple[tuple[str, str], ...]
    link_inputs: bytes  # what the worker that links the objects needs besides them
    pieces: tuple[tuple[Any, ...], ...] | None  # None if the direct object is all that there is
    cache_key: str | None = None


class Interface(NamedTuple):
    """What the IR says and its object file does not. The same for every build of a source."""

    exports: tuple[tuple[str, str], ...]  # name, prototype
    declared: dict[str, str]  # the prototype of each name that is only declared
    unused: tuple[str, ...]  # the declared names that nothing refers to
    variables: dict[str, str]  # whether each visible one is "global", "constant" or THREAD_LOCAL
    features: tuple[str, ...]  # the CPU features that `cpu` or the IR asked for by name
    catches: bool
    calls_out: bool  # whether it calls anything but intrinsics, mathematics and its own functions
    alignment: int  # the largest that an export asks for
    noreturn: tuple[str, ...] = ()  # the declared functions that never return
    weak: tuple[str, ...] = ()  # definitions that yield to others, and declarations that need none
    parameter_names: tuple[str, ...] = ()  # for each export, with commas between them
    has_closures: bool = False  # whether it takes the address of a function that it does not export
    # For a declared function, the exports that lead to it. Only an interposable build has these.
    callers: dict[str, tuple[str, ...]] = {}  # noqa: RUF012
    level: int = 0  # which this build was optimised at
    profile: str = ""  # the name of a tiered program's
    profiled: dict[str, int] = {}  # noqa: RUF012 - the size of each function with a record, in order
    is_small: bool = False  # whether it is promoted whole
    continuations: dict[str, list[int]] = {}  # noqa: RUF012 - the loops that lead to each
    # The prototype of each linkonce function whose address it takes. Only if it is interposable.
    inline_functions: dict[str, str] = {}  # noqa: RUF012
    signatures: tuple[tuple[str, str], ...] = ()  # those that exports declare for themselves
    has_kernels: bool = False  # whether it calls their routines, which need a thunk's frame


class Compiled(NamedTuple):
    """A finished build."""

    image: Image
    interface: Interface

    def pack(self) -> tuple[Any, ...]:
        return tuple(self.image), tuple(self.interface)

    @classmethod
    def unpack(cls, packed: Any) -> "Compiled":
        return cls(Image._make(packed[0]), Interface._make(packed[1]))


class Answer(NamedTuple):
    """The reply to one order."""

    results: list[Any]  # one for each thing asked: (status, value), or None
    warnings: list[str]
    bugs: list[str]  # the traceback of each unexpected exception, even where a route fell back
    needs_recycling: bool  # whether the worker has leaked enough to be replaced
    missing_library: bytes | None = None  # it did nothing: send this one, and the order again
    cpu_seconds: float = 0.0


# A result's status. The first two are a finished build's, and count in the statistics.
COMPILED, CACHED, DONE, FAILED = range(4)


class Failure(NamedTuple):
    """An error as a value: it can cross the socket, and be raised afresh for each who asked."""

    kind: str
    message: str
    line: int | None
    column: int | None
    source: int | None  # which of the unit's sources it is about
    symbols: tuple[str, ...]

    @classmethod
    def of(cls, error: _errors.JitError, source: int | None = None) -> "Failure":
        line, column = getattr(error, "line", None), getattr(error, "column", None)
        symbols = getattr(error, "symbols", ())
        return cls(type(error).__name__, str(error), line, column, source, symbols)

    def error(self, labels: tuple[str, ...] = ()) -> _errors.JitError:
        label = labels[self.source] if labels and self.source is not None else ""
        error: _errors.JitError = getattr(_errors, self.kind)(
            f"{label}: {self.message}" if label else self.message
        )
        if isinstance(error, _errors.CompileError):
            error.line, error.column = self.line, self.column
        elif isinstance(error, _errors.LinkError):
            error.symbols = self.symbols
        return error
