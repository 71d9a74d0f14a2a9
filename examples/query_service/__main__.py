"""An HTTP service that compiles filters and projections, and runs them over NumPy columns.

    python examples/query_service
    curl 127.0.0.1:8000/query -d '{"where": "price > 99.9", "select": ["id", "price * quantity"]}'
    curl 127.0.0.1:8000/statistics

It needs the `examples` extra.
"""

import argparse
import functools
import signal

import hypercorn.trio
import numpy as np
import trio
from engine import Engine
from kernels import COLUMN_TYPES, Table
from web import make_app

import jitactors


def sample_table(rows: int = 1_000_000) -> Table:
    random = np.random.default_rng(0)
    return {
        "id": np.arange(rows),
        "price": random.uniform(0, 100, rows).round(2),
        "quantity": random.integers(0, 20, rows),
    }


def read_table(path: str) -> Table:
    with np.load(path) as file:
        table = dict(file)
    columns = table.values()
    if len({each.shape for each in columns}) != 1 or not all(
        each.ndim == 1 and str(each.dtype) in COLUMN_TYPES for each in columns
    ):
        raise SystemExit(f"{path} must hold int64 and float64 columns of one length")
    return table


async def serve(table: Table, port: int, capacity: int) -> None:
    async def signalled() -> None:
        await anext(signals)

    config = hypercorn.Config()
    config.bind = [f"127.0.0.1:{port}"]
    config.loglevel = "WARNING"
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with jitactors.open_jit() as jit, trio.open_nursery() as nursery:
            app = make_app(Engine(jit, table, capacity))
            server = functools.partial(hypercorn.trio.serve, shutdown_trigger=signalled)
            [url] = await nursery.start(server, app, config)
            print(f"serving {', '.join(table)} at {url}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve compiled queries over NumPy columns.")
    parser.add_argument("--port", type=int, default=8000, help="0 picks a free one")
    parser.add_argument("--table", help="an .npz file of columns, in place of the sample")
    parser.add_argument("--capacity", type=int, default=128, help="how many kernels to keep")
    options = parser.parse_args()
    table = read_table(options.table) if options.table else sample_table()
    trio.run(serve, table, options.port, options.capacity)


if __name__ == "__main__":
    main()
