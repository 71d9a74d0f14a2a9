"""Write a build into its memory. A large one takes many steps, so that the caller can pause."""

import struct
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import NamedTuple

import attrs

from ..._link import code_map, debugger, patch, perf_map, unwind
from ..._memory.allocation import Allocation, InFlightAllocation, Need
from ..._platform.host import HOST
from ..._protocol import glue_keys
from ..._protocol.image import (
    CHECKPOINT,
    EXPORT,
    FIXUP,
    PREEMPTIBLE,
    SLOT,
    Description,
    Image,
    round_up,
)
from ..calls import glue
from ..calls import signal_handlers as guards
from ..lifetime import destructors
from ..lifetime.initialisers import Initialisers
from ..lifetime.lifetimes import Program
from ..loading import stubs
from ..loading.profile import Profile
from ..loading.stubs import Stubs
from ..loading.symbol_table import SymbolTable
from .imports import NOTHING
from .link_context import LinkContext

_FIXUP_BYTES_AT_ONCE = 1000 * FIXUP.size
_BYTES_AT_ONCE = 1 << 19


@attrs.define(weakref_slot=False)
class Loaded:
    """A build in memory that nothing can reach yet. Dropping this frees it."""

    program: Program  # new, or the one that this is a later build of
    build: Allocation
    code: int  # the address of its image
    bodies: Mapping[str, int]
    initialisers: Initialisers | None = None  # to run before any call

    def add_to_program(self, level: int) -> None:
        """A caller and the background may have built the same level. The second is dropped."""
        if not self.program.builds[level]:
            self.program.add_build(level, self.build)
            self.program.symbols.add_build(level, self.code, self.bodies)


class LoadOptions(NamedTuple):
    """What all the loads of one Jit have in common."""

    jit: object
    perf_map: bool
    debug: bool


class Loader:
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
        image = self._context.image
        size = self._header_size + len(image.code) + code_map.trailer_size(image)
        needs = [[(True, size, image.code_alignment)]]
        if image.data_size:
            needs[0].append((False, image.data_size, image.data_alignment))
        if self._has_new_stubs:
            needs.append(stubs.needs(self._new_stubs, self._context.interface.alignment))
        return needs + [run.detour_needs() for run in self._detoured]

    def steps(self, memory: InFlightAllocation) -> Generator[None, None, Loaded]:
        context, image, blocks = self._context, self._context.image, memory.blocks
        code, data = blocks[0][0] + self._header_size, blocks[0][-1]
        header, bound = self._bind_imports(blocks[0][0] + 8 * len(context.entries))
        bases = patch.bases(image, code, data, ())
        if image.externals:
            bases += context.resolve(self._known(bound, bases, memory))
        table = [bases[base] + offset for base, offset in context.entries]
        header = (struct.pack(f"<{len(table)}Q", *table) + header).ljust(self._header_size, b"\0")
        slots = {name: at for each in context.linkages for name, at in each.slots.items()}
        yield from _write_image(memory, image, header, bases, slots)
        if self._has_new_stubs:
            yield from stubs.write(memory, blocks[1], self._new_stubs, context.interface.alignment)
        for run, detour_blocks in zip(self._detoured[::-1], blocks[::-1], strict=False):
            run.write_detours(memory, detour_blocks)
        if image.frames:
            unwind.prepare_for(image.externals, context.interface.catches)
        if context.spec.guard:
            guards.install()
        build, *rest = memory.finalize()
        self._register(build, bases)
        if context.is_later:
            assert context.current
            return Loaded(context.current, build, code, image.bodies)
        loaded = self._new_program(build, rest, bases, bound)
        loaded.program.guard = memory.checkpoint * context.spec.guard
        return loaded

    def _bind_imports(self, address: int) -> tuple[bytes, dict[str, int]]:
        """The trampolines to put at `address`, and each symbol that comes before the libraries."""
        context = self._context
        if context.is_later or (context.imports is NOTHING and not context.spec.libraries):
            return b"", {}
        bound, trampolines = context.imported(), []
        for number, binding in enumerate(context.dependencies.bindings):
            bound[binding.name] = address + number * HOST.trampoline_size
            target = glue.addresses[glue_keys.callback_key(binding.signature)]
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
            elif meaning == EXPORT:
                known[index] = self._stub_address(context.exports[name].number, memory.blocks)
            elif meaning == CHECKPOINT:
                known[index] = memory.checkpoint
            elif first:
                known[index] = first.slot(name) if meaning == SLOT else first.address(name)
            elif meaning == PREEMPTIBLE and name not in bound and name in context.image.shared:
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
        for offset in image.frames:
            build.registrations += (unwind.Table(bases[0] + offset),)
        if self._options.debug:
            glue.show_to_debugger()
            build.registrations += tuple(debugger.register(image, bases))
        if self._options.perf_map:
            functions = Description.unpack(image.description).functions
            perf_map.announce(bases[0], functions, self._context.name)

    def _new_program(
        self, build: Allocation, rest: list[Allocation], bases: list[int], bound: dict[str, int]
    ) -> Loaded:
        context, image, run = self._context, self._context.image, self._earlier
        if self._has_new_stubs or run is None:
            run = Stubs(rest[0], run, len(context.exports), context.interface.alignment)
        table = SymbolTable.of(image, context.interface, bases, bound)
        if image.destructors:
            program: Program = destructors.new_program(
                run, context.dependencies, table, self._options.jit
            )
        else:
            program = Program(run, context.dependencies, table)
        loaded = Loaded(program, build, bases[0], image.bodies)
        loaded.add_to_program(level := context.first_level)
        if profiled := context.interface.profiled:
            program.profile = Profile(profiled, table, build, program.entries(level))
        if image.resolvers or image.constructors or image.destructors:
            loaded.initialisers = Initialisers(program, level, image, bases)
            loaded.initialisers.preview = context.preview
            if self._has_new_stubs:  # nothing else can reach these yet
                run.point_run_to(program.entries(level))
        for detoured, memory in zip(self._detoured[::-1], rest[::-1], strict=False):
            detoured.add_detours(memory)
        return loaded


