"""What a worker is asked, and what it answers."""

from collections.abc import Iterator
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar, dataclass_transform

from .. import _errors
from .image import Image
from .profiles import Sample

# In bytes of source.
_LARGE = 1 << 15  # from here on, a split may repay its further orders
_HUGE_BITCODE, _HUGE_TEXT = 1 << 16, 1 << 18  # and from here on, a second reader may
_MOST_HASHED = 1 << 20  # so that hashing a unit does not stall the event loop
_DENSITY_OF_BITCODE, _COST_OF_OPTIMISING = 5, 20  # against text, and against O0

TOP_LEVEL = 3

# What stands for a variable's prototype.
DATA, THREAD_LOCAL = "", "thread_local"


class WorkerSettings(NamedTuple):
    """How a worker is set up. This is the first frame that it is sent."""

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
    """What a worker compiles with, and for. This is the first frame that it sends."""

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
    """The sources and options of a build. With a Target, they decide its result."""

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
        """What to divide `cost` by for its first order, which leaves optimising to the pieces."""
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


def size_class(cost: int) -> int:
    """Return a number that is the same for costs within a factor of four."""
    return cost.bit_length() // 2


def cost_of_text(size: int, opt: object) -> int:
    return size * _COST_OF_OPTIMISING if opt else size


class Piece(NamedTuple):
    """Some IR, and how to compile it. It asks nothing of the host, so any machine can do that."""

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
    pieces: list[Piece] | None  # None if the direct object is all that there is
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
        """Return the plain values that artifacts and the cache store."""
        return tuple(self.image), tuple(self.interface)

    @classmethod
    def unpack(cls, packed: Any) -> "Compiled":
        return cls(Image._make(packed[0]), Interface._make(packed[1]))


class Cached(Compiled):
    """A build that was found in the cache."""


class CompiledGlue(NamedTuple):
    """An image of glue, with the name of each of its entries."""

    names: list[str]
    image: Image


class History(NamedTuple):
    """What the cache has of a tiered unit's earlier runs."""

    heat: int
    promotions: list[Compiled]  # oldest first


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


Result = TypeVar("Result", covariant=True)


@dataclass_transform(frozen_default=True)
class Order(Generic[Result]):
    """A record that tells a worker what to do. The worker answers with a `Result` or a Failure.

    A named tuple cannot have this base, and a dataclass would slow the worker's start.
    """

    __match_args__: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        cls.__match_args__ = tuple(cls.__annotations__)  # type: ignore[misc]

    def __init__(self, *fields: object) -> None:
        vars(self).update(zip(self.__match_args__, fields, strict=True))

    def __iter__(self) -> Iterator[Any]:
        return iter(vars(self).values())


class BuildUnits(Order[Compiled]):
    """Build small units. Each has a result of its own."""

    units: list[CompileUnit]


class MakeGlue(Order[CompiledGlue]):
    """Compile thunks and routines, and those of the helpers that exist."""

    keys: list[str]
    helpers: list[str]


class ReadLibrary(Order[bool]):
    """Read a library that a unit names in `inlined`, and keep it."""

    key: bytes
    unit: CompileUnit


class SplitUnit(Order[Split | Cached]):
    """Take the first step of a large build."""

    unit: CompileUnit
    verifies: bool  # False if another worker has a VerifySource
    may_be_direct: bool  # True if an EmitUnedited can stand in for the pieces


class VerifySource(Order[tuple[bool | None, list[tuple[str, str]]]]):
    """Say whether a unit is valid, or None if it is cached, and list some of its exports."""

    unit: CompileUnit


class EmitUnedited(Order[list[bytes]]):
    """Emit a unit's objects by the direct route. There are none if it is cached or unsuitable."""

    unit: CompileUnit


class EmitPiece(Order[bytes | list[Piece]]):
    """Make a piece's object, or else cut an optimised partition into slices."""

    piece: Piece


class LinkObjects(Order[Compiled]):
    """Take the last step of a large build. The first two fields are its Split's."""

    link_inputs: bytes
    cache_key: str | None
    objects: list[bytes]


class SplitHotCode(Order[list[Split | None]]):
    """Make one split for continuations, and one for hot functions. With no sample, only read."""

    unit: CompileUnit
    sample: Sample | None


class RecallHistory(Order[History]):
    """Look in the cache for a tiered unit's promotions."""

    unit: CompileUnit


class SplitForListing(Order[list[Piece]]):
    """Cut a unit into the pieces that its build would have."""

    unit: CompileUnit


class ListPiece(Order[tuple[str, str, list[Any]]]):
    """List a piece's optimised IR, its assembly and its remarks."""

    piece: Piece


class TimedOrder(NamedTuple):
    """An order as a worker gets it."""

    order: Order[object]
    limit: float  # in seconds

    @property
    def is_small(self) -> bool:
        """Whether it and its answer can each cross the socket in one frame."""
        return isinstance(self.order, BuildUnits)


class Answer(NamedTuple):
    """The reply to one order."""

    results: list[Any]  # None stands for a unit that must be sent again, alone
    warnings: list[str]
    bugs: list[str]  # the traceback of each unexpected exception, even where a route fell back
    needs_recycling: bool  # whether the worker has leaked enough to be replaced
    missing_library: bytes | None = None  # it did nothing: send this one, and the order again
    cpu_seconds: float = 0.0
