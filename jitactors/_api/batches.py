"""Runs a query's code over one batch of rows, and makes arrays of what it has stored."""

import builtins
import ctypes
from array import array
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from .._language.query import block, columns, taking
from .._language.query.plan import RUN_ROWS, Plan
from .._language.query.results import Stored
from .._runtime.calls.function import Function

_WORD = 64  # bits. Every bitmap is padded to whole words
_LINE = 64  # bytes between bitmaps, so that they do not all fall in one set of the cache
_NEVER = ctypes.c_byte()  # the cancel byte of a call that has none


def _words_for(bits: int) -> int:
    return -(-bits // _WORD)


def _ones(count: int) -> bytes:
    return b"\xff" * (count // 8) + ((1 << count % 8) - 1).to_bytes(8, "little")


def _bitmap(buffer: pa.Buffer, offset: int, count: int) -> bytes:
    """A copy that starts at a byte, and is padded with zeros."""
    data, whole = memoryview(buffer)[offset // 8 : -(-(offset + count) // 8)], count // 8
    if offset % 8:
        data = memoryview(
            (int.from_bytes(data, "little") >> offset % 8).to_bytes(len(data), "little")
        )
    last = int.from_bytes(data[whole : whole + 1]) & (1 << count % 8) - 1
    return b"".join((data[:whole], last.to_bytes(8, "little")))


class Batch:
    """It keeps all the memory whose addresses the code has."""

    def __init__(self, plan: Plan, code: Mapping[str, Function], length: int) -> None:
        self._plan = plan
        self._code = code
        self._length = length
        self._kept: list[Any] = []
        self._words = array("Q", plan.layout.words)
        self._by_row: list[
            tuple[int, int, int]
        ] = []  # a word, its items' size, and its extra items
        self._stride = 8 * _words_for(length) + _LINE
        self._truths, self._validity = (
            pa.allocate_buffer(self._stride * plan.layout.bitmaps) for _ in range(2)
        )
        self._items: dict[int, pa.Buffer] = {}
        self.cells = pa.allocate_buffer(len(plan.layout.cells))
        bits = 8 * self._truths.size
        self._bools = pa.Array.from_buffers(pa.bool_(), bits, [self._validity, self._truths])

    def _address(self, data: bytes) -> int:
        self._kept.append(buffer := pa.py_buffer(data))
        return int(buffer.address)

    def run(self, given: Mapping[str, pa.Array], stored: list[Stored], cancel: int) -> None:
        words, plan = self._words, self._plan
        memoryview(self.cells).cast("B")[:] = plan.layout.cells
        words[block.CANCEL], words[block.CELLS] = (
            cancel or ctypes.addressof(_NEVER),
            self.cells.address,
        )
        words[block.PRESENT], words[block.STRIDE] = self._address(_ones(self._length)), self._stride
        words[block.TRUTHS], words[block.VALIDITY] = self._truths.address, self._validity.address
        if plan.mask is not None:  # its last word is read whole
            ctypes.memset(self._mask() + 8 * _words_for(self._length) - 8, 0, 8)
        for name, first in plan.reads.items():
            self._describe(given[name], first)
        for each in stored:
            self._items[each.word] = pa.allocate_buffer(
                each.item_size * _WORD * _words_for(self._length)
            )
            words[each.word] = self._items[each.word].address
        whole = self._length - self._length % block.ROWS
        self._run_rows(0, whole)
        if whole < self._length:
            self._copy_the_rest(whole)
            self._run_rows(whole, self._length)
        for check in plan.checks:
            if check.rows.lanes(self.cells)[0]:
                raise getattr(builtins, check.error)(check.message)

    def _run_rows(self, start: int, end: int) -> None:
        self._words[block.START], self._words[block.END] = start, end
        self._code[RUN_ROWS].nogil(self._words)

    def _copy_the_rest(self, start: int) -> None:
        """The last rows fill no block, and Arrow's buffers need not have room for one."""
        for word, size, extra in self._by_row:
            data = ctypes.string_at(
                self._words[word] + start * size, (self._length - start + extra) * size
            )
            self._words[word] = (
                self._address(data.ljust((block.ROWS + extra) * size, b"\0")) - start * size
            )

    def _describe(self, column: pa.Array, first: int) -> None:
        words, kind = self._words, column.type
        valid, items, size = self._buffers(column, first)
        words[first + columns.VALID], words[first + columns.ITEMS] = (
            valid or words[block.PRESENT],
            items,
        )
        if size:
            self._by_row.append((first + columns.ITEMS, size, kind in columns.OFFSET_BITS))
        if pa.types.is_dictionary(kind):
            # A null row reads the first entry.
            self._kept.append(entries := column.dictionary or pa.nulls(1, kind.value_type))
            valid, items, _ = self._buffers(entries, first)
            words[first + columns.ENTRIES_VALID], words[first + columns.ENTRIES] = valid, items

    def _buffers(self, column: pa.Array, first: int) -> tuple[int, int, int]:
        """The addresses of its validity, or 0, and of its items; and the bytes of each of those."""
        kind, offset, buffers = column.type, column.offset, column.buffers()
        valid = buffers[0] is not None and column.null_count and self._bits(column, buffers[0])
        if (bits := columns.item_bits(kind)) <= 1:
            return valid, bits and self._bits(column, buffers[1]), 0
        if kind in columns.OFFSET_BITS:
            data = (
                buffers[2]
                if len(buffers[2] or b"") >= 8
                else pa.py_buffer(bytes(buffers[2] or b"") + bytes(8))
            )
            self._kept.append(data)
            self._words[first + columns.DATA] = data.address
            self._words[first + columns.LIMIT] = data.address + data.size - 8
        elif pa.types.is_string_view(kind):
            starts = array("Q", [each.address if each else 0 for each in buffers[2:]])
            self._words[first + columns.DATA] = self._address(starts.tobytes())
        return valid, buffers[1].address + offset * bits // 8, bits // 8

    def _bits(self, column: pa.Array, buffer: pa.Buffer) -> int:
        return self._address(_bitmap(buffer, column.offset, len(column)))

    # Results

    def column(self, stored: Stored) -> pa.Array:
        kind, start, length = stored.type, stored.bitmap * self._stride, self._length
        if not stored.item_size:
            return self._bools.slice(8 * start, length) if kind.id == _BOOL else pa.nulls(length)
        buffers = [self._items[stored.word]]
        if stored.size:
            size, every = sum(stored.size.lanes(self.cells)), self._words[block.PRESENT]
            buffers = self._strings(taking.PAIRS, every, length, 8, size, buffers[0].address, 0, 0)
        valid = self._validity.slice(start, self._stride)
        return pa.Array.from_buffers(kind, length, [valid, *buffers])

    def _mask(self) -> int:
        return int(self._truths.address + (self._plan.mask or 0) * self._stride)

    def filtered(self, arrays: list[pa.Array], may_have_views: bool) -> pa.RecordBatch:
        start, schema = 8 * (self._mask() - self._truths.address), self._plan.result
        mask = pa.Array.from_buffers(pa.bool_(), self._length, [None, self._truths], 0, start)
        count = mask.true_count
        if count < _FEW_ROWS and not may_have_views:
            return pa.RecordBatch.from_arrays(arrays, schema=schema).filter(mask)
        taken = [self._taken(each, mask, count) for each in arrays] if count < len(mask) else arrays
        return pa.RecordBatch.from_arrays(taken, schema=schema)

    def _taken(self, column: pa.Array, mask: pa.Array, count: int) -> pa.Array:
        if (routine := taking.routine_for(kind := column.type)) is None:
            return _taken_by_pyarrow(column, mask)
        valid, items, *data = column.buffers()
        valid = self._taken_bits(column, valid, count) if column.null_count else None
        if routine == taking.BITS:
            buffers = [self._taken_bits(column, items, count)]
        elif kind in taking.OFFSETS:
            size, text = taking.OFFSETS[kind] // 8, data[0] or pa.py_buffer(b"")
            offsets = memoryview(items).cast("B")[size * column.offset :][
                : size * (len(column) + 1)
            ]
            first, last = (int.from_bytes(e, "little") for e in (offsets[:size], offsets[-size:]))
            where = (
                items.address + size * column.offset,
                text.address,
                max(text.address + text.size - taking.CHUNK, 0),
            )
            buffers = self._strings(routine, self._mask(), count, size, last - first, *where)
        else:
            size = 16 if kind in taking.VIEWS else kind.byte_width
            buffers = [pa.allocate_buffer(size * count), *data]
            self._take(
                routine, self._mask(), items.address + size * column.offset, buffers[0].address
            )
        return pa.Array.from_buffers(kind, count, [valid, *buffers])

    def _take(self, routine: str, mask: int, *addresses: int) -> None:
        self._code[routine].nogil(array("Q", [mask, _words_for(self._length), *addresses]))

    def _taken_bits(self, column: pa.Array, bits: pa.Buffer, count: int) -> pa.Buffer:
        found = pa.allocate_buffer(8 * _words_for(count))
        ctypes.memset(found.address, 0xFF, found.size)
        self._take(taking.BITS, self._mask(), self._bits(column, bits), found.address)
        return found

    def _strings(
        self, routine: str, mask: int, count: int, size: int, most: int, items: int, *data: int
    ) -> list[pa.Buffer]:
        """Their offsets, of this size, and their bytes, of which there are at `most` so many."""
        offsets = pa.allocate_buffer(size * (count + 1))
        text = pa.allocate_buffer(most + taking.CHUNK, resizable=True)
        self._take(routine, mask, items, offsets.address, *data, text.address)
        used = int.from_bytes(offsets[size * count :], "little")
        text.resize(used, shrink_to_fit=used < most // 4)
        return [offsets, text]


_BOOL = pa.bool_().id
_FEW_ROWS = 8192  # below this, one call to pyarrow is quicker than one of ours for each column


def _taken_by_pyarrow(column: pa.Array, mask: pa.Array) -> pa.Array:
    try:
        return column.filter(mask)
    except pa.ArrowNotImplementedError:  # as for views within a list
        rows = [column.slice(row, 1) for row, is_kept in enumerate(mask.to_pylist()) if is_kept]
        return pa.concat_arrays(rows or [column.slice(0, 0)])
