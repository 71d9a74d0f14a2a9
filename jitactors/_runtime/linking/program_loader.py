"""Give a checked build its addresses, pass it to the loader, and make a program of it."""

import struct
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import NamedTuple

import attrs

from ..._link import debugger, patch, perf_map, unwind
from ..._memory.allocation import Allocation, InFlightAllocation, Need
from ..._platform.host import HOST
from ..._protocol.image import (
    CHECKPOINT,
    EXPORT,
    PREEMPTIBLE,
    SLOT,
    Description,
    round_up,
)
from ..calls import glue, signal_handlers
from ..lifetime import destructors
from ..lifetime.initialisers import Initialisers
from ..lifetime.lifetimes import Program
from ..loading import loader, stubs
from ..loading.builds import Build
from ..loading.profile import LiveProfile
from ..loading.stubs import Stubs
from ..loading.symbol_table import SymbolTable
from .imports import NOTHING
from .link_context import LinkContext

_MAY_BE_OWN = PREEMPTIBLE, EXPORT  # a weak variable, or an inline function


@attrs.define(weakref_slot=False)
class Loaded:
    """A build in memory that nothing can reach yet. Dropping this frees it."""

    context: LinkContext
    program: Program  # new, or the one that this is a later build of
    build: Build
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
        self._new_stubs = len(context.exports) - (current.stubs.count if current else 0)
        self._has_new_stubs = self._new_stubs > 0 or not current
        self._detoured = current.stubs.without_detours() if current and _detours(context) else []

    def needs(self) -> list[list[Need]]:
        needs = [loader.image_needs(self._context.image, self._header_size)]
        if self._has_new_stubs:
            needs.append(stubs.needs(self._new_stubs, self._context.interface.alignment))
        return needs + [each.detour_needs() for each in self._detoured]

    def steps(self, memory: InFlightAllocation) -> Generator[None, None, Loaded]:
        context, image, blocks = self._context, self._context.image, memory.blocks
        code, data = blocks[0][0] + self._header_size, blocks[0][-1]
        trampolines, bound = self._bind_imports(blocks[0][0] + 8 * len(context.entries))
        bases = patch.bases(image, code, data, ())
        if image.externals:
            bases += context.resolve(self._known(bound, bases, memory))
        own, *rest = yield from loader.write(memory, *self._contents(blocks, bases, trampolines))
        self._register(own, bases)
        bodies = {name: code + offset for name, offset in image.bodies.items()}
        build = Build(own, context.kind, context.interface.level, bodies, not image.externals)
        if context.is_later:
            assert context.current
            return Loaded(context, context.current, build)
        program = self._new_program(
            build, rest, SymbolTable.of(image, context.interface, bases, bound)
        )
        program.guard = memory.checkpoint * context.spec.guard
        initialisers = self._initialisers(program, bases)
        for detoured, detours in zip(self._detoured[::-1], rest[::-1], strict=False):
            detoured.add_detours(detours)
        return Loaded(context, program, build, initialisers)

    def _contents(
        self, blocks: Sequence[Sequence[int]], bases: Sequence[int], trampolines: bytes
    ) -> Iterator[loader.Contents]:
        context = self._context
        table = [bases[base] + offset for base, offset in context.entries]
        header = struct.pack(f"<{len(table)}Q", *table) + trampolines
        slots = {name: at for each in context.linkages for name, at in each.slots.items()}
        yield loader.image_contents(
            context.image, bases, header.ljust(self._header_size, b"\0"), slots
        )
        if self._has_new_stubs:
            yield stubs.contents(blocks[1], self._new_stubs, context.interface.alignment)
        for detoured, detour_blocks in zip(self._detoured[::-1], blocks[::-1], strict=False):
            yield detoured.detour_contents(detour_blocks)

    def _bind_imports(self, address: int) -> tuple[bytes, dict[str, int]]:
        """The trampolines to put at `address`, and each symbol that comes before the libraries."""
        context = self._context
        if context.is_later or (context.imports is NOTHING and not context.spec.libraries):
            return b"", {}
        bound, trampolines = context.imported(), []
        for number, binding in enumerate(context.dependencies.bindings):
            bound[binding.name] = address + number * HOST.trampoline_size
            target = glue.address(binding.key)
            trampolines.append(HOST.trampoline(id(binding), target))
        return b"".join(trampolines), bound

    def _known(
        self, bound: Mapping[str, int], bases: Sequence[int], memory: InFlightAllocation
    ) -> dict[int, int | None]:
        """The externals that the module itself supplies, by their index."""
        context, known = self._context, dict[int, int | None]()
        first = context.current.symbols if context.current and context.is_later else None
        in_namespace = context.linkages[-1].exports if context.linkages else {}
        for index, (name, meaning) in enumerate(context.image.externals):
            if meaning == EXPORT and name in in_namespace:
                known[index] = in_namespace[name]
            elif meaning == EXPORT and name in context.exports:
                known[index] = self._stub_address(context.exports[name].number, memory.blocks)
            elif meaning == CHECKPOINT:
                known[index] = memory.checkpoint
            elif first:
                known[index] = first.slot(name) if meaning == SLOT else first.address(name)
            elif meaning in _MAY_BE_OWN and name not in bound and name in context.image.shared:
                base, offset, _ = context.image.shared[name]
                known[index] = bases[base] + offset
            else:
                known[index] = bound.get(name)
        return known

    def _stub_address(self, number: int, blocks: Sequence[Sequence[int]]) -> int:
        first_new = len(self._context.exports) - self._new_stubs
        if self._earlier and number < first_new:
            return self._earlier.address(number)
        return blocks[1][0] + (number - first_new) * stubs.stride(self._context.interface.alignment)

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

    def _new_program(self, build: Build, rest: list[Allocation], symbols: SymbolTable) -> Program:
        context, program_stubs = self._context, self._earlier
        if self._has_new_stubs or program_stubs is None:
            alignment = context.interface.alignment
            program_stubs = Stubs(rest[0], self._earlier, len(context.exports), alignment)
        parts = context.dependencies, symbols, context.exports, build
        if context.image.destructors:
            program: Program = destructors.new_program(*parts, self._options.jit)
        else:
            program = Program(*parts)
        program.spec, program.stubs = context.spec, program_stubs
        if context.interface.profiled:
            program.profile = LiveProfile(context.interface, symbols, build.memory)
        return program

    def _initialisers(self, program: Program, bases: Sequence[int]) -> Initialisers | None:
        context, image = self._context, self._context.image
        if not (image.resolvers or image.constructors or image.destructors):
            return None
        waiting = [context.module_id, *([context.joins.membership.id] if context.joins else [])]
        initialisers = Initialisers(program, image, bases, waiting)
        if context.preview:
            initialisers.preview = context.preview, context.member_entries(program)
        if self._has_new_stubs:  # nothing else can reach these yet
            program.stubs.point_block_to(program.entries())
        return initialisers


def _detours(context: LinkContext) -> bool:
    """Whether a replacement has one program run while the stubs lead to the other."""
    image, old = context.image, context.current
    if context.is_later or old is None:
        return False
    if old.runs_after_retirement and old.symbols.takes_export_addresses:
        return True
    runs_early = image.resolvers or image.constructors or image.destructors
    return bool(runs_early) and any(meaning == EXPORT for _, meaning in image.externals)
