"""A namespace's stubs. An entry is the address of one name, for callers of one prototype.

Its slot leads straight to the newest definition. Where there is none that fits, it leads to a
callback, which raises, or else has the name compiled and returns the address to go on to. Entries
last as long as their namespace, so no pointer dangles.

A handle checks its arguments against one declared signature, and calls through a second slot, which
serves only that signature. Each further signature of a prototype has an entry just for that slot.
"""

import functools
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple, NoReturn

from ..._errors import JitError, LinkError
from ..._link.code_map import PLAIN_TRAILER
from ..._memory.allocation import Allocation, InFlightAllocation, Need
from ..._platform import pages
from ..._platform.host import HOST
from ..._protocol import signature
from ..._protocol.image import round_up
from ..._protocol.patterns import pattern
from ..._protocol.signature import Signature
from ..calls import glue
from ..calls.callbacks import Binding, Callback
from ..loading import loader, signature_keys
from ..loading.stubs import Detours

_REFUSAL = "i64()"
REFUSAL_GLUE = signature_keys.callback_key(signature.bind(_REFUSAL, _REFUSAL))
_MOST_SAVED = 128  # bits of each vector register, which is all that glue knows how to keep
_VECTOR = pattern(r"<(\d+) x (?:i(\d+)|(\w+))>")
_BITS = {"half": 16, "bfloat": 16, "float": 32}
_STUB_SIZE = 16  # the trampoline to the callback follows
_DATA_SIZE = 24  # the slot for code, the slot for handles, and the function's address


def _raise(kind: type[JitError], *arguments: object) -> NoReturn:
    raise kind(*arguments)


def _has_wide_vectors(prototype: str) -> bool:
    vectors = _VECTOR.findall(prototype.partition("(")[2])
    return any(int(n) * int(bits or _BITS.get(name, 64)) > _MOST_SAVED for n, bits, name in vectors)


def _once_supplied(
    supply: Callable[[str], bool], name: str, message: str, stub: int, slot: int
) -> int:
    """The entry of a source that never joined is in no table, and so leads nowhere even then."""
    if not supply(name) or pages.load_words(slot, 1)[0] == stub + _STUB_SIZE:
        raise LinkError(message, [name])
    return stub


class Entry:
    """One stub and its slots. It holds no definition, so programs may hold it."""

    __slots__ = (
        *("_binding", "_cell", "_memory", "address", "callers", "detours"),
        *("fallback", "grace", "name", "prototype", "signature", "slot"),
    )

    def __init__(self, name: str, prototype: str, fallback: int) -> None:
        self.name = name
        self.prototype = prototype
        self.signature: Signature | None = None  # that of its handles, once it has had any
        self.fallback = fallback  # the address in a library, until a member defines the name
        self.callers: dict[int, str] = {}  # the id and name of each module with a current one
        self.grace: object = None  # while calls that began before a change of type may still come
        self.detours: Detours | None = None
        self._binding = Binding(name, Callback(_REFUSAL, _raise), _REFUSAL, noreturn=True)

    def place(self, memory: Allocation, address: int, slot: int) -> None:
        self._memory, self.address = memory, address
        self.slot = self._cell = slot
        pages.store_words(slot, [self.fallback or self._refusal, self._refusal])

    @property
    def _refusal(self) -> int:
        return self.address + _STUB_SIZE

    @property
    def handle_index(self) -> int:
        """The index of the slot for handles, in a table at address 0."""
        return self.slot // 8 + 1

    def serves(self, other: Signature) -> bool:
        """Whether its handles make the checks that this signature asks for."""
        own = self.signature
        return own is not None and (own.key, own.prototype) == (other.key, other.prototype)

    def serve(self, served: Signature, address: int) -> None:
        """`address` is the function's, as its handles give it to native code."""
        self.signature = served
        pages.store_word(self.slot + 16, address)

    @property
    def leads_to_code(self) -> bool:
        return pages.load_words(self._cell, 1)[0] != self._refusal

    def lead_to(self, code: int | None) -> None:
        pages.store_word(self._cell, code or self._refusal)

    def lead_handles_to(self, code: int | None) -> None:
        pages.store_word(self.slot + 8, code or self._refusal)

    def refuse_with(self, kind: type[JitError], *arguments: object) -> None:
        self._binding.function = functools.partial(_raise, kind, *arguments)

    def refuse_as_undefined(self, message: str, supply: Callable[[str], bool] | None) -> None:
        if supply and _has_wide_vectors(self.prototype):
            reason = (
                f"on_missing cannot serve a function that takes vectors of over {_MOST_SAVED} bits"
            )
            self.refuse_with(LinkError, f"{message}; {reason}", [self.name])
        elif supply:
            place = self.name, message, self.address, self.slot
            self._binding.function = functools.partial(_once_supplied, supply, *place)
        else:
            self.refuse_with(LinkError, message, [self.name])

    def take_detour(self, detours: Detours, number: int, code: int) -> None:
        cell = detours.table + 8 * number
        pages.store_words(cell, pages.load_words(self._cell, 1))
        self.detours, self._cell = detours, cell
        pages.store_word(self.slot, code)

    def leave_detour(self) -> None:
        pages.store_words(self.slot, pages.load_words(self._cell, 1))
        self.detours, self._cell = None, self.slot

    def trampoline(self) -> bytes:
        glue.cells["refusal"].value = glue.address(REFUSAL_GLUE)
        return HOST.trampoline(id(self._binding), glue.addresses["jitactors.resolve"])


def stub_address(handle_index: int) -> int:
    return pages.load_words(8 * handle_index + 8, 1)[0]


class NewEntries(NamedTuple):
    """The code that a namespace needs for one source, which that source's compiler writes."""

    trampolines: tuple[bytes, ...]  # one for each new entry
    detours: int
    alignment: int

    @property
    def _stride(self) -> int:
        return round_up(_STUB_SIZE + HOST.trampoline_size, self.alignment)

    def needs(self) -> list[list[Need]]:
        needs = []
        if count := len(self.trampolines):
            code = True, count * self._stride + len(PLAIN_TRAILER), self.alignment
            needs.append([code, (False, count * _DATA_SIZE, 8)])
        return [*needs, Detours.needs(self.detours)] if self.detours else needs

    def places(self, blocks: Sequence[int]) -> list[tuple[int, int]]:
        """The address and the slot of each entry."""
        (code, data), numbers = blocks, range(len(self.trampolines))
        return [(code + n * self._stride, data + n * _DATA_SIZE) for n in numbers]

    def steps(self, memory: InFlightAllocation) -> Generator[None, None, list[Allocation]]:
        stubs = self._contents(memory.blocks[0]) if self.trampolines else ()
        detours = Detours.contents(memory.blocks[-1], self.detours) if self.detours else ()
        return loader.write(memory, stubs, detours)

    def _contents(self, blocks: Sequence[int]) -> loader.Contents:
        stubs = [
            HOST.jump_through(slot, address).ljust(_STUB_SIZE, b"\0") + trampoline
            for (address, slot), trampoline in zip(
                self.places(blocks), self.trampolines, strict=True
            )
        ]
        yield blocks[0], b"".join([e.ljust(self._stride, b"\0") for e in stubs]) + PLAIN_TRAILER
