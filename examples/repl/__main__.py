"""A small Lisp that compiles every form to machine code.

    python examples/repl
    python examples/repl examples/repl/tour.lisp

tour.lisp shows the language. At the prompt, :status lists the functions and their levels, Ctrl-C
stops whatever is running, and Ctrl-D leaves.
"""

import argparse
import pathlib
import sys

from interpreter import Interpreter
from runtime import FUNCTION
from syntax import BadProgram, Form, Unfinished, parse

import jitactors

ERRORS = BadProgram, jitactors.JitError, TypeError, ArithmeticError, RecursionError


def complaint(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).replace(FUNCTION, '')}"


def read() -> list[Form]:
    text = input("> ")
    while True:
        try:
            return [":status"] if text.strip() == ":status" else parse(text)
        except Unfinished as unfinished:
            try:
                text += "\n" + input("  ")
            except EOFError:
                raise unfinished from None


def interact(interpreter: Interpreter) -> None:
    while True:
        try:
            for form in read():
                if form == ":status":
                    print(*interpreter.status(), sep="\n")
                elif value := interpreter.evaluate(form):
                    print(value)
        except EOFError:
            return
        except KeyboardInterrupt:
            print("\ninterrupted")
        except ERRORS as error:
            print(complaint(error))


def run_file(interpreter: Interpreter, path: pathlib.Path) -> None:
    try:
        for form in parse(path.read_text("utf-8-sig")):
            interpreter.evaluate(form)
    except KeyboardInterrupt:
        sys.exit(f"{path}: interrupted")
    except (*ERRORS, OSError, UnicodeError) as error:
        sys.exit(f"{path}: {complaint(error)}")


def main() -> None:
    parser = argparse.ArgumentParser(description="A small Lisp, on jitactors.")
    parser.add_argument("file", nargs="?", type=pathlib.Path, help="run it, with no prompt")
    file = parser.parse_args().file
    with jitactors.blocking.open_jit(compilers=1) as jit:
        interpreter = Interpreter(jit)
        run_file(interpreter, file) if file else interact(interpreter)


if __name__ == "__main__":
    main()
