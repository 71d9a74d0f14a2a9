"""Readings of a process."""

import gc
import mmap
import pathlib


def resident_bytes(pid: int | str = "self") -> int:
    return int(pathlib.Path(f"/proc/{pid}/statm").read_text().split()[1]) * mmap.PAGESIZE


def settled_resident_bytes() -> int:
    gc.collect()
    return resident_bytes()


def mapping_count() -> int:
    return pathlib.Path("/proc/self/maps").read_text().count("\n")
