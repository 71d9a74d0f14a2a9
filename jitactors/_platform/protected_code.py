"""Code pages that are writable only while they are written, and then only executable."""

from collections.abc import Callable

from .pages import PAGE_SIZE, write_data


class ProtectedCode:
    """Each block has whole pages to itself, since no thread may run in one that is written."""

    grain = PAGE_SIZE

    def __init__(
        self, protect: Callable[[int, int, bool], None], discard: Callable[[int, int], None]
    ) -> None:
        """`protect(address, size, is_executable)` also readies the instruction cache."""
        self._protect = protect
        self.discard = discard

    def write(self, address: int, data: bytes) -> None:
        start, end = address - address % PAGE_SIZE, address + len(data)
        self._protect(start, end - start, False)
        write_data(address, data)
        self._protect(start, end - start, True)

    def snapshot(self) -> list[tuple[int, bytes]]:
        return []  # a fork copies private pages by itself

    def detach(self, snapshot: list[tuple[int, bytes]]) -> None:
        pass

    def close(self) -> None:
        pass
