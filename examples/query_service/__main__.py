"""An HTTP service that compiles filters, projections and aggregates for an Arrow table.

    python examples/query_service
    curl 127.0.0.1:8000/query -d '{"where": "price > 99.9", "select": ["id", "price * quantity"]}'
    curl 127.0.0.1:8000/query -d '{"where": "len(city) > 4", "select": ["count()", "max(day)"]}'
    curl 127.0.0.1:8000/statistics

A query may also have a "limit" of rows (100) and a "deadline" in seconds (30). The service needs
the `examples` extra.
"""

import argparse
import errno
import functools
import signal

import hypercorn.trio
import numpy as np
import pyarrow as pa
import trio
from engine import Engine
from web import make_app

import jitactors


def sample_table(rows: int = 1_000_000) -> pa.Table:
    random = np.random.default_rng(0)
    columns = {
        "id": np.arange(rows),
        "price": pa.array(random.uniform(0, 100, rows).round(2), mask=random.random(rows) < 0.01),
        "quantity": random.integers(0, 20, rows),
        "city": pa.array(["Lima", "Oslo", "Zürich"]).take(random.integers(0, 3, rows)),
        "day": np.datetime64("2024-01-01") + random.integers(0, 366, rows),
    }
    return pa.table(columns)


def read_table(path: str) -> pa.Table:
    try:
        if path.endswith(".npz"):
            return pa.table(dict(np.load(path)))
        return pa.ipc.open_file(path).read_all()
    except (OSError, ValueError, pa.ArrowException) as error:
        raise SystemExit(f"cannot read {path}: {error}") from None


async def serve(table: pa.Table, port: int, capacity: int) -> None:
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
            print(f"serving {', '.join(table.column_names)} at {url}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--port", type=int, default=8000, help="0 picks a free one")
    parser.add_argument("--table", help="an Arrow IPC or .npz file, in place of the sample")
    parser.add_argument("--capacity", type=int, default=128, help="how many queries to keep")
    options = parser.parse_args()
    table = read_table(options.table) if options.table else sample_table()
    try:
        trio.run(serve, table, options.port, options.capacity)
    except ExceptionGroup as group:
        if not group.subgroup(lambda e: getattr(e, "errno", None) == errno.EADDRINUSE):
            raise
        raise SystemExit(f"port {options.port} is in use") from None


if __name__ == "__main__":
    main()
