"""Readings of a process."""

import gc
import mmap
import os
import pathlib


def resident_bytes(pid: int | str = "self") -> int:
    return int(pathlib.Path(f"/proc/{pid}/statm").read_text().split()[1]) * mmap.PAGESIZE


def settled_resident_bytes() -> int:
    gc.collect()
    return resident_bytes()


def mapping_count() -> int:
    return pathlib.Path("/proc/self/maps").read_text().count("\n")


def peak_bytes(pid: int | None) -> int:
    status = pathlib.Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) << 10


def cpu_of_children() -> float:
    """In seconds, for those that have ended and those that run."""
    total = sum(os.times()[2:4])
    for listing in pathlib.Path("/proc/self/task").glob("*/children"):
        for pid in listing.read_text().split():
            fields = pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
            total += (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    return total
