"""What runs in the executor. LLVM stays in a process of its own there too, under our limits."""

import functools
import marshal
import os
import queue
import threading
import weakref
import zlib
from concurrent.futures import Future
from typing import Any

import trio

from ..._errors import CompileError, JitError
from ..._protocol import wire
from ..._protocol.orders import Failure, TimedOrder, WorkerSettings
from ..compiler.worker import Worker

_Requests = queue.SimpleQueue[tuple[str, TimedOrder | None, Future[Any]] | None]

_MOST_KEPT = 3  # workers for each thread, for applications whose settings differ


class _ThisThread(threading.local):
    """This thread's keepers. The pid is in the key, since a forked child lacks their threads."""

    def __init__(self) -> None:
        self.keeper = functools.lru_cache(_MOST_KEPT)(lambda pid, settings: _Keeper(settings))


_this_thread = _ThisThread()


def pack(value: Any) -> bytes:
    """Encode equal values as equal bytes, by which Dask knows that one run will do for both."""
    return zlib.compress(marshal.dumps(wire.encode(value), 2), 1)  # later versions note sharing


def unpack(packed: bytes) -> Any:
    return wire.decode(marshal.loads(zlib.decompress(packed)))


def carry_out(request: bytes) -> bytes:
    """Return the order's result. This raises only if the order had better go elsewhere."""
    toolchain, settings, order = unpack(request)
    keeper = _this_thread.keeper(os.getpid(), settings)
    keeper.requests.put((toolchain, order, answer := Future[Any]()))
    return pack(answer.result())


class _Keeper:
    """Keeps a worker until it is dropped, as it is when the executor's thread ends."""

    def __init__(self, settings: WorkerSettings) -> None:
        self.requests: _Requests = queue.SimpleQueue()
        arguments = _serve, settings, self.requests
        threading.Thread(target=trio.run, args=arguments, name="jitactors", daemon=True).start()
        weakref.finalize(self, self.requests.put, None).atexit = False


async def _serve(settings: WorkerSettings, requests: _Requests) -> None:
    async with trio.open_nursery() as nursery:
        worker = Worker(settings, nursery)
        while request := await trio.to_thread.run_sync(requests.get):
            toolchain, order, answer = request
            try:
                answer.set_result(await _result(worker, toolchain, order))
            except Exception as error:
                answer.set_exception(error)
            del request, order, answer  # they may be huge
        nursery.cancel_scope.cancel()
    await worker.close()


async def _result(worker: Worker, toolchain: str, order: TimedOrder | None) -> Any:
    if (ours := (await worker.target()).toolchain) != toolchain:
        raise JitError(f"it has another toolchain: {ours}, against {toolchain}")
    try:
        return (await worker.carry_out(order))[0] if order else None
    except CompileError as error:  # an abort or a hang, which any machine would have
        return Failure.of(error)
