"""Runs a query's code over one batch of rows, and makes arrays of what it has stored."""

import builtins
import ctypes
from array import array
from collections.abc import Mapping

import pyarrow as pa

from .._language.query import block, storage
from .._language.query.plan import RUN_ROWS, Plan
from .._language.query.results import Stored
from .._language.query.storage import BITS, ITEMS, Storage, storage_of
from .._runtime.calls.function import Function

_WORD = 64  # bits. Every bitmap is padded to whole words
_LINE = 64  # bytes between bitmaps, so that they do not all fall in one set of the cache
_FEW_ROWS = 8192  # below this, one call to pyarrow is quicker than one of ours for each column
_NEVER = ctypes.c_byte()  # the cancel byte of a call that has none
_BOOL = pa.bool_().id


class Batch:
    """One run of a query's code. It keeps all the memory whose addresses the code has."""

    def __init__(self, plan: Plan, code: Mapping[str, Function], length: int) -> None:
        self._plan, self._code, self._length = plan, code, length
        space, self._count_of_words = plan.space, _words_for(length)
        self._kept: list[pa.Buffer] = []
        self._stride = 8 * self._count_of_words + _LINE
        self._truths = pa.allocate_buffer(self._stride * space.bitmaps)
        self._validity = pa.allocate_buffer(self._truths.size)
        self._mask = self._truths.address + (space.mask or 0) * self._stride
        self._present = self._address(_ones(length))
        rows = _WORD * self._count_of_words
        self._items = {word: pa.allocate_buffer(n * rows) for word, n in space.outputs.items()}
        self.cells = pa.allocate_buffer(len(space.cells))
        memoryview(self.cells).cast("B")[:] = space.cells
        bitmaps = [self._validity, self._truths]
        self._bools = pa.Array.from_buffers(pa.bool_(), 8 * self._truths.size, bitmaps)

    def _address(self, data: bytes) -> int:
        self._kept.append(buffer := pa.py_buffer(data))
        return int(buffer.address)

    def run(self, given: Mapping[str, pa.Array], cancel: int) -> None:
        space, length = self._plan.space, self._length
        words, whole = array("Q", space.words), length - length % block.ROWS
        words[block.CANCEL] = cancel or ctypes.addressof(_NEVER)
        words[block.CELLS], words[block.PRESENT] = self.cells.address, self._present
        words[block.TRUTHS], words[block.VALIDITY] = self._truths.address, self._validity.address
        words[block.STRIDE], words[block.END] = self._stride, whole
        if space.mask is not None:  # its last word is read whole
            ctypes.memset(self._mask + 8 * self._count_of_words - 8, 0, 8)
        for word, buffer in self._items.items():
            words[word] = buffer.address
        forms = {e: self._pass_column(words, e, given[name]) for name, e in space.inputs.items()}
        self._code[RUN_ROWS].nogil(words)
        if whole < length:
            for first, form in forms.items():
                if form and form != BITS:
                    words[first + ITEMS] = self._copy_of_the_rest(words[first + ITEMS], form, whole)
            words[block.START], words[block.END] = whole, length
            self._code[RUN_ROWS].nogil(words)
        for rows, error, message in space.checks:
            if rows.lanes(self.cells)[0]:
                raise getattr(builtins, error)(message)

    def _copy_of_the_rest(self, items: int, form: Storage, start: int) -> int:
        """Pad the last rows to a block, which Arrow's buffers need not have room for."""
        size, extra = form.bits // 8, form.form == "offsets"
        data = ctypes.string_at(items + start * size, (self._length - start + extra) * size)
        return self._address(data.ljust((block.ROWS + extra) * size, b"\0")) - start * size

    def _pass_column(self, words: "array[int]", first: int, column: pa.Array) -> Storage | None:
        """Fill in a column's words, and return how its rows are stored."""
        kind, of_entries = column.type, []
        if pa.types.is_dictionary(kind):
            # A null row reads the first entry.
            self._kept.append(entries := column.dictionary or pa.nulls(1, kind.value_type))
            kind, of_entries = kind.index_type, self._words_of(entries, storage_of(kind.value_type))
        valid, *others = self._words_of(column, form := storage_of(kind))
        found = array("Q", [valid or self._present, *others, *of_entries])
        words[first : first + len(found)] = found
        return form

    def _words_of(self, column: pa.Array, form: Storage | None) -> list[int]:
        """The `storage.WORDS` of an array. One with no nulls has no address for its validity."""
        valid, *buffers = column.buffers()
        valid = valid is not None and column.null_count and self._bits(column, valid)
        if form is None or form == BITS:
            return [valid, self._bits(column, buffers[0]) if form else 0, 0, 0]
        items, data, limit = buffers[0].address + column.offset * form.bits // 8, 0, 0
        if form.form == "offsets":
            text: pa.Buffer = buffers[1] or b""
            data = text.address if len(text) >= 8 else self._address(bytes(text).ljust(8, b"\0"))
            limit = data + max(len(text) - 8, 0)
        elif form.form == "views":
            starts = [each.address if each else 0 for each in buffers[1:]]
            data = self._address(array("Q", starts).tobytes())
        return [valid, items, data, limit]

    def _bits(self, column: pa.Array, buffer: pa.Buffer) -> int:
        """The address of a copy of a bitmap, which starts at a byte and is padded with zeros."""
        offset, count = column.offset, len(column)
        data, whole = memoryview(buffer)[offset // 8 : -(-(offset + count) // 8)], count // 8
        if offset % 8:
            shifted = int.from_bytes(data, "little") >> offset % 8
            data = memoryview(shifted.to_bytes(len(data), "little"))
        last = int.from_bytes(data[whole : whole + 1]) & (1 << count % 8) - 1
        return self._address(b"".join((data[:whole], last.to_bytes(8, "little"))))

    # Results

    def column(self, stored: Stored) -> pa.Array:
        kind, start, length = stored.type, stored.bitmap * self._stride, self._length
        if not stored.word:
            return self._bools.slice(8 * start, length) if kind.id == _BOOL else pa.nulls(length)
        buffers = [self._items[stored.word]]
        if stored.size:
            words, most = [0, buffers[0].address, 0, 0], sum(stored.size.lanes(self.cells))
            buffers = self._taken_strings(storage.PAIRS, words, self._present, length, most)
        valid = self._validity.slice(start, self._stride)
        return pa.Array.from_buffers(kind, length, [valid, *buffers])

    def filtered(self, arrays: list[pa.Array], may_have_views: bool) -> pa.RecordBatch:
        start, schema = 8 * (self._mask - self._truths.address), self._plan.result
        mask = pa.Array.from_buffers(pa.bool_(), self._length, [None, self._truths], 0, start)
        count = mask.true_count
        if count < _FEW_ROWS and not may_have_views:
            return pa.RecordBatch.from_arrays(arrays, schema=schema).filter(mask)
        taken = [self._taken(each, mask, count) for each in arrays] if count < len(mask) else arrays
        return pa.RecordBatch.from_arrays(taken, schema=schema)

    def _taken(self, column: pa.Array, mask: pa.Array, count: int) -> pa.Array:
        if (form := storage_of(column.type)) is None:
            return _taken_by_pyarrow(column, mask)
        valid, items, *_ = words = self._words_of(column, form)
        size = form.bits // 8
        if form == BITS:
            buffers = [self._taken_bits(items, count)]
        elif form.form == "offsets":
            most = _number_at(items + size * len(column), size) - _number_at(items, size)
            buffers = self._taken_strings(form, words, self._mask, count, most)
        else:
            buffers = [pa.allocate_buffer(size * count), *column.buffers()[2:]]
            self._take(form, words, self._mask, buffers[0].address)
        validity = self._taken_bits(valid, count) if valid else None
        return pa.Array.from_buffers(column.type, count, [validity, *buffers])

    def _take(self, form: Storage, words: list[int], mask: int, items: int, data: int = 0) -> None:
        given = array("Q", [*words, mask, self._count_of_words, items, data])
        self._code[form.routine].nogil(given)

    def _taken_bits(self, bits: int, count: int) -> pa.Buffer:
        found = pa.allocate_buffer(8 * _words_for(count))
        ctypes.memset(found.address, 0xFF, found.size)
        self._take(BITS, [0, bits, 0, 0], self._mask, found.address)
        return found

    def _taken_strings(
        self, form: Storage, words: list[int], mask: int, count: int, most: int
    ) -> list[pa.Buffer]:
        """Return the offsets and the bytes of `count` strings, which have at `most` so many."""
        offsets = pa.allocate_buffer(form.bits // 8 * (count + 1))
        text = pa.allocate_buffer(most + storage.CHUNK, resizable=True)
        self._take(form, words, mask, offsets.address, text.address)
        used = int.from_bytes(offsets[form.bits // 8 * count :], "little")
        text.resize(used, shrink_to_fit=used < most // 4)
        return [offsets, text]


def _words_for(bits: int) -> int:
    return -(-bits // _WORD)


def _ones(count: int) -> bytes:
    return b"\xff" * (count // 8) + ((1 << count % 8) - 1).to_bytes(8, "little")


def _number_at(address: int, size: int) -> int:
    return int.from_bytes(ctypes.string_at(address, size), "little")


def _taken_by_pyarrow(column: pa.Array, mask: pa.Array) -> pa.Array:
    try:
        return column.filter(mask)
    except pa.ArrowNotImplementedError:  # as for views within a list
        rows = [column.slice(row, 1) for row, is_kept in enumerate(mask.to_pylist()) if is_kept]
        return pa.concat_arrays(rows or [column.slice(0, 0)])
