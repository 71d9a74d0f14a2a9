import gc
import sys

import pytest
from hypothesis import HealthCheck, settings

from jitactors.blocking import open_jit

pytest_plugins = ["pytester"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def no_collector():
    """Only reference counts may free things, so a cycle shows as a leak."""
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def quick_switching():
    """Pass the GIL around often: races get more chances, and busy threads starve nobody."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(2e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.fixture(scope="module")
def blocking_jit():
    """One Jit for a whole file, whose tests are too small to each start a worker."""
    with open_jit(compilers=1) as opened:
        yield opened
