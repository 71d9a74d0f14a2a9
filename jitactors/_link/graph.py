"""The link graph: what an object file holds, in terms that no file format owns."""

import enum
from typing import NamedTuple

# A symbol that is in no section has one of these instead.
UNDEFINED, ABSOLUTE, COMMON = -1, -2, -3

Edge = tuple[int, int, int, int]  # offset, relocation kind, index of the symbol, addend


class Content(enum.Enum):
    """What a section holds."""

    CODE = enum.auto()
    READ_ONLY = enum.auto()
    VARIABLES = enum.auto()
    ZEROS = enum.auto()
    FRAMES = enum.auto()  # unwind tables
    CONSTRUCTORS = enum.auto()  # its edges point to them, in the order that they run
    DESTRUCTORS = enum.auto()  # the same, in reverse
    UNLOADED = enum.auto()


class SymbolKind(enum.Enum):
    """What a symbol names."""

    FUNCTION = enum.auto()
    RESOLVER = enum.auto()  # of an IFUNC
    SECTION = enum.auto()
    THREAD_LOCAL = enum.auto()
    OTHER = enum.auto()


class Symbol(NamedTuple):
    """A name for a place. For a common symbol, `value` is the alignment."""

    name: str
    kind: SymbolKind
    is_local: bool
    is_weak: bool
    section: int
    value: int
    size: int


class Section(NamedTuple):
    """Bytes that stay together, and the references that leave them."""

    name: str
    content: Content
    data: bytes  # empty for ZEROS, and for UNLOADED apart from line tables
    size: int
    alignment: int
    entry_size: int  # if it is a pool of constants that can be taken one by one; or else 0
    priority: int  # of constructors and destructors
    edges: list[Edge]
    functions: list[Symbol]


class LinkGraph(NamedTuple):
    """One object file. Every index in it is in range."""

    sections: list[Section]
    symbols: list[Symbol]
    defined: dict[str, Symbol]
    file: bytes  # which it was read from
    has_lines: bool  # whether that has a line table


def with_overrides(graph: LinkGraph, other: LinkGraph, suffix: str) -> LinkGraph:
    """Redirect a graph's uses of each function that `other` defines, and of its aliases, there.

    Its own code for that function is then known by the name with `suffix`.
    """
    own = [
        graph.defined[name] for name, e in other.defined.items() if e.kind is SymbolKind.FUNCTION
    ]
    undefined = {(each.section, each.value): each._replace(section=UNDEFINED) for each in own}

    def overridden(symbol: Symbol) -> Symbol:
        is_function = symbol.kind is SymbolKind.FUNCTION
        return undefined.get((symbol.section, symbol.value), symbol) if is_function else symbol

    defined = {name: overridden(each) for name, each in graph.defined.items()}
    defined |= {each.name + suffix: each for each in own}
    return graph._replace(symbols=list(map(overridden, graph.symbols)), defined=defined)
