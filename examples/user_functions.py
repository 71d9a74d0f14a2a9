"""A service that runs its users' Python functions over its arrays, each under a deadline.

A user sends the text of a function of `prices`, and closes its side. The answer is JSON.
"""

import contextlib
import functools
import json

import numpy as np
import trio

import jitactors

PRICES = 100 + np.sin(np.arange(1_000_000) / 1000)
PRICES.flags.writeable = False  # all users share it
DEADLINE, LONGEST_TEXT = 3, 10_000

USERS = {
    "honest": "def f(prices): return round((prices - prices.min()).max())",
    "careless": "def f(prices): return prices[len(prices)]",
    "greedy": "def f(prices): return np.ones((len(prices), 1000)).sum()",
    "sly": "def f(prices): return open('secrets')",
    "stuck": "def f(prices):\n    while prices[0] > 0:\n        pass",
}


async def evaluate(jit: jitactors.Jit, text: str) -> object:
    # Translating is Python's work, and long text would hold up the event loop.
    source = await trio.to_thread.run_sync(jitactors.kernel, text, {"prices": "f64[n]"})
    with await jit.compile(source, guard=True) as module:
        [name] = module
        return np.asarray(await module[name].in_thread(PRICES)).tolist()


async def serve(jit: jitactors.Jit, stream: trio.SocketStream) -> None:
    try:
        with trio.fail_after(DEADLINE):
            text = b""
            async for chunk in stream:
                if len(text := text + chunk) > LONGEST_TEXT:
                    raise ValueError(f"the text has over {LONGEST_TEXT} bytes")
            answer = json.dumps({"result": await evaluate(jit, text.decode())})
    except Exception as error:  # a kernel may raise any of Python's
        answer = json.dumps({"error": type(error).__name__, "message": str(error)})
    with trio.move_on_after(DEADLINE), contextlib.suppress(trio.BrokenResourceError):
        await stream.send_all(answer.encode())


async def ask(port: int, user: str, text: str) -> None:
    async with await trio.open_tcp_stream("127.0.0.1", port) as stream:
        await stream.send_all(text.encode())
        await stream.send_eof()
        answer = json.loads(b"".join([chunk async for chunk in stream]))
    print(f"{user}: {answer.get('error') or answer['result']}")


async def main() -> None:
    async with jitactors.open_jit() as jit, trio.open_nursery() as service:
        listen = functools.partial(trio.serve_tcp, functools.partial(serve, jit), host="127.0.0.1")
        [listener] = await service.start(listen, 0)
        async with trio.open_nursery() as users:
            for user, text in USERS.items():
                users.start_soon(ask, listener.socket.getsockname()[1], user, text)
        service.cancel_scope.cancel()


if __name__ == "__main__":
    trio.run(main)
