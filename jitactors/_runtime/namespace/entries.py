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
from ..._memory.allocation import Allocation, InFlightAllocation, Need
from ..._platform import cpython, pages
from ..._platform.host import HOST
from ..._protocol import signature
from ..._protocol.image import round_up
from ..._protocol.patterns import pattern
from ..._protocol.signature import Signature
from ..calls import glue
from ..calls.callbacks import Binding, Callback
from ..loading import loader, signature_keys
from ..loading.stubs import Rows, Stubs, stub_code

_REFUSAL = "i64()"
_MOST_SAVED = 128  # bits of each vector register, which is all that glue knows how to keep
_VECTOR = pattern(r"<(\d+) x (?:i(\d+)|(\w+))>")
_BITS = {"half": 16, "bfloat": 16, "float": 32}


@functools.cache
def refusal_glue() -> signature_keys.Key:
    return signature_keys.callback_key(signature.bind(_REFUSAL, _REFUSAL))


_STUB_SIZE = 16  # the trampoline to the callback follows


def _raise(kind: type[JitError], *arguments: object) -> NoReturn:
    raise kind(*arguments)


def _has_wide_vectors(prototype: str) -> bool:
    vectors = _VECTOR.findall(prototype.partition("(")[2])
    return any(int(n) * int(bits or _BITS.get(name, 64)) > _MOST_SAVED for n, bits, name in vectors)


def _once_supplied(
    supply: Callable[[str], bool], name: str, message: str, stub: int, slot: int
) -> int:
    """Have a name compiled, and return the stub that the waiting call must go through again.

    The entry of a source that never joined is in no table, and so leads nowhere even then.
    """
    if not supply(name) or pages.load_words(slot, 1)[0] == stub + _STUB_SIZE:
        raise LinkError(message, [name])
    return stub


class Entry:
    """One stub and its slots. It holds no definition, so programs may hold it."""

    __slots__ = (
        *("_binding", "address", "callers", "fallback", "grace", "handle_slot", "name", "number"),
        *("prototype", "signature", "slot", "stubs"),
    )

    def __init__(self, name: str, prototype: str, fallback: int = 0) -> None:
        self.name = name
        self.prototype = prototype
        self.signature: Signature | None = None  # that of its handles, once it has had any
        self.fallback = fallback  # the address in a library, until a member defines the name
        self.callers: dict[int, str] = {}  # the id and name of each module with a current one
        self.grace: object = None  # while calls that began before a change of type may still come
        self._binding = Binding(name, Callback(_REFUSAL, _raise), _REFUSAL, noreturn=True)

    def place(self, stubs: Stubs, number: int) -> None:
        """Take a row of written `entry_rows`."""
        self.stubs, self.number = stubs, number
        self.address, self.slot = stubs.address(number), stubs.slot(number)
        self.handle_slot = stubs.slot(stubs.count + number)
        self.lead_to(self.fallback)
        self.lead_handles_to(None)

    @property
    def _refusal(self) -> int:
        return self.address + _STUB_SIZE

    def serves(self, other: Signature) -> bool:
        """Whether its handles make the checks that this signature asks for."""
        own = self.signature
        return own is not None and (own.key, own.prototype) == (other.key, other.prototype)

    @property
    def leads_to_code(self) -> bool:
        return self.stubs.target(self.number) != self._refusal

    def lead_to(self, code: int | None) -> None:
        self.stubs.point(self.number, [code or self._refusal])

    def lead_handles_to(self, code: int | None) -> None:
        pages.store_word(self.handle_slot, code or self._refusal)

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


def entry_rows(entries: Sequence[Entry], alignment: int) -> Rows:
    """Return a stub and a trampoline for each entry. The slots for handles follow the stubs'."""
    cpython.shared.refusal = glue.address(refusal_glue())
    resolve = glue.addresses["jitactors.resolve"]
    trampolines = tuple([HOST.trampoline(id(each._binding), resolve) for each in entries])

    def code(number: int, address: int, slots: int) -> bytes:
        return stub_code(number, address, slots).ljust(_STUB_SIZE, b"\0") + trampolines[number]

    alignment = max(alignment, _STUB_SIZE)
    stride = round_up(_STUB_SIZE + HOST.trampoline_size, alignment)
    return Rows(len(entries), stride, alignment, 2, code)


class NewEntries(NamedTuple):
    """The code that a namespace needs for one source, which that source's compiler writes."""

    entries: Rows
    detours: Rows

    def needs(self) -> list[list[Need]]:
        return [each.needs() for each in self if each.length]

    def steps(self, memory: InFlightAllocation) -> Generator[None, None, list[Allocation]]:
        wanted = [each for each in self if each.length]
        return loader.write(memory, *map(Rows.contents, wanted, memory.blocks))
