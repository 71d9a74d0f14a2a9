"""Run a program's IFUNC resolvers, constructors and destructors. They may block: use a thread."""

import ctypes
import functools
import logging
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..._platform import pages, processes
from ..._protocol import signature
from ..._protocol.image import Image
from ..calls import thread_locals
from ..calls.function import Function
from ..loading import signature_keys, stubs
from ..loading.exports import Export
from ..loading.symbol_table import SymbolTable
from . import under_construction
from .lifetimes import Dependencies, Lease, ModuleId, ModuleState, Program

_Routine = ctypes.CFUNCTYPE(*[ctypes.c_uint64] * 4)
_HAS_SECOND_ARGUMENT = 1 << 62  # in an AArch64 resolver's first. x86-64 resolvers take none

# Made once, since a constructor may keep the pointer.
_argv = (ctypes.c_char_p * (len(sys.orig_argv) + 1))(*map(os.fsencode, sys.orig_argv))
_log = logging.getLogger("jitactors")


@functools.cache
def export() -> Export:
    """What the thunk of a routine calls."""
    inferred = signature.infer("i64(i64, i64, i64)")
    return Export("a constructor or destructor", 0, inferred, signature_keys.thunk_key(inferred))


def _call(program: Program, address: int, arguments: tuple[int, int, int] = (0, 0, 0)) -> int:
    """Call a routine. The result means something only for a resolver.

    It needs a thunk if it can raise: a Trap, or the error for a namespace's undefined function.
    """
    if not (program.guard or program.dependencies.linkages):
        return int(_Routine(address)(*arguments))
    table = ctypes.c_size_t(address)
    module = ModuleState(export().name, None, None)  # type: ignore[arg-type]
    module.lease = Lease(program, ctypes.addressof(table))
    try:
        return int(Function(module, export()).nogil(*arguments)) % 2**64
    finally:
        module.publish(None)  # a traceback must not hold the program


def _own_detours(program: Program) -> dict[stubs.Detour, int]:
    """Return the detours that a program must take to reach its own exports by their addresses."""
    return program.stubs.detours() if program.symbols.takes_export_addresses else {}


class Preview(NamedTuple):
    """How a member's constructors, which run before it joins, reach its own functions."""

    detours: Mapping[
        stubs.Detour, int
    ] = {}  # on entries that others can reach, with export numbers
    kept: object = None  # to drop this removes them, if the member has not joined


class Initialisers(NamedTuple):
    """What must run before a new program is called."""

    program: Program
    image: Image
    bases: Sequence[int]
    entries: Sequence[int]  # where each export runs, and then each inline function
    preview: Preview
    waiting: Sequence[ModuleId]  # its module, and any namespace that it is to join

    def run(self) -> None:
        program, image, bases = self.program, self.image, self.bases
        leases = program.dependencies.leases()  # these are calls in flight
        detours = {**_own_detours(program), **self.preview.detours}
        with under_construction.holding_up(self.waiting), stubs.taking(detours, self.entries):
            if isinstance(program, MortalProgram):
                program.destructors.extend([bases[base] + at for base, at in image.destructors])
            self._resolve()
            for base, offset in image.constructors:
                arguments = len(_argv) - 1, ctypes.addressof(_argv), processes.environment()
                _call(program, bases[base] + offset, arguments)
        del leases

    def _resolve(self) -> None:
        first, second = processes.hardware_capabilities()
        record = (ctypes.c_uint64 * 3)(24, first, second)  # it starts with its own size
        arguments = first | _HAS_SECOND_ARGUMENT, ctypes.addressof(record), 0
        for places in self.image.resolvers:
            resolver, slot = (self.bases[base] + offset for base, offset in places)
            pages.store_word(slot, _call(self.program, resolver, arguments))


class MortalProgram(Program):
    """A program with destructors. The destructor thread makes it, and gets it back when dropped."""

    __slots__ = ("destructors", "jit", "pid", "successor", "watch")
    jit: object
    pid: int
    destructors: list[int]  # those yet to run. There are none until its constructors start
    successor: Lease
    watch: object

    def parts(self) -> Sequence[Program]:
        """Return the programs to destroy when this one goes, in the order of their construction."""
        return [self]

    def retire(self, successor: Lease) -> None:
        super().retire(successor)
        # A thread's destructor takes no detour, so a stub may lead it into a later program.
        if self.symbols.takes_export_addresses and thread_locals.destructor_count(self.symbols):
            self.successor = successor

    def destroy(self) -> int:
        """Run the destructors. Return 0, or the address of a count of threads to wait for."""
        parts, leases = self.parts(), self.dependencies.leases()  # as for any call in flight
        for program in reversed(parts):
            if isinstance(program, MortalProgram) and (count := program._run_destructors()):
                return count
        # Break any cycle through a callback, which would wait for another collection.
        for program in parts:
            for binding in program.dependencies.bindings:
                binding.disarm()
        del leases
        return 0

    def _run_destructors(self) -> int:
        count = thread_locals.destructor_count(self.symbols)
        with stubs.taking(_own_detours(self) if self.destructors else {}, self.entries()):
            # Any destructor may construct a thread-local object, on this very thread.
            while not (count and thread_locals.has_pending_destructors(count)):
                if not self.destructors:
                    return 0
                try:
                    _call(self, self.destructors.pop(0))
                except Exception as error:
                    _log.error("a destructor was cut short by %s", repr(error))
        return count


class ProgramGroup(MortalProgram):
    """Programs that may call each other, so that none is freed until all are destroyed."""

    __slots__ = ("members",)

    def __init__(self, members: Callable[[], Sequence[Program]], around: Dependencies) -> None:
        super().__init__(around, SymbolTable(calls_out=True), {})
        self.members = members

    def parts(self) -> Sequence[Program]:
        return self.members()
