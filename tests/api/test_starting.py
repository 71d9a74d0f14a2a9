"""The package imports its parts at need, and a Jit starts its workers before the slow ones."""

import textwrap

import psutil
import pytest

import jitactors
from jitactors._api import jit

from ..support import ADD, native_only, posix_only, run_script

OPENINGS = {
    "blocking": "jitactors.blocking.open_jit(compilers=1).wait_idle()",
    "asyncio": "import asyncio; asyncio.run(enter(jitactors.aio))",
    "native": "jitactors.native; jitactors._native.default_jit().wait_idle()",
    "trio": "import trio; trio.run(enter, jitactors)",
}


def test_importing_the_package_loads_next_to_nothing():
    output = run_script("""
        import sys, jitactors
        print(*sorted(e for e in sys.modules if e.startswith(("jitactors", "trio", "attr"))))
    """)
    assert output.split() == ["jitactors", "jitactors._errors", "jitactors._version"]


@pytest.mark.parametrize("front", OPENINGS)
def test_workers_start_before_trio_and_the_actors_are_imported(front):
    script = """
        import sys, jitactors

        def note(event, arguments):
            if event == "subprocess.Popen" and not loaded:
                loaded.extend(e in sys.modules for e in ("trio", "jitactors._actors.messages"))

        async def enter(front):
            async with front.open_jit(compilers=1):
                pass

        loaded = []
        sys.addaudithook(note)
    """
    output = run_script(f"{textwrap.dedent(script)}\n{OPENINGS[front]}\nprint(*loaded)")
    assert output == f"{front == 'trio'} False\n"


def test_public_names_do_not_depend_on_what_has_been_asked_for():
    output = run_script(f"""
        import pickle, jitactors
        assert set(jitactors.__all__) <= set(dir(jitactors))
        with jitactors.blocking.open_jit(compilers=1) as jit:
            module, artifact = jit.compile({ADD!r}), jit.build({ADD!r})
            made = module, module["add"], artifact, jit.namespace(), jitactors.formula("x")
        assert b"_api" not in pickle.dumps(artifact)
        print(*{{type(each).__module__ for each in made}})
        from jitactors import *
        named = [globals()[name] for name in jitactors.__all__]
        print(*sorted({{each.__module__ for each in named if callable(each)}}))
    """)
    assert output == "jitactors\njitactors jitactors.messages\n"


def test_a_name_that_the_package_lacks():
    with pytest.raises(AttributeError, match="module 'jitactors' has no attribute 'compile'"):
        jitactors.compile  # noqa: B018


async def test_a_jit_that_fails_before_its_actors_run_leaves_no_worker(monkeypatch):
    def fail(*_):
        started.extend(set(psutil.Process().children()) - before)
        raise MemoryError

    before, started = set(psutil.Process().children()), []
    monkeypatch.setattr(jit, "System", fail)
    with pytest.raises(MemoryError):
        async with jitactors.open_jit(compilers=2):
            pass
    assert [each.is_running() for each in started] == [False, False]


@native_only
@posix_only
def test_a_fork_while_another_thread_opens_the_first_jit():
    """A child that inherited half an import would wait for ever for the rest."""
    output = run_script("""
        import os, signal, sys, threading, warnings, jitactors
        warnings.simplefilter("ignore", DeprecationWarning)

        def note(event, arguments):
            if event == "import" and arguments[0] == "trio._core":
                importing.set()

        importing = threading.Event()
        sys.addaudithook(note)
        sys.unraisablehook = lambda unraisable: print(unraisable.exc_value, flush=True)
        opening = threading.Thread(target=jitactors.blocking.open_jit(compilers=1).wait_idle)
        opening.start()
        importing.wait()
        if not (child := os.fork()):
            signal.alarm(20)
            os._exit(jitactors.blocking.open_jit(compilers=1).statistics().modules + 7)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        opening.join()
    """)
    assert output == "7\n"
