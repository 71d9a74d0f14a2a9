"""The `jitactors` command."""

import logging
import os
import pathlib
import select
import signal
import subprocess
import sys

import pytest

import jitactors
from jitactors._api import cli as _cli
from jitactors._platform import processes

from .. import large
from ..runtime.calls.test_calls import identity
from ..support import ADD, CRASH, HANG, PATIENCE, ROOT, forwarder, posix_only, python

PROGRAM = (
    ADD
    + identity("real", "double")
    + identity("flag", "i1")
    + """
@format = private constant [5 x i8] c"[%s]\\00"
declare i32 @printf(ptr, ...)
define i32 @main(i32 %argc, ptr %argv) {
entry:
  br label %test
test:
  %i = phi i32 [1, %entry], [%next, %body]
  %at = getelementptr ptr, ptr %argv, i32 %i
  %word = load ptr, ptr %at
  %done = icmp eq ptr %word, null
  br i1 %done, label %end, label %body
body:
  call i32 (ptr, ...) @printf(ptr @format, ptr %word)
  %next = add i32 %i, 1
  br label %test
end:
  ret i32 %argc
}
define void @nothing() {
  ret void
}
define void @varargs(...) {
  ret void
}
"""
)
CONSTRUCTED = """
@llvm.global_ctors = appending global [1 x { i32, ptr, ptr }]
    [{ i32, ptr, ptr } { i32 1, ptr @hello, ptr null }]
@llvm.global_dtors = appending global [1 x { i32, ptr, ptr }]
    [{ i32, ptr, ptr } { i32 1, ptr @hello, ptr null }]
@greeting = private constant [3 x i8] c"hi\\00"
declare i32 @puts(ptr)
define internal void @hello() {
  call i32 @puts(ptr @greeting)
  ret void
}
"""


@pytest.fixture
def source(tmp_path):
    def write(text):
        path = tmp_path / "program.ll"
        path.write_text(text)
        return str(path)

    return write


@pytest.fixture
def command(capfd):
    """Run it in this process, which is quicker, and return its status and output."""
    processes.flush_c_streams()  # whatever earlier tests left in C's buffers
    capfd.readouterr()

    def run(*words):
        handler, level = signal.getsignal(signal.SIGINT), logging.getLogger("jitactors").level
        try:
            status = _cli.main(words)
        except SystemExit as stop:
            status = stop.code
        finally:
            signal.signal(signal.SIGINT, handler)
            logging.getLogger("jitactors").setLevel(level)
        return status, *capfd.readouterr()

    return run


@pytest.mark.parametrize(
    ("words", "output"),
    [
        ("add -2 0x10 -O0", "14\n"),
        ("-O 3 add -- -0b11 010", "7\n"),
        ("real -O 1 -1e3", "-1000.0\n"),
        ("real -Inf", "-inf\n"),
        ("flag true", "True\n"),
        ("nothing", ""),
        ("", "1\n"),
        pytest.param("main a -1 - -- -O -- é", "[a][-1][-][-O][--][é]7\n", marks=posix_only),
    ],
)
def test_run_prints_the_result_alone(command, source, words, output):
    assert command("run", source(PROGRAM), *words.split()) == (0, output, "")


@posix_only
def test_main_gets_its_arguments_byte_for_byte(source):
    words = [sys.executable, "-m", "jitactors", "run", source(PROGRAM), "main", " a ", "", b"\xff"]
    finished = subprocess.run(words, capture_output=True, cwd=ROOT, timeout=PATIENCE)
    assert (finished.returncode, finished.stdout, finished.stderr) == (0, b"[ a ][][\xff]4\n", b"")


@posix_only
def test_main_may_take_the_environment(command, source):
    program = """
    @environ = external global ptr
    define i32 @main(i32 %argc, ptr %argv, ptr %envp) {
      %real = load ptr, ptr @environ
      %same = icmp eq ptr %real, %envp
      %result = zext i1 %same to i32
      ret i32 %result
    }
    """
    assert command("run", source(program)) == (0, "1\n", "")


def test_the_installed_script_runs_bitcode(tmp_path):
    script, path = pathlib.Path(sys.executable).with_name("jitactors"), tmp_path / "add.bc"
    if not script.exists():
        pytest.skip("the package is not installed")
    assemble = "import sys, llvmlite.binding as b; open(sys.argv[1], 'wb').write({})"
    python("-c", assemble.format(f"b.parse_assembly({ADD!r}).as_bitcode()"), path, check=True)
    finished = python(script, "run", path.name, "add", "2", "3", cwd=tmp_path)
    assert (finished.returncode, finished.stdout, finished.stderr) == (0, "5\n", "")


