"""A compiler's memory manager: reserve, link, commit; or give everything back."""

import functools
import struct
from collections.abc import Callable, Mapping

import attrs
import trio

from .. import _os, _startup
from .._blueprint import Blueprint
from .._calls import glue, glue_source
from .._errors import JitError, MemoryLimitError
from .._lifetime import Blocks, Claim, Gate, Program, Symbol
from .._link import patch, unwind
from .._link.host import HOST
from .._link.image import Image, round_up
from .._link.perf_map import announce
from .._memory.ledger import Need
from .allocator import Grant
from .mailbox import Mailbox
from .protocol import Commit, Reserve, Retire
from .tasks import wait_for_destructors

_FIXUPS_AT_ONCE = 1000
_NO_SYMBOLS: Mapping[str, Symbol] = {}


@attrs.define(weakref_slot=False)
class Loaded:
    """Code in memory that nothing can reach yet. Dropping this frees it."""

    program: Program  # new, or the one that this is another build of
    build: Claim
    construct: Callable[[], None] | None = None  # native code to run in a thread before any call


class MemoryManager:
    def __init__(self, allocator: Mailbox, destructors: _startup.Pending, perf_map: bool) -> None:
        self._destructors = destructors
        self._allocator = allocator
        self._perf_map = perf_map

    async def load(self, blueprints: list[Blueprint]) -> list[Loaded | JitError]:
        """Each load succeeds or fails by itself. A failure or cancellation keeps no memory."""
        grant = await self._reserve([_needs(each) for each in blueprints])
        results: list[Loaded | JitError] = []
        linked: list[int] = []
        for blueprint, claim in zip(blueprints, grant.claims, strict=True):
            if isinstance(claim, JitError):
                results.append(claim)
                continue
            blocks = claim.token
            try:
                results.append(await self._link(blueprint, claim, grant))
                linked += blocks
            except (JitError, OSError) as error:
                claim.release()
                results.append(_plain(error))
        # Posted, as drops are, so that no drop of these blocks can overtake it.
        self._allocator.post(Commit(tuple(linked)), wake=False)
        return results

    async def _reserve(self, needs: list[list[Need]]) -> Grant:
        drops_are_pending = bool(self._destructors.count)
        grant: Grant = await self._allocator.ask(functools.partial(Reserve, needs))
        refused = [n for n, claim in enumerate(grant.claims) if isinstance(claim, JitError)]
        if refused and drops_are_pending:  # an earlier drop counts, even one with destructors
            await wait_for_destructors(self._destructors)
            again = await self._allocator.ask(
                functools.partial(Reserve, [needs[n] for n in refused])
            )
            for number, claim in zip(refused, again.claims, strict=True):
                grant.claims[number] = claim
        return grant

    def retire(self, program: Program) -> None:
        self._allocator.post(Retire(program.blocks), wake=False)

    async def _link(self, blueprint: Blueprint, claim: Claim, grant: Grant) -> Loaded:
        image = blueprint.image
        block, code_at = claim.token[0], claim.token[0] + _header_size(blueprint)
        data_at = claim.token[1] if image.data_size else 0
        trampolines, known = _imports(blueprint, block + 8 * len(blueprint.entries))
        bases = patch.bases(image, code_at, data_at, blueprint.resolve(known))
        code, data = image.code, image.data
        if image.fixups:
            segments = bytearray(code), bytearray(data)
            for start in range(0, len(image.fixups), _FIXUPS_AT_ONCE):
                if start:
                    await trio.lowlevel.checkpoint()
                fixups = image.fixups[start : start + _FIXUPS_AT_ONCE]
                patch.apply(HOST, image, fixups, segments, bases)
            code, data = map(bytes, segments)
        table = [bases[base] + offset for base, offset in blueprint.entries]
        header = struct.pack(f"<{len(table)}Q", *table) + trampolines
        grant.write_code(block, header.ljust(code_at - block, b"\0") + code)
        if data:
            _os.write_data(data_at, data)
        if image.frames is not None:
            unwind.add(block, code_at + image.frames, image.externals, blueprint.interface.catches)
        if self._perf_map:
            announce(code_at, image.functions)
        if blueprint.program:
            return Loaded(blueprint.program, claim)
        program = _new_program(blueprint, await _gate(blueprint, claim, grant), known, bases)
        program.add(blueprint.plan.first_level, claim)
        return Loaded(program, claim, self._startup_of(program, image, bases))

    def _startup_of(
        self, program: Program, image: Image, bases: list[int]
    ) -> Callable[[], None] | None:
        if not (image.resolvers or image.constructors or image.destructors):
            return None
        return functools.partial(
            _startup.construct,
            program,
            self._destructors,
            [(bases[a] + at, bases[b] + slot) for (a, at), (b, slot) in image.resolvers],
            [bases[base] + offset for base, offset in image.constructors],
            [bases[base] + offset for base, offset in image.destructors],
        )


