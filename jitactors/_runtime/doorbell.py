"""How generated code gets Python's attention, from any thread and without the GIL.

It writes a word to a pipe. One thread for the whole process reads those, and calls whoever listens
for that word. Each writer rings at most once before it is answered, so the pipe does not fill.
"""

import os
import struct
import threading
from collections.abc import Callable

from .._platform import descriptors, fork
from .._platform.cpython import shared
from .._platform.descriptors import Descriptor

_listeners: dict[int, "Listener"] = {}
_lock = threading.Lock()
_pipe: tuple[Descriptor, ...] = ()


class Listener:
    """Has the doorbell's thread call `notify` whenever `word` is rung. It displaces any other."""

    def __init__(self, word: int, notify: Callable[[], None] | None = None) -> None:
        self._word = word
        self.notify = notify
        _listeners[word] = self

    def remove(self) -> None:
        """Call this before the word's memory is freed. Finalizers do, so it takes no lock."""
        if _listeners.get(self._word) is self:
            del _listeners[self._word]


def start() -> None:
    """Idempotent. If this raises, the next call tries again."""
    global _pipe
    with _lock:
        if not (_pipe and _pipe[1].is_open()):
            shared.doorbell, _pipe = -1, descriptors.pipe()
        if shared.doorbell < 0:
            name = "jitactors doorbell"
            threading.Thread(target=_answer, args=_pipe, name=name, daemon=True).start()
            shared.doorbell = _pipe[1].number


def after_earlier_rings(finish: Callable[[None], None]) -> None:
    """Have `finish` called once the listeners have heard all that has been rung so far."""
    if shared.doorbell < 0 or not _pipe[1].is_open():
        return finish(None)

    def hear() -> None:
        _listeners.pop(word, None)
        finish(None)

    Listener(word := id(finish), hear)
    os.write(shared.doorbell, struct.pack("Q", word))
    return None


def _answer(reader: Descriptor, writer: Descriptor) -> None:
    while reader.is_open() and (words := os.read(reader.number, 4096)):
        for (word,) in struct.iter_unpack("Q", words):
            _ring(word)
    with _lock:  # the application has closed the pipe, and may use its number for a file
        if writer in _pipe:
            shared.doorbell = -1


def _ring(word: int) -> None:
    if (listener := _listeners.get(word)) and listener.notify:
        listener.notify()


def _reset_in_child() -> None:
    global _lock, _pipe
    shared.doorbell = -1
    for end in _pipe:
        end.close()
    _lock, _pipe = threading.Lock(), ()
    _listeners.clear()


fork.on_fork(after_in_child=_reset_in_child)
