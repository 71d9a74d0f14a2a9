import compileall
import gc
import logging
import signal
import sys

import pytest
from hypothesis import HealthCheck, settings

import jitactors
from jitactors._platform.host import SYSTEM
from jitactors.blocking import open_jit

pytest_plugins = ["pytester"]

# A shell's background job ignores Ctrl-C, as would the programs that the tests interrupt.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    """Under PYTHONDONTWRITEBYTECODE, each of some thousand workers would compile its own source."""
    if sys.dont_write_bytecode and not hasattr(config, "workerinput"):
        compileall.compile_dir(jitactors.__path__[0], quiet=2)


@pytest.fixture(autouse=True)
def bugs_in_workers():
    """One fails the test, even where a route falls back. A test that expects one empties this."""
    bugs = []

    def note(record):
        if record.msg.startswith("a bug in worker"):
            bugs.append(record.getMessage())
        return True

    logging.getLogger("jitactors").addFilter(note)
    yield bugs
    logging.getLogger("jitactors").removeFilter(note)
    assert not bugs, bugs[0]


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


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A test that meets a feature which this system lacks is skipped."""
    report = yield
    lacking = f"is not available on {SYSTEM.name}"
    if report.failed and not SYSTEM.features and lacking in str(report.longrepr):
        report.outcome, report.longrepr = "skipped", (str(item.path), 0, f"a feature {lacking}")
    return report


@pytest.fixture(autouse=True)
def one_compiler_for_each_case(request, monkeypatch):
    """The cases of a test differ in their input. To start a second worker for each is slow."""
    if hasattr(request.node, "callspec") and "jit" in request.fixturenames:
        monkeypatch.setenv("PYTHON_CPU_COUNT", "1")