def _plain(error: JitError | OSError) -> JitError:
    if isinstance(error, OSError):
        return MemoryLimitError(f"the system has no memory for code: {error}")
    return error.with_traceback(None)


def _header_size(blueprint: Blueprint) -> int:
    """A build's code block has its table, its callbacks' trampolines, and then the image."""
    size = 8 * len(blueprint.entries) + HOST.trampoline_size * len(blueprint.bindings)
    return round_up(size, blueprint.image.code_alignment)


def _needs(blueprint: Blueprint) -> list[Need]:
    image = blueprint.image
    needs = [(True, _header_size(blueprint) + len(image.code), image.code_alignment)]
    if image.data_size:
        needs.append((False, image.data_size, image.data_alignment))
    if (added := len(blueprint.entries) - blueprint.gated) or not blueprint.gate:
        needs.append((True, HOST.gate_size * added, 1))
    if not blueprint.gate:
        needs.append((False, 8, 8))
    return needs


def _imports(blueprint: Blueprint, address: int) -> tuple[bytes, Mapping[str, Symbol]]:
    """The trampolines to put at `address`, and every symbol that comes before the libraries."""
    if blueprint.program:
        return b"", blueprint.program.symbols
    if not blueprint.imports.values:
        return b"", _NO_SYMBOLS
    known, trampolines = blueprint.imported(), []
    for number, binding in enumerate(blueprint.bindings):
        glue.watch_for_callbacks()
        known[binding.name] = Symbol(address + number * HOST.trampoline_size)
        target = glue.addresses[glue_source.callback_key(binding.signature)]
        trampolines.append(HOST.trampoline(id(binding), target))
    return b"".join(trampolines), known


async def _gate(blueprint: Blueprint, claim: Claim, grant: Grant) -> Gate:
    """Write stubs for the exports that have none, and split their blocks off the claim."""
    own = 2 if blueprint.image.data_size else 1
    blocks: Blocks = claim.token[own:]
    if blueprint.gate and not blocks:
        return blueprint.gate
    cell = blueprint.gate.cell if blueprint.gate else blocks[1]
    slots = range(blueprint.gated, len(blueprint.entries))
    for start in range(0, len(slots), _FIXUPS_AT_ONCE):
        if start:
            await trio.lowlevel.checkpoint()
        address = blocks[0] + start * HOST.gate_size
        stubs = [
            HOST.gate(address + number * HOST.gate_size, cell, slot)
            for number, slot in enumerate(slots[start : start + _FIXUPS_AT_ONCE])
        ]
        grant.write_code(address, b"".join(stubs))
    claim.token = claim.token[:own]
    return Gate(grant.drop, blocks, blueprint.gate, blueprint.gated)


def _new_program(
    blueprint: Blueprint, gate: Gate, known: Mapping[str, Symbol], bases: list[int]
) -> Program:
    image, variables = blueprint.image, blueprint.interface.variables
    if image.shared:
        known = dict(known)
        for name, (base, offset, size) in image.shared.items():
            known[name] = Symbol(bases[base] + offset, size, variables.get(name))
    kind = _startup.MortalProgram if image.destructors else Program
    return kind(gate, blueprint.imports, known, blueprint.bindings)
