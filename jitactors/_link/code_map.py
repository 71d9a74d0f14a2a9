"""From an address in generated code to its function and its line.

Every block of code ends with a trailer, which starts with a random mark. So to find what lies at
an address is a search forwards, and a loaded image needs no Python object and no lock. The
guards' signal handlers search in the same way, for unwind tables.
"""

import bisect
import ctypes
import functools
import itertools
import os
import re

from .._errors import Frame
from .._memory import code_ranges
from .._platform import layouts, pages
from .._platform.records import structure
from .._protocol.image import Description, Image
from . import call_frames

_MARK = os.urandom(layouts.MARK_SIZE)
PLAIN_TRAILER = _MARK + b"\0"  # for a block that has only stubs
# A pattern searches in place and stops at the mark. Later pages may be inaccessible.
_MARK_PATTERN = re.compile(re.escape(_MARK))
_Trailer = structure(layouts.Trailer)
_TRAILER_SIZE = ctypes.sizeof(_Trailer)
_serials = itertools.count()
shared_mark = (ctypes.c_uint8 * len(_MARK))(*_MARK)


def trailer_size(image: Image) -> int:
    return _TRAILER_SIZE + len(image.description)


def trailer(image: Image) -> bytes:
    """Return the bytes that go right after the image's code."""
    sizes = len(image.code), len(image.description)
    return bytes(_Trailer(shared_mark, True, next(_serials), *sizes)) + image.description


class LoadedImage:
    """What an image's trailer says. Use it only while something else keeps it loaded."""

    def __init__(self, start: int, size: int, description: Description) -> None:
        self.start, self.size, self.description = start, size, description
        self._functions = sorted(description.functions, key=lambda each: each[1])

    def table(self, offset: int) -> bytes:
        """Return the unwind table at an offset, with the zero length that ends it."""
        rest = ctypes.string_at(self.start + offset, self.size - offset)
        return rest[: max((end for _, end, _ in call_frames.records(rest)), default=0) + 4]

    def _function(self, offset: int) -> tuple[str, int, int]:
        after = bisect.bisect_right(self._functions, offset, key=lambda each: each[1])
        return self._functions[after - 1] if after else ("", 0, 0)

    def size_at(self, address: int) -> int:
        """Return the size of the function at an address."""
        return self._function(address - self.start)[2]

    def is_continuation(self, address: int) -> bool:
        """Whether an address is in a continuation, whose caller is the same call's first tier."""
        _, start, size = self._function(address - self.start)
        return start in self.description.continuations and address - self.start < start + size

    def frame(self, address: int) -> Frame | None:
        """Return the function and the line at an address, or None in a stub."""
        offset, lines = address - self.start, self.description.lines
        name, start, size = self._function(offset)
        if offset >= start + size:
            return None
        row = bisect.bisect_right(lines, offset, key=lambda each: each[0])
        _, file, line = lines[row - 1] if row else (0, "", 0)
        return Frame.of(name, file, line) if line else Frame.of(name)


_NO_CODE = LoadedImage(0, 0, Description((), []))


def find(address: int) -> LoadedImage | None:
    """Return the image that has this address, or None if that is in no arena."""
    if (arena := code_ranges.find(address)) is None:
        return None
    found = _MARK_PATTERN.search(pages.words_at(address), 0, arena.start + arena.length - address)
    mark = found and address + found.start()
    if not mark or ctypes.string_at(mark, len(PLAIN_TRAILER)) == PLAIN_TRAILER:
        return _NO_CODE
    return _read(mark, ctypes.string_at(mark, _TRAILER_SIZE))


@functools.lru_cache(maxsize=16)
def _read(mark: int, fields: bytes) -> LoadedImage:
    """Read the trailer at `mark`. The serial number in its `fields` keeps the cache right."""
    found = _Trailer.from_buffer_copy(fields)
    packed = ctypes.string_at(mark + _TRAILER_SIZE, found.description_size)
    return LoadedImage(mark - found.code_size, found.code_size, Description.unpack(packed))
