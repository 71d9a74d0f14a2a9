"""The command line: `jitactors run` and `jitactors inspect`."""

import argparse
import ctypes
import logging
import pathlib
import re
import signal
import sys
from collections.abc import Sequence
from typing import Any

import trio

from ._calls.signature import Scalar
from ._errors import JitError
from ._handles import Function
from ._jit import Jit, open_jit
from ._version import VERSION

_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}
_NEGATIVE_NUMBER = re.compile(r"-(\.?\d|inf|nan)")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="jitactors", description="Compile and run LLVM IR.")
    parser.add_argument("--version", action="version", version=VERSION)
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser("run", help="call a function, and print its result")
    inspect = commands.add_parser("inspect", help="print the optimised IR or the assembly")
    for command in (run, inspect):
        command.add_argument("file", type=pathlib.Path, help="a .ll or .bc file")
        command.add_argument("-O", dest="opt", type=int, choices=range(4), default=2, metavar="N")
        command.add_argument(
            "-l", dest="libraries", action="append", metavar="LIBRARY", help="such as stdc++"
        )
    run.add_argument("function", nargs="?", default="main", help="the default is main")
    run.add_argument("arguments", nargs="*", default=[], metavar="ARG")
    inspect.add_argument("-S", "--assembly", action="store_true", help="print assembly, not IR")
    return parser


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    """Options may stand anywhere, and -1e3 is a number. argparse allows neither, so sort first."""
    positional, options = [], []
    words = iter(argv)
    for word in words:
        if word == "--":
            positional += [" " + each if each.startswith("-") else each for each in words]
        elif _NEGATIVE_NUMBER.match(word):
            positional.append(" " + word)
        elif word.startswith("-"):
            options += [word, next(words, "")] if word in ("-O", "-l") else [word]
        else:
            positional.append(word)
    return _parser().parse_args(positional + options)


def _convert(text: str, scalar: Scalar, number: int) -> Any:
    try:
        if scalar.kind == "float":
            return float(text)
        if scalar.kind == "bool":
            return _BOOLEANS[text.lower()]
        return int(text, 0 if re.match(r"\s*[-+]?0[xob]", text, re.IGNORECASE) else 10)
    except (ValueError, KeyError):
        raise ValueError(f"argument {number} is {text.strip()!r}, which is not {scalar}") from None


def _arguments(function: Function, options: argparse.Namespace) -> list[Any]:
    export = function._export
    if (export.name, export.signature.prototype) == ("main", "i32(i32, ptr)"):
        words = [bytes(options.file), *(each.strip().encode() for each in options.arguments)]
        return [len(words), (ctypes.c_char_p * (len(words) + 1))(*words)]
    types = [each.type for each in export.signature.parameters]
    if len(types) != len(options.arguments):
        return list(options.arguments)  # the call says what is wrong
    return [
        _convert(*pair, n) for n, pair in enumerate(zip(options.arguments, types, strict=True), 1)
    ]


async def _carry_out(jit: Jit, options: argparse.Namespace) -> object:
    with await jit.compile(options.file, opt=options.opt, libraries=options.libraries) as module:
        if options.command == "inspect":
            inspection = await jit.inspect(module)
            return (inspection.assembly if options.assembly else inspection.ir).rstrip()
        with module[options.function] as function:
            # Python's handler cannot interrupt native code, and workers die with us.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            return function(*_arguments(function, options))


async def _main(options: argparse.Namespace) -> object:
    async with open_jit(compilers=1) as jit:
        result = await _carry_out(jit, options)
        await jit.wait_idle()  # for destructors
    ctypes.CDLL(None).fflush(None)  # what the program printed comes before its result
    return result


def main(argv: Sequence[str] | None = None) -> int:
    options = _parse(sys.argv[1:] if argv is None else argv)
    logging.getLogger("jitactors").setLevel(logging.ERROR)  # the error says it all
    try:
        if (result := trio.run(_main, options)) is not None:
            print(result, flush=True)
    except (JitError, OSError, KeyError, TypeError, ValueError, OverflowError) as error:
        message = error.args[0] if isinstance(error, KeyError) else error
        print(f"jitactors: {message}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
