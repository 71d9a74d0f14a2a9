"""What the rest of the package needs to know about a processor."""

from collections.abc import Callable, Mapping
from typing import NamedTuple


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
    """Code that refers to words elsewhere, by (offset, kind, addend) relocations."""

    code: bytes
    to_slot: tuple[tuple[int, int, int], ...]
    to_checkpoint: tuple[tuple[int, int, int], ...] = ()


class Registers(NamedTuple):
    """Their numbers in unwind tables, and where a signal's context has them."""

    stack_pointer: int
    frame_pointer: int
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
    sign: str  # with constraints: signs a return address, given the stack pointer at the entry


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
    # detour(address, thread, own, other): code for `address` that jumps through the slot `own` if
    # the word at `thread` holds the thread pointer, and through the slot `other` if not.
    detour: Callable[[int, int, int, int], bytes]
    detour_size: int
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
        """A stub for `address`. It changes no register that a calling convention uses."""
        code = bytearray(self.stub.code)
        for offset, kind, addend in self.stub.to_slot:
            self.relocations[kind].apply(code, offset, slot + addend, address + offset)
        return bytes(code)


def signed(value: int, bits: int) -> int:
    """Return `value`, if it fits a signed field."""
    if not -(1 << bits - 1) <= value < 1 << bits - 1:
        raise OutOfRange(f"{value:#x} does not fit in {bits} signed bits")
    return value


def unsigned(value: int, bits: int) -> int:
    if not 0 <= value < 1 << bits:
        raise OutOfRange(f"{value:#x} does not fit in {bits} unsigned bits")
    return value
