"""The cache's folder. Whoever can write to it can run code in the application."""

import contextlib
import os
import stat

_IS_WINDOWS = os.name == "nt"  # which opens no folder, and whose access lists we do not check
_BINARY: int = getattr(os, "O_BINARY", 0)
_PLAIN_FILE = _BINARY if _IS_WINDOWS else os.O_NOFOLLOW | os.O_NONBLOCK


def distrust(status: os.stat_result) -> str | None:
    """Say why a folder or an entry must not be used, or return None."""
    if _IS_WINDOWS:
        return None
    if status.st_uid not in (os.geteuid(), 0):
        return f"it belongs to another user (uid {status.st_uid})"
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return f"other users can write to it (mode {stat.S_IMODE(status.st_mode):o})"
    return None


class Folder:
    """A checked folder. It is used by descriptor, so it cannot be swapped after the check."""

    def __init__(self, path: str) -> None:
        self._descriptor = None if _IS_WINDOWS else _trusted(os.open(path, os.O_DIRECTORY))
        self._prefix = os.path.join(path, "") if _IS_WINDOWS else ""

    def read(self, name: str, most: int) -> bytes:
        """Read a file, and mark it as used. One that is too large reads as empty."""
        name = self._prefix + name
        entry = _trusted(os.open(name, os.O_RDONLY | _PLAIN_FILE, dir_fd=self._descriptor))
        try:
            with contextlib.suppress(OSError):
                os.utime(name if _IS_WINDOWS else entry)
            size = os.fstat(entry).st_size
            return os.read(entry, size) if size <= most else b""
        finally:
            os.close(entry)

    def create(self, name: str, data: bytes) -> None:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | _BINARY
        with open(
            os.open(self._prefix + name, flags, 0o600, dir_fd=self._descriptor), "wb"
        ) as file:
            file.write(data)

    def rename(self, old: str, new: str) -> None:
        here = self._descriptor
        os.replace(self._prefix + old, self._prefix + new, src_dir_fd=here, dst_dir_fd=here)

    def remove(self, name: str) -> None:
        os.unlink(self._prefix + name, dir_fd=self._descriptor)

    def entries(self) -> list[os.DirEntry[str]]:
        return list(os.scandir(self._prefix if self._descriptor is None else self._descriptor))

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)


def _trusted(descriptor: int) -> int:
    if reason := distrust(os.fstat(descriptor)):
        os.close(descriptor)
        raise PermissionError(0, reason)
    return descriptor
