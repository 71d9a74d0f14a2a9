"""A program's IFUNC resolvers and constructors. They are native code, so run them in a thread."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Sequence

from ..._platform import pages, processes
from ..._protocol.image import Image
from ..loading.linkage import Preview
from . import routines, under_construction
from .lifetimes import ModuleId, Program
from .mortal_programs import MortalProgram

_HAS_SECOND_ARGUMENT = 1 << 62  # in an AArch64 resolver's first. x86-64 resolvers take none

# Made once, since a constructor may keep the pointer.
_argv = (ctypes.c_char_p * (len(sys.orig_argv) + 1))(*map(os.fsencode, sys.orig_argv))


class Initialisers:
    """What must run before a new program is called."""

    def __init__(
        self, program: Program, image: Image, bases: Sequence[int], waiting: Sequence[ModuleId]
    ) -> None:
        """`waiting` has its module, and any namespace that it is to join."""
        self._program = program
        self._waiting = waiting
        self.preview: tuple[Preview, Sequence[int]] | None = None  # with the member's entries
        self._entries = program.entries()
        self._resolvers = [(bases[a] + at, bases[b] + to) for (a, at), (b, to) in image.resolvers]
        self._constructors = [bases[base] + offset for base, offset in image.constructors]
        self._destructors = [bases[base] + offset for base, offset in image.destructors]

    def run(self) -> None:
        program = self._program
        leases = program.dependencies.leases()  # these are calls in flight
        with contextlib.ExitStack() as stack:
            stack.enter_context(under_construction.holding_up(self._waiting))
            if program.symbols.takes_export_addresses:
                stack.enter_context(program.stubs.leading_this_thread_to(self._entries))
            if self.preview:
                preview, entries = self.preview
                stack.enter_context(preview.leading_this_thread_to(entries))
            if isinstance(program, MortalProgram):
                program.arm(self._destructors, self._entries)
            self._resolve()
            for constructor in self._constructors:
                arguments = len(_argv) - 1, ctypes.addressof(_argv), processes.environment()
                routines.call(program, constructor, arguments)
        del leases

    def _resolve(self) -> None:
        first, second = processes.hardware_capabilities()
        record = (ctypes.c_uint64 * 3)(24, first, second)  # it starts with its own size
        arguments = first | _HAS_SECOND_ARGUMENT, ctypes.addressof(record), 0
        for resolver, slot in self._resolvers:
            pages.store_word(slot, routines.call(self._program, resolver, arguments))