def _detours(context: LinkContext) -> bool:
    """Whether a replacement has one program run while the stubs lead to the other."""
    image, old = context.image, context.current
    if context.is_later or old is None:
        return False
    if old.runs_after_retirement and old.symbols.takes_export_addresses:
        return True
    runs_early = image.resolvers or image.constructors or image.destructors
    return bool(runs_early) and any(meaning == EXPORT for _, meaning in image.externals)


def _write_image(
    memory: InFlightAllocation,
    image: Image,
    header: bytes,
    bases: Sequence[int],
    slots: Mapping[str, int],
) -> Iterator[None]:
    if not (image.fixups or image.data) and len(image.code) < _BYTES_AT_ONCE:
        memory.write(bases[0] - len(header), header + image.code + code_map.trailer(image))
        return
    segments = bytearray(), bytearray()
    for segment, contents in zip(segments, (image.code, image.data), strict=True):
        for start in range(0, len(contents), _BYTES_AT_ONCE):
            yield from _pause_after_first(start)
            segment += contents[start : start + _BYTES_AT_ONCE]
    for start in range(0, len(image.fixups), _FIXUP_BYTES_AT_ONCE):
        yield from _pause_after_first(start)
        fixups = FIXUP.iter_unpack(image.fixups[start : start + _FIXUP_BYTES_AT_ONCE])
        patch.apply(HOST, image, fixups, segments, bases)
    for name in slots.keys() & image.calls.keys():  # one jump to another member, and not two
        stub = HOST.jump_through(slots[name], bases[0] + (offset := image.calls[name]))
        segments[0][offset : offset + len(stub)] = stub
    segments[0][:0] = header
    segments[0].extend(code_map.trailer(image))
    for segment, address in zip(segments, (bases[0] - len(header), bases[1]), strict=True):
        for start in range(0, len(segment), _BYTES_AT_ONCE):
            yield from _pause_after_first(start)
            memory.write(address + start, bytes(segment[start : start + _BYTES_AT_ONCE]))


def _pause_after_first(start: int) -> tuple[None, ...]:
    return (None,) if start else ()
