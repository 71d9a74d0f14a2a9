"""A file descriptor that the application may close behind our back, as a daemon does."""

import os


class Descriptor:
    """Check `is_open` before each use, since its number may come to name another file."""

    def __init__(self, number: int) -> None:
        self.number = number
        self._status = os.fstat(number)

    def is_open(self) -> bool:
        try:
            return os.path.samestat(os.fstat(self.number), self._status)
        except OSError:
            return False

    def close(self) -> None:
        """Close it, unless it has been closed already."""
        was_open, number, self.number = self.is_open(), self.number, -1
        if was_open:
            os.close(number)


def pipe() -> tuple[Descriptor, Descriptor]:
    reader, writer = os.pipe()
    return Descriptor(reader), Descriptor(writer)
