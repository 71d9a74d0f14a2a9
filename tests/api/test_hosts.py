"""Hosts other than a plain `python`: servers, frozen applications, daemons and green threads."""

import os
import sys

import pytest

import jitactors

from ..support import constant, gil_only, linux_only, native_only, posix_only, run_script

pytestmark = native_only
QUIET = {"env": {**os.environ, "PYTHONWARNINGS": "ignore"}}


def answer(**options):
    with jitactors.blocking.open_jit(compilers=1, **options) as jit:
        return jit.compile(constant(4))["f"]()


@pytest.fixture
def embedded(monkeypatch, tmp_path):
    """Returns the real interpreter."""
    python = vars(sys)["_base_executable"] if os.name == "nt" else sys.executable
    for name in ("executable", "_base_executable"):
        monkeypatch.setattr(sys, name, str(tmp_path / "server"))
    monkeypatch.setattr(sys, "orig_argv", [])
    return python


def test_a_server_that_embeds_python(embedded, monkeypatch, tmp_path):
    assert answer() == 4
    for name in ("base_exec_prefix", "exec_prefix"):
        monkeypatch.setattr(sys, name, str(tmp_path))
    with pytest.raises(jitactors.JitError, match=r"sys.executable is .*server.*python="):
        answer()
    assert answer(python=embedded) == 4


@posix_only
def test_a_frozen_application_is_never_started(embedded, monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    with pytest.raises(jitactors.JitError, match=r"frozen.*python="):
        answer()
    assert answer(python=embedded) == 4


def test_a_python_that_is_missing_or_of_another_version(monkeypatch, tmp_path):
    with pytest.raises(jitactors.CompilerCrashed, match="cannot start"):
        answer(python=tmp_path / "absent")
    monkeypatch.setattr("jitactors._actors.compiler.launch.VERSION", "0.0")
    with pytest.raises(jitactors.CompilerCrashed, match=r"but the application has 3\S+ 0.0"):
        answer()


@linux_only
@pytest.mark.parametrize("forks", [False, True])
@pytest.mark.parametrize("closes", [False, True])
def test_a_daemon_keeps_its_files_and_its_code(forks, closes):
    script = f"""
        import gc, os, tempfile, jitactors
        from tests.support import constant
        jit = jitactors.blocking.open_jit(compilers=1)
        kept, dropped = (jit.compile(constant(n), opt="tiered")["f"] for n in (1, 2))
        if {closes}:
            jit.close()
            jit = jitactors.blocking.open_jit(compilers=1)
        if {forks} and os.fork():
            os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
        os.closerange(3, 1024)
        files = [tempfile.TemporaryFile(buffering=0) for _ in range(40)]
        del dropped
        new = jit.compile("define double @f(float %x) {{ ret double 3.0 }}", opt="tiered")
        print(kept(), new["f"](0), jit.wait_idle(), new.opt, flush=True)
        if not (child := os.fork()):
            os._exit(kept() != 1 or any(os.fstat(each.fileno()).st_size for each in files))
        jit.close()
        gc.collect()
        print(os.waitpid(child, 0)[1], sum(os.fstat(each.fileno()).st_size for each in files))
    """
    assert run_script(script, **QUIET) == "1 3.0 None 3\n0 0\n"


@posix_only
@pytest.mark.parametrize(
    ("library", "patch"),
    [("gevent", "gevent.monkey.patch_all"), ("eventlet", "eventlet.monkey_patch")],
)
def test_green_threads_are_refused_with_advice_that_works(library, patch):
    pytest.importorskip(library)
    script = f"""
        import {patch.rpartition(".")[0]}
        {patch}(OPTIONS)
        import jitactors
        try:
            print(jitactors.blocking.open_jit().compile("define i8 @f() {{ ret i8 4 }}")["f"]())
        except jitactors.JitError as error:
            print(error)
    """
    refusal = run_script(script.replace("OPTIONS", ""), **QUIET)
    assert refusal.startswith(f"{library} has patched")
    advised = refusal.rpartition("patch with ")[2].strip()
    assert run_script(script.replace("OPTIONS", advised), **QUIET) == "4\n"


@linux_only
@gil_only
@pytest.mark.skipif(sys.version_info >= (3, 12), reason="its module has other names later")
def test_nothing_deadlocks_in_a_subinterpreter():
    script = """
        import _xxsubinterpreters as interpreters
        interpreters.run_string(interpreters.create(isolated=False), '''if True:
            import os, jitactors
            source = "declare i8 @later()  define i8 @f() { %r = call i8 @later()  ret i8 %r }"
            with jitactors.blocking.open_jit(compilers=1) as jit:
                f = jit.compile(source, namespace=jit.namespace())["f"]
                for step in (f, f.nogil, lambda: jit.compile(source, guard=True)):
                    try:
                        step()
                    except jitactors.JitError as error:
                        print(type(error).__name__, "subinterpreter" in str(error), flush=True)
            os._exit(0)
        ''')
    """
    assert run_script(script) == "LinkError False\n" * 2 + "JitError True\n"


@linux_only
@pytest.mark.parametrize(
    ("limit", "value", "advice"),
    [
        ("FSIZE", 100 << 20, "memory_limit"),
        ("AS", 1 << 30, "memory_limit"),
        ("NOFILE", 24, "compilers"),
    ],
)
def test_a_ulimit_names_the_option_to_lower(limit, value, advice):
    script = f"""
        import psutil, resource, jitactors
        most = {value} + {limit == "AS"} * psutil.Process().memory_info().vms
        resource.setrlimit(resource.RLIMIT_{limit}, (most, most))
        try:
            jitactors.blocking.open_jit(compilers=8, memory_limit=1 << 30).wait_idle()
        except jitactors.JitError as error:
            print(error)
    """
    assert f"lower {advice}" in run_script(script).replace("`", "")