def test_the_result_follows_what_constructors_and_destructors_print(command, source):
    assert command("run", source(CONSTRUCTED + ADD), "add", "1", "2") == (0, "hi\nhi\n3\n", "")


@pytest.mark.parametrize(
    ("text", "words", "message"),
    [
        (PROGRAM, "add 1", "add() takes 2 arguments but got 1"),
        (PROGRAM, "add 1 2.5", "argument 2 is '2.5', which is not i64"),
        (PROGRAM, f"add 1 {2**64}", "does not fit in i64"),
        (PROGRAM, "real 1e999", "argument 1 is '1e999', which is not f64"),
        (PROGRAM, "varargs 1", "variable arguments"),
        (ADD, "", "has no function 'main'; it has add"),
        (ADD, "add 1 2 -l no_such_library", "cannot open the library"),
        (ADD.replace("add i64", "ad i64"), "", "%sum = ad i64"),
        (forwarder(to="nowhere"), "f", "undefined symbol: nowhere"),
        (CRASH, "f", "no-such-collector"),
    ],
    ids=range(10),
)
def test_an_error_is_a_short_message(command, source, text, words, message):
    status, output, errors = command("run", source(text), *words.split())
    assert (status, output) == (1, "")
    assert errors.startswith("jitactors: ")
    assert message in errors
    assert errors.count("\n") <= 4


def test_a_missing_file(tmp_path):
    finished = python("-m", "jitactors", "run", tmp_path / "absent.ll")
    assert (finished.returncode, finished.stdout) == (1, "")
    assert finished.stderr == f"jitactors: {tmp_path / 'absent.ll'}: No such file or directory\n"


@pytest.mark.parametrize(
    "words", ["", "walk f.ll", "run", "run f.ll -O", "run f.ll -O 4", "run f.ll -S", "inspect a b"]
)
def test_bad_usage(command, words):
    status, output, errors = command(*words.split())
    assert (status, output) == (2, "")
    assert errors.startswith("usage: jitactors")


def test_version(command):
    assert command("--version") == (0, jitactors.__version__ + "\n", "")


def test_inspect_only_compiles(command, source):
    path = source(CONSTRUCTED + forwarder(to="nowhere"))
    status, optimised, errors = command("inspect", path)
    assert (status, errors) == (0, "")
    assert "hi" not in optimised.splitlines()
    assert "@nowhere" in optimised
    assert "add i64" not in optimised
    assert "add i64 %value, 0" in command("inspect", "-O0", path)[1]
    assert "\nf:" in command("inspect", path, "-S")[1]


def start(*words, **options):
    words = [sys.executable, "-m", "jitactors", *words]
    return subprocess.Popen(words, cwd=ROOT, stderr=subprocess.PIPE, **options)


@posix_only
def test_a_closed_pipe_ends_it_quietly(source):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as pipe, start("inspect", source(ADD), stdout=pipe) as process:
        assert (process.stderr.read(), process.wait()) == (b"", 128 + signal.SIGPIPE)


@posix_only
def test_ctrl_c_ends_native_code(source):
    program = """
    declare i64 @write(i32, ptr, i64)
    @dot = private constant i8 46
    define void @main() {
      call i64 @write(i32 1, ptr @dot, i64 1)
      br label %forever
    forever:
      br label %forever
    }
    """
    with start("run", source(program), stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.read(1) == b"."
            process.send_signal(signal.SIGINT)
            assert (process.wait(PATIENCE), process.stderr.read()) == (-signal.SIGINT, b"")
        finally:
            process.kill()


def test_a_tiered_call_moves_up_by_itself(tmp_path):
    (path := tmp_path / "loop.ll").write_text(large.loop("threes", "add i64 %x, 3"))
    finished = python("-m", "jitactors", "run", "-O", "tiered", path, "threes", str(1 << 50))
    assert (finished.stdout, finished.stderr) == (f"{3 << 50}\n", "")


@posix_only
def test_a_long_compile_shows_its_progress_on_a_terminal(tmp_path):
    (path := tmp_path / "slow.ll").write_text(HANG)
    ours, terminal = os.openpty()
    command = [sys.executable, "-m", "jitactors", "inspect", path]
    with open(ours, "rb", 0) as screen, subprocess.Popen(command, stderr=terminal) as process:
        os.close(terminal)
        try:
            assert select.select([screen], [], [], PATIENCE)[0]
            assert screen.read(100).startswith(b"compiling slow.ll: 1 s")
        finally:
            process.kill()
