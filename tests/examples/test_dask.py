"""The Dask example, on a real cluster of processes on loopback."""

import pytest

from ..support import python

pytest.importorskip("distributed")


def test_artifacts_built_on_a_cluster_run_on_every_partition_without_a_rebuild():
    finished = python("examples/dask_kernels.py")
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.splitlines() == [
        *(f"x ** {exponent} matches NumPy: True" for exponent in (2, 3, 4, 5)),
        "32 loads needed 4 compiles",
        "the formula matches NumPy: True",
    ]
