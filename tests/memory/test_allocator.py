"""The ledger and its real arena, against a model that is only a dict of blocks."""

import ctypes
import itertools

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import jitactors
from jitactors import MemoryLimitError
from jitactors._memory.free_space import FreeSpace
from jitactors._memory.ledger import Ledger
from jitactors._platform import memory
from jitactors._platform import pages as system
from jitactors._platform.host import HOST

from ..support import COUNTER, linux_only

LIMIT = 32 * system.PAGE_SIZE
SIZES = st.one_of(st.integers(1, 300), st.integers(1, 9 * system.PAGE_SIZE))
ALIGNMENTS = st.sampled_from([1, 16, 64, 4096, 16384])


def pages_of(blocks, page):
    return {
        n for start, size in blocks for n in range(start // page, (start + size - 1) // page + 1)
    }


class LedgerModel(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.ledger = Ledger(LIMIT)
        self.blocks = {}  # address: (size, the byte that fills it)
        self.retired = set()
        self.fills = itertools.cycle(range(1, 200))

    @rule(needs=st.lists(st.tuples(st.booleans(), SIZES, ALIGNMENTS), min_size=1, max_size=3))
    def reserve(self, needs):
        wanted = sum(size + -size % 16 for _, size, _ in needs)
        try:
            addresses = self.ledger.reserve(needs)
        except MemoryLimitError:
            assert self.ledger.code_bytes + wanted > LIMIT // 2
            return
        for address, (code, size, alignment) in zip(addresses, needs, strict=True):
            assert address % alignment == 0
            assert self.ledger.arena.is_code(address) == code
            size, fill = size + -size % 16, bytes([next(self.fills)])
            if code:
                self.ledger.arena.writer.write(address, fill * size)
            else:
                assert ctypes.string_at(address, size) == bytes(size)
                system.write_data(address, fill * size)
            self.blocks[address] = size, fill
        self.ledger.commit(addresses)

    @precondition(lambda self: self.blocks.keys() - self.retired)
    @rule(data=st.data())
    def retire(self, data):
        candidates = [each for each in self.blocks if each not in self.retired]
        address = candidates[data.draw(st.integers(0, len(candidates) - 1))]
        self.ledger.retire([address])
        self.retired.add(address)

    @precondition(lambda self: self.blocks)
    @rule(data=st.data())
    def free(self, data):
        chosen = data.draw(st.sets(st.integers(0, len(self.blocks) - 1), min_size=1, max_size=4))
        addresses = [list(self.blocks)[index] for index in chosen]
        self.ledger.free(addresses)
        freed = {address: self.blocks.pop(address)[0] for address in addresses}
        self.retired -= freed.keys()
        for address in filter(self.ledger.arena.is_code, freed):
            in_use = address // system.PAGE_SIZE in self.pages()
            expected = HOST.trap * (16 // len(HOST.trap)) if in_use else bytes(16)
            assert ctypes.string_at(address, 16) == expected

    def pages(self):
        return pages_of([(at, size) for at, (size, _) in self.blocks.items()], system.PAGE_SIZE)

    @invariant()
    def blocks_keep_their_contents(self):
        for address, (size, fill) in self.blocks.items():
            assert ctypes.string_at(address, size) == fill * size

    @invariant()
    def figures_agree(self):
        assert self.ledger.code_bytes == sum(size for size, _ in self.blocks.values()) <= LIMIT
        retired = sum(self.blocks[each][0] for each in self.retired)
        assert self.ledger.figures(None) == (self.ledger.code_bytes, retired, 0)
        assert self.ledger.arena.mapped_bytes == len(self.pages()) * system.PAGE_SIZE

    def teardown(self):
        self.ledger.free(self.blocks)
        arena = self.ledger.arena
        assert arena.code_space.largest == 2 * LIMIT <= arena.data_space.largest
        arena.close()


TestLedger = linux_only(LedgerModel.TestCase)
TestLedger.settings = settings(max_examples=40, stateful_step_count=40)


@pytest.mark.parametrize("page", [4096, 16384, 65536])
def test_pages_are_counted_for_every_page_size(page):
    space = FreeSpace(page, 101 * page, page)
    sizes = [16, page - 16, page + 32, 48, 3 * page, 160]
    blocks = [(space.take(size, 16)[0], size) for size in sizes]
    for index in (2, 0, 2, 1, 0, 0):
        before = pages_of(blocks, page)
        assert space.pages_in_use == len(before)
        start, size = blocks.pop(index)
        first, last = space.give_back(start, start + size) or (0, 0)
        assert set(range(first // page, last // page)) == before - pages_of(blocks, page)
    assert space.largest == 100 * page


@linux_only
def test_empty_pages_go_back_to_the_system():
    ledger = Ledger(1 << 20)
    [address] = ledger.reserve([(True, 1 << 19, 16)])
    ledger.arena.writer.write(address, b"\1" * (1 << 19))
    assert sum(len(data) for _, data in ledger.arena.writer.pages.snapshot()) >= 1 << 19
    ledger.free([address])
    assert ledger.arena.writer.pages.snapshot() == []
    ledger.arena.close()


@pytest.mark.parametrize("page", [16384, 65536])
@linux_only
async def test_a_jit_on_larger_pages(page, monkeypatch):
    """The kernel's pages stay as they are, but every call that we make is as for larger ones."""

    def aligned(size, map_data=memory.map_data):
        address = map_data(size + page)
        return address + -address % page

    page = max(page, system.PAGE_SIZE)
    monkeypatch.setattr(system, "PAGE_SIZE", page)
    monkeypatch.setattr(memory, "map_data", aligned)
    async with jitactors.open_jit(compilers=1, memory_limit=1_000_001) as jit:
        artifact = await jit.build(COUNTER + "@filler = global [9000 x i8] zeroinitializer")
        modules = [await jit.load(artifact) for _ in range(40)]
        assert [each["bump"]() for each in modules] == [1] * 40
        del modules[1:30]
        assert [each["bump"]() for each in modules] == [2] * 11
        assert (await jit.statistics()).mapped_bytes % page == 0
        modules.clear()
        assert (await jit.statistics()).mapped_bytes == 0
