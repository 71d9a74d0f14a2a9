"""The cache's folder. Its access list is not checked, so that is left to whoever names it."""

import contextlib
import os
import pathlib


def distrust(status: os.stat_result) -> str | None:
    return None


class Folder:
    """It is used by its path."""

    def __init__(self, path: str) -> None:
        self._path = pathlib.Path(path)

    def read(self, name: str, most: int) -> bytes:
        """This counts as a use of the file. One that is too large reads as empty."""
        with contextlib.suppress(OSError):
            os.utime(self._path / name)
        entry = self._path / name
        return entry.read_bytes() if entry.stat().st_size <= most else b""

    def create(self, name: str, data: bytes) -> None:
        (self._path / name).write_bytes(data)

    def rename(self, old: str, new: str) -> None:
        os.replace(self._path / old, self._path / new)

    def remove(self, name: str) -> None:
        os.unlink(self._path / name)

    def entries(self) -> list[os.DirEntry[str]]:
        return list(os.scandir(self._path))

    def close(self) -> None:
        pass
