"""Give a checked build its addresses, pass it to the loader, and make a program of it."""

import functools
import struct
from collections.abc import Generator, Mapping, Sequence
from typing import NamedTuple

import attrs

from ..._link import debugger, patch, perf_map, unwind
from ..._memory.allocation import Allocation, InFlightAllocation, Need
from ..._platform.host import HOST
from ..._protocol.image import CHECKPOINT, EXPORT, PREEMPTIBLE, SLOT, Description, round_up
from ..calls import glue, signal_handlers
from ..lifetime import destructors
from ..lifetime.lifetimes import Program
from ..lifetime.routines import Initialisers, MortalProgram
from ..loading import loader
from ..loading.builds import NO_BODIES, LoadedBuild
from ..loading.profile import LiveProfile
from ..loading.stubs import Detour, Rows, Stubs, detour_rows, stub_rows
from ..loading.symbol_table import SymbolTable
from .imports import NOTHING
from .link_context import LinkContext

_MAY_BE_OWN = PREEMPTIBLE, EXPORT  # a weak variable, or an inline function


@attrs.define(weakref_slot=False)
class Loaded:
    """A build in memory that nothing can reach yet. Dropping this frees it."""

    context: LinkContext
    program: Program  # new, or the one that this is a later build of
    build: LoadedBuild
    initialisers: Initialisers | None = None  # to run before any call


class LoadOptions(NamedTuple):
    """What all the loads of one Jit have in common."""

    jit: object
    perf_map: bool
    debug: bool


