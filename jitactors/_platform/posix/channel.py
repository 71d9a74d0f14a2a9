"""The worker's end of its socket. To import the socket module would slow its start."""

import os
import select


class Channel:
    """An inherited socket. `name` is the number of its descriptor."""

    def __init__(self, name: str) -> None:
        self._descriptor = int(name)

    def receive(self, most: int) -> bytes:
        return os.read(self._descriptor, most)

    def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(self._descriptor, rest) :]

    def stays_idle(self, seconds: float) -> bool:
        poller = select.poll()
        poller.register(self._descriptor, select.POLLIN)
        return not poller.poll(seconds * 1000)
