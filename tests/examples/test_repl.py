"""The example language, as a process of its own."""

import signal
import subprocess
import sys

import pytest

from ..support import PATIENCE, ROOT, linux_only, python, run_script


def answers(*lines):
    """What the prompt prints for each line that is not only a definition."""
    finished = python("examples/repl", input="\n".join(lines) + "\n")
    assert (finished.returncode, finished.stderr) == (0, "")
    return [each.strip() for each in finished.stdout.split("> ") if each.strip()]


def test_the_tour():
    finished = python("examples/repl", "examples/repl/tour.lisp")
    assert (finished.returncode, finished.stdout.split()) == (
        0,
        ["1", "20", "30", "5050", "10", "9"],
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"(print 1) (/ 1 0) (print 2)", "ZeroDivisionError"),
        (b"(print 1", "never closed"),
        (b"\xff", "UnicodeDecodeError"),
    ],
)
def test_a_file_stops_at_its_first_error(tmp_path, text, message):
    (path := tmp_path / "bad.lisp").write_bytes(text)
    finished = python("examples/repl", path)
    assert finished.returncode == 1
    assert message in finished.stderr
    assert "2" not in finished.stdout


@linux_only
def test_errors_leave_the_prompt_working():
    expected = {
        "(define (f n) (g n)) (f 1)": "LinkError: undefined symbol: g",
        "(define (g n) (/ 7 n)) (f 0)": "ZeroDivisionError",
        "(f 1 2)": "BadProgram: f takes 1 argument",
        "(define (g a b) a)": "SignatureError",
        "(nothing)": "LinkError",
        "(+ f 1)": "TypeError: a function is used as a number",
        "(1 2)": "TypeError: a number is called",
        "((lambda (x) x))": "TypeError: a function gets the wrong number",
        "(* 4611686018427387903 2)": "OverflowError",
        "(/ -4611686018427387904 -1)": "OverflowError",
        "(define (deep n) (+ (deep n) (deep n))) (deep 0)": "Trap: stack overflow in deep",
        "(define y x)": "BadProgram: there is no variable x",
        "y": "BadProgram: there is no variable y",
        "(if 1)": "BadProgram: this is not how to use if",
        "(define (if) 1)": "BadProgram: if cannot be a name",
        ")": "BadProgram",
        "(f\n-2)": "-3",
        "(% -7 2)": "-1",
    }
    found = answers(*expected)
    for answer, start in zip(found, expected.values(), strict=True):
        assert answer.startswith(start)


def test_a_stored_closure_outlives_its_definition():
    assert answers(
        "(define (adder n) (lambda (x) (+ x n)))",
        "(define add2 (adder 2))",
        "(define negate (lambda (x) (- 0 x)))",
        "(define (adder n) 0)",
        "(lambda () 0)",
        ":status",
        "(negate (add2 1))",
    ) == ["<function>", "adder: O3", "-3"]


def test_used_functions_tier_up():
    assert answers(
        "(define (fib n) (if (< n 2) n (+ (fib (- n 1)) (fib (- n 2)))))",
        "(define (unused) (later))",
        "(fib 20)",
        ":status",
        "(fib 30)",
    ) == ["6765", "fib: O3\nunused: O0\nlater: undefined", "832040"]


def test_a_long_loop_moves_up_while_it_runs():
    script = """
        import logging, os, sys, jitactors
        sys.path.insert(0, "examples/repl")
        from interpreter import Interpreter
        from syntax import parse

        def end_at_a_move(record):
            if "moves running calls up" in record.getMessage():
                os._exit(print(record.args[1], flush=True) or 0)

        logging.getLogger("jitactors").setLevel(logging.INFO)
        logging.getLogger("jitactors").addFilter(end_at_a_move)
        [form] = parse("(let ((i 0)) (while (< -1 i) (set! i (+ i 1))))")
        with jitactors.blocking.open_jit(compilers=1) as jit:
            Interpreter(jit).evaluate(form)
    """
    assert run_script(script) == "expression\n"


@linux_only
def test_ctrl_c_stops_a_runaway_loop():
    command = [sys.executable, "-u", ROOT / "examples" / "repl"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as repl:
        try:
            print("(define (spin) (print 7) (while 1)) (spin)", file=repl.stdin, flush=True)
            assert repl.stdout.readline() == "> 7\n"
            repl.send_signal(signal.SIGINT)
            output = repl.communicate("(+ 1 2)\n", PATIENCE)[0]
        finally:
            repl.kill()
    assert (repl.returncode, output.split()) == (0, ["interrupted", ">", "3", ">"])


def test_input_that_ends_inside_a_form_is_reported():
    assert "never closed" in answers("(+ 1")[0]