class ProgramLoader:
    """One load. It needs blocks for the build, for any new stubs, and for any detours."""

    def __init__(self, context: LinkContext, options: LoadOptions) -> None:
        self._context = context
        self._options = options
        image, current = context.image, context.current
        # A build's code block has its table, its callbacks' trampolines, the image and its trailer.
        trampolines = HOST.trampoline_size * len(context.dependencies.bindings)
        self._header_size = round_up(8 * len(context.entries) + trampolines, image.code_alignment)
        self._earlier = current.stubs if current else None
        self._first_new = current.stubs.count if current else 0
        self._stubs = stub_rows(len(context.exports) - self._first_new, context.interface.alignment)
        self._rows = [self._stubs] if self._stubs.length or not current else []
        self._detoured = current.stubs.without_detours() if current and _detours(context) else []
        if self._detoured:
            self._rows.append(detour_rows(len(self._detoured)))

    def needs(self) -> list[list[Need]]:
        own = loader.image_needs(self._context.image, self._header_size)
        return [own, *map(Rows.needs, self._rows)]

    def steps(self, memory: InFlightAllocation) -> Generator[None, None, Loaded]:
        context, image, (own, *others) = self._context, self._context.image, memory.blocks
        code = own[0] + self._header_size
        trampolines, bound = self._bind_imports(own[0] + 8 * len(context.entries))
        bases = patch.bases(image, code, own[-1], ())
        if image.externals:
            bases += context.resolve(functools.partial(self._own_address, memory, bound, bases))
        rows = map(Rows.contents, self._rows, others)
        written = yield from loader.write(memory, self._contents(bases, trampolines), *rows)
        self._register(written[0], bases)
        bodies = {name: code + offset for name, offset in image.bodies.items()} or NO_BODIES
        level = context.interface.level
        build = LoadedBuild(written[0], context.kind, level, bodies, not image.externals)
        if context.current and context.is_later:
            return Loaded(context, context.current, build)
        symbols = SymbolTable.of(image, context.interface, bases, bound)
        program = self._new_program(build, symbols, written)
        program.guard = memory.checkpoint * context.spec.guard
        initialisers = self._initialisers(program, bases) if context.has_routines else None
        for row, (stubs, number) in enumerate(self._detoured):
            stubs.set_detour(number, Detour(written[-1], row))
        return Loaded(context, program, build, initialisers)

    def _contents(self, bases: Sequence[int], trampolines: bytes) -> loader.Contents:
        context = self._context
        table = [bases[base] + offset for base, offset in context.entries]
        header = (struct.pack(f"<{len(table)}Q", *table) + trampolines).ljust(
            self._header_size, b"\0"
        )
        slots = {name: at for each in context.linkages for name, at in each.slots.items()}
        return loader.image_contents(context.image, bases, header, slots)

    def _bind_imports(self, address: int) -> tuple[bytes, dict[str, int]]:
        """Return the trampolines for `address`, and each symbol that comes before the libraries."""
        context = self._context
        if context.is_later or (context.imports is NOTHING and not context.spec.libraries):
            return b"", {}
        bound, trampolines = context.imported(), []
        for number, binding in enumerate(context.dependencies.bindings):
            bound[binding.name] = address + number * HOST.trampoline_size
            target = glue.address(binding.key)
            trampolines.append(HOST.trampoline(id(binding), target))
        return b"".join(trampolines), bound

    def _own_address(
        self,
        memory: InFlightAllocation,
        bound: Mapping[str, int],
        bases: Sequence[int],
        name: str,
        meaning: int,
    ) -> int | None:
        """Return the address of an external, if the module or its imports supply it."""
        context = self._context
        if meaning == EXPORT and context.linkages and name in context.linkages[-1].exports:
            return context.linkages[-1].exports[name]
        if meaning == EXPORT and name in context.exports:
            number = context.exports[name].number
            if self._earlier and number < self._first_new:
                return self._earlier.address(number)
            return memory.blocks[1][0] + (number - self._first_new) * self._stubs.stride
        if meaning == CHECKPOINT:
            return memory.checkpoint
        if context.current and context.is_later:
            first = context.current.symbols
            return first.slot(name) if meaning == SLOT else first.address(name)
        if meaning in _MAY_BE_OWN and name not in bound and name in context.image.shared:
            base, offset, _ = context.image.shared[name]
            return bases[base] + offset
        return bound.get(name)

    def _register(self, build: Allocation, bases: Sequence[int]) -> None:
        image = self._context.image
        if image.frames:
            unwind.prepare_for(image.externals, self._context.interface.catches)
        if self._context.spec.guard:
            signal_handlers.install()
        for offset in image.frames:
            build.registrations += (unwind.Table(bases[0] + offset),)
        if self._options.debug:
            glue.show_to_debugger()
            build.registrations += tuple(debugger.register(image, bases))
        if self._options.perf_map:
            functions = Description.unpack(image.description).functions
            perf_map.announce(bases[0], functions, self._context.name)

    def _new_program(
        self, build: LoadedBuild, symbols: SymbolTable, written: list[Allocation]
    ) -> Program:
        context, stubs = self._context, self._earlier
        if stubs is None or self._stubs.length:
            stubs = Stubs(written[1], self._stubs, stubs)
        parts = context.dependencies, symbols, context.exports, build
        if context.image.destructors:
            program: Program = destructors.new_program(self._options.jit, *parts)
        else:
            program = Program(*parts)
        program.spec, program.stubs = context.spec, stubs
        if context.interface.profiled:
            program.profile = LiveProfile(context.interface, symbols, build.memory)
        return program

    def _initialisers(self, program: Program, bases: Sequence[int]) -> Initialisers:
        context, first = self._context, self._first_new
        program.stubs.point(first, program.entries()[first:])  # nothing else can reach these yet
        waiting = [context.module_id, *([context.joins.membership.id] if context.joins else [])]
        entries = context.member_entries(program)
        return Initialisers(program, context.image, bases, entries, context.preview, waiting)


def _detours(context: LinkContext) -> bool:
    """Whether a replacement has one program run while the stubs lead to the other."""
    if context.is_later:
        return False
    if isinstance(old := context.current, MortalProgram) and old.symbols.takes_export_addresses:
        return True
    return context.has_routines and any(each == EXPORT for _, each in context.image.externals)
