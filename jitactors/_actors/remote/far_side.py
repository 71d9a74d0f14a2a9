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
from ..._protocol.orders import FAILED, Failure, Order, WorkerSettings
from ..compiler.worker import Worker

_Requests = queue.SimpleQueue[tuple[str, Order, Future[Any]] | None]

_MOST_KEPT = 3  # workers for each thread, for applications whose settings differ


class _ThisThread(threading.local):
    """The pid is part of the key, since a forked child has none of the keepers' threads."""

    def __init__(self) -> None:
        self.keeper = functools.lru_cache(_MOST_KEPT)(lambda pid, settings: _Keeper(settings))


_this_thread = _ThisThread()


def pack(value: Any) -> bytes:
    """Equal values give equal bytes, by which Dask knows that one run will do for several."""
    return zlib.compress(marshal.dumps(value, 2), 1)  # later versions record what is shared


def unpack(packed: bytes) -> Any:
    return marshal.loads(zlib.decompress(packed))


def carry_out(request: bytes) -> bytes:
    """Return the order's result. This raises only if the order had better go elsewhere."""
    toolchain, fields, order = unpack(request)
    keeper = _this_thread.keeper(os.getpid(), WorkerSettings._make(fields))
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


async def _result(worker: Worker, toolchain: str, order: Order) -> Any:
    if (ours := (await worker.target()).toolchain) != toolchain:
        raise JitError(f"it has another toolchain: {ours}, against {toolchain}")
    try:
        return (await worker.finish(order))[0] if order else None
    except CompileError as error:  # an abort or a hang, which any machine would have
        return FAILED, tuple(Failure.of(error))
