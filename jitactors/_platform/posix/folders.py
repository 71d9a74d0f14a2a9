"""The cache's folder. Whoever can write to it can run code in the application."""

import contextlib
import os
import stat


def distrust(status: os.stat_result) -> str | None:
    """Why this folder or entry must not be used, if it must not."""
    if status.st_uid not in (os.geteuid(), 0):
        return f"it belongs to another user (uid {status.st_uid})"
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return f"other users can write to it (mode {stat.S_IMODE(status.st_mode):o})"
    return None


class Folder:
    """It is used by descriptor, so it cannot be swapped after it has been checked."""

    def __init__(self, path: str) -> None:
        self._descriptor = _trusted(os.open(path, os.O_RDONLY | os.O_DIRECTORY))

    def read(self, name: str, most: int) -> bytes:
        """This counts as a use of the file. One that is too large reads as empty."""
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        entry = _trusted(os.open(name, flags, dir_fd=self._descriptor))
        try:
            with contextlib.suppress(OSError):
                os.utime(entry)
            size = os.fstat(entry).st_size
            return os.read(entry, size) if size <= most else b""
        finally:
            os.close(entry)

    def create(self, name: str, data: bytes) -> None:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(name, flags, 0o600, dir_fd=self._descriptor), "wb") as file:
            file.write(data)

    def rename(self, old: str, new: str) -> None:
        os.replace(old, new, src_dir_fd=self._descriptor, dst_dir_fd=self._descriptor)

    def remove(self, name: str) -> None:
        os.unlink(name, dir_fd=self._descriptor)

    def entries(self) -> list[os.DirEntry[str]]:
        return list(os.scandir(self._descriptor))

    def close(self) -> None:
        os.close(self._descriptor)


def _trusted(descriptor: int) -> int:
    if reason := distrust(os.fstat(descriptor)):
        os.close(descriptor)
        raise PermissionError(0, reason)
    return descriptor
