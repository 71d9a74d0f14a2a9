"""The command line: `jitactors run` and `jitactors inspect`."""

import argparse
import ast
import contextlib
import ctypes
import logging
import math
import os
import pathlib
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import trio

from .._errors import JitError, Trap
from .._platform import processes
from .._platform.host import SYSTEM
from .._platform.systems import DEBUG, GUARD
from .._protocol.value_types import Type
from .._runtime.calls.function import Function
from .._version import VERSION
from .jit import Jit
from .opening import open_jit

_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}
_NEGATIVE_NUMBER = re.compile(r"-(\.?\d|inf|nan)", re.IGNORECASE)
_MOST_FRAMES = 12
_ENDED_BY_SIGPIPE = 141
_C_MAINS = ("i32(i32, ptr)", "i32(i32, ptr, ptr)")


def _level(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="jitactors", description="Compile and run LLVM IR.")
    parser.add_argument("--version", action="version", version=VERSION)
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser("run", help="call a function, and print its result")
    inspect = commands.add_parser("inspect", help="print the optimised IR or the assembly")
    for command in (run, inspect):
        command.add_argument("file", type=pathlib.Path, help="a .ll or .bc file")
    run.add_argument("-O", dest="opt", type=_level, choices=[*range(4), "tiered"], default=2)
    inspect.add_argument("-O", dest="opt", type=int, choices=range(4), default=2)
    run.add_argument(
        "-l", dest="libraries", action="append", metavar="LIBRARY", help="such as stdc++"
    )
    run.add_argument("function", nargs="?", default="main", help="the default is main")
    run.add_argument("arguments", nargs="*", default=[], metavar="ARG")
    instead = inspect.add_mutually_exclusive_group()
    instead.add_argument("-S", "--assembly", action="store_true", help="print assembly, not IR")
    instead.add_argument(
        "--remarks", action="store_true", help="print what was inlined and vectorised, or why not"
    )
    return parser


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    """Parse a command line. Unlike argparse, let options stand anywhere, and -1e3 be a number."""
    positional: list[str] = []
    options: list[str] = []
    words = iter(argv)
    for word in words:
        if word == "--":
            positional += words
        elif word.startswith("-") and word != "-" and not _NEGATIVE_NUMBER.match(word):
            options += [word, next(words, "")] if word in ("-O", "-l") else [word]
        else:
            positional.append(word)
    command, rest = positional[:1], positional[1:]
    parsed = _parser().parse_args([*command, *options, *(["--", *rest] if rest else [])])
    parsed.arguments = rest[2:]  # as given: argparse would drop a second "--"
    return parsed


def _float(text: str) -> float:
    if math.isinf(value := float(text)) and "inf" not in text.lower():
        raise ValueError  # float() rounds what is too large to infinity
    return value


def _convert(text: str, scalar: Type, number: int) -> Any:
    try:
        if scalar.kind == "float":
            return _float(text)
        if scalar.kind == "tuple":
            return ast.literal_eval(text)
        if scalar.kind == "bool":
            return _BOOLEANS[text.lower()]
        return int(text, 0 if re.match(r"\s*[-+]?0[xob]", text, re.IGNORECASE) else 10)
    except (ValueError, KeyError, SyntaxError):
        raise ValueError(f"argument {number} is {text!r}, which is not {scalar}") from None


def _c_strings(words: list[Any]) -> Any:
    """Make an argv. C may write to its strings, so they are not Python's own bytes."""
    strings: list[Any] = [ctypes.create_string_buffer(os.fsencode(each)) for each in words]
    return (ctypes.POINTER(ctypes.c_char) * (len(strings) + 1))(*strings)


def _arguments(function: Function, options: argparse.Namespace) -> list[Any]:
    export = function._export
    types = [each.type for each in export.signature.parameters]
    if export.name == "main" and export.signature.prototype in _C_MAINS:
        words = [options.file, *options.arguments]
        environment = processes.environment()
        return [len(words), _c_strings(words), environment][: len(types)]
    if len(types) != len(options.arguments):
        return list(options.arguments)  # the call says what is wrong
    return [
        _convert(*pair, n) for n, pair in enumerate(zip(options.arguments, types, strict=True), 1)
    ]


@contextlib.contextmanager
def _showing_progress(file: pathlib.Path) -> Iterator[Callable[[int, int], None]]:
    """Keep a line on a terminal up to date, once the block has taken a second."""
    steps, has_ended = [""], threading.Event()

    def show() -> None:
        seconds, line = 0, ""
        while not has_ended.wait(1):
            line = f"compiling {file.name}: {steps[0]}{(seconds := seconds + 1)} s"
            print(line, end="\r", file=sys.stderr, flush=True)
        print(" " * len(line), end="\r" * bool(line), file=sys.stderr, flush=True)

    def note(done: int, total: int) -> None:
        steps[0] = f"{done} of {total} steps, "

    thread = threading.Thread(target=show if sys.stderr.isatty() else None)
    thread.start()
    try:
        yield note
    finally:
        has_ended.set()
        thread.join()


async def _inspect(jit: Jit, options: argparse.Namespace) -> str:
    """List a file's code without loading it, so no constructor runs and no symbol is needed."""
    with _showing_progress(options.file) as progress:
        inspection = await jit.inspect(
            await jit.build(options.file, opt=options.opt, progress=progress)
        )
    if options.remarks:
        return "\n".join(map(str, inspection.remarks))
    return (inspection.assembly if options.assembly else inspection.ir).rstrip()


async def _run(jit: Jit, options: argparse.Namespace) -> object:
    given = {"opt": options.opt, "libraries": options.libraries, "guard": GUARD in SYSTEM.features}
    with _showing_progress(options.file) as progress:
        module = await jit.compile(options.file, **given, progress=progress)
    with module, module[options.function] as function:
        arguments = _arguments(function, options)
        if options.opt == "tiered":  # which needs the event loop, while the call runs
            return await function.in_thread(*arguments)
        return function(*arguments)


async def _main(options: argparse.Namespace) -> object:
    debug = DEBUG in SYSTEM.features and (options.command == "run" or options.remarks)
    async with open_jit(compilers=2 if options.opt == "tiered" else 1, debug=debug) as jit:
        result = await (_run if options.command == "run" else _inspect)(jit, options)
        await jit.wait_idle()  # for destructors
    processes.flush_c_streams()  # what the program printed comes before its result
    return result


def _message(error: Exception) -> object:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, Trap):
        shown = [f"  {each}" for each in error.frames[:_MOST_FRAMES]]
        if len(error.frames) > _MOST_FRAMES:
            shown.append("  ...")
        return "\n".join([str(error), *shown])
    return error.args[0] if isinstance(error, KeyError) else error


def main(argv: Sequence[str] | None = None) -> int:
    options = _parse(sys.argv[1:] if argv is None else argv)
    logging.getLogger("jitactors").setLevel(logging.ERROR)  # the error says it all
    # A guard would wait for a constructor, or for a call that blocks in libc. Workers die with us.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        if (result := trio.run(_main, options)) is not None:
            print(result, flush=True)
    except BrokenPipeError:  # as with `| head`; keep the flush at exit from complaining
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _ENDED_BY_SIGPIPE
    except (JitError, OSError, KeyError, TypeError, ValueError, OverflowError) as error:
        print(f"jitactors: {_message(error)}", file=sys.stderr)
        return 1
    return 0
