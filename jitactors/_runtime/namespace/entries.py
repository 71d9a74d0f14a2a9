"""A namespace's stubs. An entry is the address of one name, for callers of one prototype.

Its slot leads straight to the newest definition. Where there is none that fits, it leads to a
`noreturn` callback that raises. Entries last as long as their namespace, so no pointer dangles.
"""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, NoReturn

from ..._errors import JitError
from ..._link.code_map import PLAIN_TRAILER
from ..._memory.allocation import Allocation, InFlightAllocation, Need
from ..._platform import pages
from ..._platform.host import HOST
from ..._protocol import glue_keys, signature
from ..._protocol.image import round_up
from ..calls import glue
from ..calls.callbacks import Binding, Callback
from ..loading.stubs import Detours

_REFUSAL = "void()"
REFUSAL_GLUE = glue_keys.callback_key(signature.bind(_REFUSAL, _REFUSAL))
_STUB_SIZE = 16  # the trampoline to the callback follows
_DATA_SIZE = 24  # the slot for code, the slot for handles, and the stub's address


def _raise(kind: type[JitError], *arguments: object) -> NoReturn:
    raise kind(*arguments)


class Entry:
    """It holds no definition, so programs may hold it."""

    __slots__ = (
        *("_binding", "_cell", "_memory", "address", "callers", "detours"),
        *("fallback", "grace", "name", "prototype", "slot"),
    )

    def __init__(self, name: str, prototype: str, fallback: int) -> None:
        self.name = name
        self.prototype = prototype
        self.fallback = fallback  # the address in a library, until a member defines the name
        self.callers: dict[int, str] = {}  # the id and name of each module with a current one
        self.grace: object = None  # while calls that began before a change of type may still come
        self.detours: Detours | None = None
        self._binding = Binding(name, Callback(_REFUSAL, _raise), _REFUSAL, noreturn=True)

    def place(self, memory: Allocation, address: int, slot: int) -> None:
        self._memory, self.address = memory, address
        self.slot = self._cell = slot
        pages.store_words(slot, [self.fallback or self._refusal, self._refusal, address])

    @property
    def _refusal(self) -> int:
        return self.address + _STUB_SIZE

    @property
    def handle_index(self) -> int:
        """That of the slot for handles, in a table at address 0."""
        return self.slot // 8 + 1

    @property
    def leads_to_code(self) -> bool:
        return pages.load_words(self._cell, 1)[0] != self._refusal

    def lead_to(self, code: int | None) -> None:
        pages.store_word(self._cell, code or self._refusal)

    def lead_handles_to(self, code: int | None) -> None:
        pages.store_word(self.slot + 8, code or self._refusal)

    def refuse_with(self, kind: type[JitError], *arguments: object) -> None:
        self._binding.function = functools.partial(_raise, kind, *arguments)

    def take_detour(self, detours: Detours, number: int, code: int) -> None:
        cell = detours.table + 8 * number
        pages.store_words(cell, pages.load_words(self._cell, 1))
        self.detours, self._cell = detours, cell
        pages.store_word(self.slot, code)

    def leave_detour(self) -> None:
        pages.store_words(self.slot, pages.load_words(self._cell, 1))
        self.detours, self._cell = None, self.slot

    def code(self, address: int, slot: int) -> bytes:
        trampoline = HOST.trampoline(id(self._binding), glue.addresses[REFUSAL_GLUE])
        return HOST.jump_through(slot, address).ljust(_STUB_SIZE, b"\0") + trampoline


def stub_address(handle_index: int) -> int:
    return pages.load_words(8 * handle_index + 8, 1)[0]


def _stride(alignment: int) -> int:
    return round_up(_STUB_SIZE + HOST.trampoline_size, max(alignment, 16))


def needs(count: int, alignment: int) -> list[Need]:
    code = count * _stride(alignment) + len(PLAIN_TRAILER)
    return [(True, code, max(alignment, 16)), (False, count * _DATA_SIZE, 8)]


def write(
    memory: InFlightAllocation, entries: Sequence[Entry], alignment: int
) -> list[tuple[int, int]]:
    """Into the first allocation. Return the address and the slot of each."""
    (code, data), stride = memory.blocks[0], _stride(alignment)
    places = [(code + n * stride, data + n * _DATA_SIZE) for n in range(len(entries))]
    pieces = [e.code(*at).ljust(stride, b"\0") for e, at in zip(entries, places, strict=True)]
    memory.write(code, b"".join(pieces) + PLAIN_TRAILER)
    return places


class Linkage(NamedTuple):
    """What a namespace gives a program that links against it."""

    addresses: Mapping[str, int]  # of the functions and variables that it needs
    slots: Mapping[str, int]  # of those functions that can only ever be members'
    exports: Mapping[str, int]  # the address of each of its own, if it joins
    kept: object


class Preview(NamedTuple):
    """A member's constructors run before it joins, and must still reach its own functions."""

    fresh: Sequence[tuple[int, int]]  # slots that nothing else can reach yet, with export numbers
    detours: Detours | None  # for the rest
    detoured: Sequence[int]  # the export number of each
    kept: object

    @contextlib.contextmanager
    def leading_this_thread_to(self, entries: Sequence[int]) -> Iterator[None]:
        for slot, number in self.fresh:
            pages.store_word(slot, entries[number])
        own = [entries[number] for number in self.detoured]
        with self.detours.taken_to(own) if self.detours else contextlib.nullcontext():
            yield
