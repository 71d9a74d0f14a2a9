"""Within a worker: its limits. The application's job object ends it with the application."""

import ctypes
import locale
import select
import socket
import sys

from .. import watchdog
from ..watchdog import die_after as die_after
from .kernel import THIS_PROCESS, kernel

assert sys.platform == "win32"

_BELOW_NORMAL, _IDLE = 0x4000, 0x40
_NO_DIALOGUES = 0x8003  # for a crash, which would keep the worker waiting


class Channel:
    """The worker's socket. It cannot be inherited, so its description comes on standard input."""

    def __init__(self, name: str) -> None:
        self._socket = socket.fromshare(sys.stdin.buffer.read())
        self._socket.setblocking(True)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.receive, self.send = self._socket.recv, self._socket.sendall

    def stays_idle(self, seconds: float) -> bool:
        return not select.select([self._socket], [], [], seconds)[0]


def confine(parent: int, memory_limit: int, niceness: int) -> None:
    kernel.SetPriorityClass(THIS_PROCESS, _BELOW_NORMAL if niceness < 10 else _IDLE)
    kernel.SetErrorMode(_NO_DIALOGUES)
    locale.setlocale(locale.LC_CTYPE, "C")  # LLVM's lexer asks it which bytes are letters
    ceiling = private_bytes() + memory_limit
    watchdog.start(lambda: False, lambda: private_bytes() > ceiling)


def private_bytes() -> int:
    counters = (ctypes.c_size_t * 9)()  # a PROCESS_MEMORY_COUNTERS, with PagefileUsage next to last
    kernel.K32GetProcessMemoryInfo(THIS_PROCESS, counters, ctypes.sizeof(counters))
    return int(counters[7])


def return_free_memory() -> None:
    pass
