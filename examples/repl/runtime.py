"""How values are stored, and the Python that generated code calls.

A value is one word. An integer n is 2n + 1. Anything even points to a closure: its code, its
number of parameters, and then its captured variables. Closures are never freed.
"""

import enum
from typing import NoReturn

import jitactors

FUNCTION, VARIABLE = "function.", "variable."  # before names, which then cannot meet libc's


class Fault(enum.Enum):
    NOT_A_NUMBER = TypeError, "a function is used as a number"
    NOT_A_FUNCTION = TypeError, "a number is called"
    ARGUMENT_COUNT = TypeError, "a function gets the wrong number of arguments"
    DIVISION = ZeroDivisionError, "division by zero"
    OVERFLOW = OverflowError, "the result does not fit in 63 bits"


FAULTS = list(Fault)


def shown(word: int) -> str:
    return str(word >> 1) if word & 1 else "<function>"


def _fail(number: int) -> NoReturn:
    """The IR declares it noreturn, so its exception leaves the generated code at once."""
    kind, message = FAULTS[number].value
    raise kind(message)


IMPORTS = {
    "fail": jitactors.callback("void(i64)", _fail),
    "print": jitactors.callback("void(i64)", lambda word: print(shown(word))),
}

# Imports are private to a module. This member offers them to the whole namespace.
SOURCE = """
declare void @fail(i64) noreturn
declare void @print(i64)

define void @runtime.fail(i64 %fault) noreturn {
  call void @fail(i64 %fault)
  unreachable
}

define void @runtime.print(i64 %value) {
  call void @print(i64 %value)
  ret void
}
"""
