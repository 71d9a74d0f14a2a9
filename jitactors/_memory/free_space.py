"""Which bytes of a range are free. Pure policy: best fit, and neighbours always coalesce."""

from bisect import bisect_left, insort

Span = tuple[int, int]  # start, end

_START_BITS = 64
_START_MASK = (1 << _START_BITS) - 1


class FreeSpace:
    """The free runs of a range. They never touch, so a page is unused just when one covers it."""

    def __init__(self, start: int, end: int, page_size: int) -> None:
        self._page = page_size
        self._end_of: dict[int, int] = {}
        self._start_of: dict[int, int] = {}
        self._by_size: list[int] = []  # size and start in one int, which sorts faster than a pair
        self._add(start, end)
        self.pages_in_use = 0

    @property
    def largest(self) -> int:
        return self._by_size[-1] >> _START_BITS if self._by_size else 0

    def take(self, size: int, alignment: int) -> tuple[int, Span | None] | None:
        """Return a block's address and the pages that it brings into use; None if none fits."""
        runs = self._by_size
        index = bisect_left(runs, size << _START_BITS)
        if index < len(runs) and -runs[index] % alignment + size > runs[index] >> _START_BITS:
            index = bisect_left(runs, size + alignment - 1 << _START_BITS)
        if index == len(runs):
            return None
        run_start = runs.pop(index) & _START_MASK
        run_end = self._end_of.pop(run_start)
        del self._start_of[run_end]
        start = run_start + -run_start % alignment
        end = start + size
        if run_start < start:
            self._add(run_start, start)
        if end < run_end:
            self._add(end, run_end)
        return start, self._count_pages(start, end, run_start, run_end, +1)

    def give_back(self, start: int, end: int) -> Span | None:
        """Free a span, and return the pages that this leaves unused."""
        run_start, run_end = self._start_of.get(start, start), self._end_of.get(end, end)
        if run_start < start:
            self._remove(run_start, start)
        if end < run_end:
            self._remove(end, run_end)
        self._add(run_start, run_end)
        return self._count_pages(start, end, run_start, run_end, -1)

    def _count_pages(
        self, start: int, end: int, run_start: int, run_end: int, sign: int
    ) -> Span | None:
        """Account for the pages that the block touches and the free run covers."""
        page = self._page
        first = start - start % page
        if first < run_start:
            first += page
        last = end + -end % page
        if last > run_end:
            last -= page
        if first >= last:
            return None
        self.pages_in_use += sign * ((last - first) // page)
        return first, last

    def _add(self, start: int, end: int) -> None:
        self._end_of[start] = end
        self._start_of[end] = start
        insort(self._by_size, end - start << _START_BITS | start)

    def _remove(self, start: int, end: int) -> None:
        del self._end_of[start], self._start_of[end]
        del self._by_size[bisect_left(self._by_size, end - start << _START_BITS | start)]
