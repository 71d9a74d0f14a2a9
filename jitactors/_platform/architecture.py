"""What the rest of the package needs to know about a processor."""

from collections.abc import Callable, Mapping
from struct import pack_into
from typing import NamedTuple

_References = tuple[tuple[int, int, int], ...]  # relocations: offset, kind and addend


class OutOfRange(Exception):
    """A relocation's value does not fit its field."""


class Relocation(NamedTuple):
    """One kind of relocation, and how to apply it."""

    name: str
    # Patches (buffer, offset), given the target S + A and the place P.
    apply: Callable[[bytearray, int, int, int], None]
    # Whether the result depends on S + A - P alone, so that moving both changes nothing.
    relative: bool = False
    # Whether the target is S's slot in the global offset table, instead of S.
    through_got: bool = False
    # Whether it is a call, which may go through a stub.
    call: bool = False


class Stub(NamedTuple):
    """Code that refers to words elsewhere."""

    code: bytes
    to_slot: _References
    to_checkpoint: _References = ()


class Registers(NamedTuple):
    """Their numbers in unwind tables, and where a signal's context has them."""

    stack_pointer: int
    return_address: int
    argument: int  # the first
    offsets: Mapping[int, int]  # by number
    program_counter_offset: int
    is_return_address_pushed: bool
    signal_mask_offset: int


class Exits(NamedTuple):
    """The assembly that leaves a call early. Its operand points to four words."""

    # Stores the stack pointer, the frame pointer, the address of the label 1, and the modes of
    # floating-point arithmetic.
    mark: str
    reset: str  # restores the modes
    take: str  # loads the rest, and jumps
    scratch: str  # the register that those use
    others: tuple[str, ...]  # every further register that a callee may have to preserve
    # Text and constraints. It signs a return address, given the stack pointer at the entry.
    sign: tuple[str, str]


class Architecture(NamedTuple):
    """One processor's relocations, and the few instructions that we write ourselves."""

    names: tuple[str, ...]  # as triples spell it; the first is also Linux's name
    elf_machine: int
    relocations: Mapping[int, Relocation]
    address_relocation: int  # the kind that stores a whole address
    trap: bytes  # one instruction that faults
    stub: Stub  # jumps through a slot
    # The same, unless the checkpoint word holds the thread pointer. Then it runs its last four
    # bytes, which fault, and which come `checkpoint_jump_size` after the jump.
    checkpoint: Stub
    checkpoint_jump_size: int
    registers: Registers
    exits: Exits
    thread_pointer: bytes  # a function that returns it
    # trampoline(context, target): code that jumps to `target` with a `nest` argument.
    trampoline: Callable[[int, int], bytes]
    trampoline_size: int
    # The portable values of `cpu`, and the features that each needs.
    baselines: Mapping[str, tuple[str, ...]]
    # helper(name, features): the IR of a symbol that generated code may use and no library has.
    helper: Callable[[str, Mapping[str, bool]], str | None]
    # features(the kernel's two words of capabilities): those that LLVM does not report as absent.
    features: Callable[[tuple[int, int]], dict[str, bool]]
    vector_features: tuple[str, ...]  # those that change how a vector is passed, narrowest first
    vector_abis: tuple[tuple[str, int, str], ...]  # each one's letter, bits and CPU feature, or ""
    has_global_stack_guard: bool  # which LLVM takes to be near, unless a module flag says not
    # The number of the membarrier system call, where new code needs cache maintenance.
    membarrier_call: int | None
    infinite_result: int  # FE_DIVBYZERO and FE_OVERFLOW

    def jump_through(self, slot: int, address: int) -> bytes:
        """Return a stub for `address`. It changes no register that a calling convention uses."""
        return self._relocated(self.stub.code, address, self.stub.to_slot, slot)

    def detour(self, address: int, thread: int, own: int, other: int) -> bytes:
        """Return a stub that jumps through `own` if `thread` holds the thread pointer, or `other`.

        It is a checkpoint, with a second jump in place of the fault.
        """
        code, to_other, to_thread = self.checkpoint
        code = self._relocated(code[:-4], address, to_other, other)
        code = self._relocated(code, address, to_thread, thread)
        return code + self.jump_through(own, address + len(code))

    def _relocated(self, code: bytes, address: int, references: _References, word: int) -> bytes:
        patched = bytearray(code)
        for offset, kind, addend in references:
            self.relocations[kind].apply(patched, offset, word + addend, address + offset)
        return bytes(patched)


def signed(value: int, bits: int) -> int:
    """Return `value`, if it fits a signed field."""
    if not -(1 << bits - 1) <= value < 1 << bits - 1:
        raise OutOfRange(f"{value:#x} does not fit in {bits} signed bits")
    return value


# The relocations that both processors have, in their ABIs' letters: S symbol, A addend, P place.


def word64(buffer: bytearray, offset: int, SA: int, P: int) -> None:
    pack_into("<Q", buffer, offset, SA % 2**64)


def pc64(buffer: bytearray, offset: int, SA: int, P: int) -> None:
    pack_into("<Q", buffer, offset, (SA - P) % 2**64)


def pc32(buffer: bytearray, offset: int, SA: int, P: int) -> None:
    pack_into("<i", buffer, offset, signed(SA - P, 32))
