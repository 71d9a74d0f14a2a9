"""Build kernels across a Dask cluster, ship the artifacts, and run them over an array's partitions.

Then map a formula over the same array. It needs the `examples` extra.
"""

# mypy: disable-error-code="no-untyped-call"

import contextlib
from typing import Any

import dask.array
import numpy as np
from dask.distributed import Client, LocalCluster, WorkerPlugin, get_worker
from numpy.typing import NDArray

import jitactors

POWERS = (2, 3, 4, 5)
SIGNATURES = {"power": "void(f64[n], mut f64[n], n: i64)"}


def power_kernel(exponent: int) -> str:
    return f"""
    declare double @llvm.powi.f64.i32(double, i32)
    define void @power(ptr %in, ptr %out, i64 %n) {{
    entry:
      br label %test
    test:
      %i = phi i64 [0, %entry], [%next, %body]
      %more = icmp slt i64 %i, %n
      br i1 %more, label %body, label %done
    body:
      %from = getelementptr double, ptr %in, i64 %i
      %x = load double, ptr %from
      %y = call double @llvm.powi.f64.i32(double %x, i32 {exponent})
      %to = getelementptr double, ptr %out, i64 %i
      store double %y, ptr %to
      %next = add i64 %i, 1
      br label %test
    done:
      ret void
    }}
    """


class JitPlugin(WorkerPlugin):
    """Keeps one Jit open in each Dask worker."""

    name = "jit"

    def setup(self, worker: Any) -> None:
        self.stack = contextlib.ExitStack()
        self.jit = self.stack.enter_context(jitactors.blocking.open_jit(compilers=1))

    def teardown(self, worker: Any) -> None:
        self.stack.close()


def local_jit() -> jitactors.blocking.Jit:
    plugin: Any = get_worker().plugins[JitPlugin.name]
    jit: jitactors.blocking.Jit = plugin.jit
    return jit


def build(exponent: int) -> jitactors.Artifact:
    return local_jit().build(power_kernel(exponent), opt=3, signatures=SIGNATURES)


def apply(partition: NDArray[np.float64], artifact: jitactors.Artifact) -> NDArray[np.float64]:
    result = np.empty(partition.shape)
    with local_jit().load(artifact) as module:
        module["power"].nogil(np.ascontiguousarray(partition), result)
    return result


def count_compiles(dask_worker: Any) -> int:
    return int(dask_worker.plugins[JitPlugin.name].jit.statistics().compiles)


def run(client: Any) -> None:
    client.register_plugin(JitPlugin())
    artifacts = client.gather(client.map(build, POWERS))

    values = np.linspace(0, 1, 80_000)
    array = dask.array.from_array(values, chunks=10_000)
    for exponent, artifact in zip(POWERS, artifacts, strict=True):
        result = array.map_blocks(apply, artifact=artifact, meta=values[:0]).compute()
        print(f"x ** {exponent} matches NumPy: {np.allclose(result, values**exponent)}")

    compiles = sum(client.run(count_compiles).values())
    print(f"{len(POWERS) * array.npartitions} loads needed {compiles} compiles")

    with jitactors.blocking.open_jit(compilers=1) as jit:
        bell = jit.vectorize(jitactors.formula("exp(-x*x / 2)"))
    result = bell(array).compute()
    print(f"the formula matches NumPy: {np.allclose(result, np.exp(-values * values / 2))}")


def main() -> None:
    # The scheduler serves HTTP even with no dashboard, so that too is held to loopback.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs=scheduler,
        ) as cluster,
        Client(cluster) as client,
    ):
        run(client)


if __name__ == "__main__":
    main()
