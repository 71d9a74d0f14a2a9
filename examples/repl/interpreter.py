"""Evaluate top-level forms in one namespace."""

import ctypes
import sys

import runtime
from codegen import Unit, check_names
from runtime import FUNCTION, VARIABLE
from syntax import BadProgram, Form

import jitactors

_EXPRESSION = "expression"
_HAS_GUARDS = sys.platform == "linux"


class Interpreter:
    def __init__(self, jit: jitactors.blocking.Jit) -> None:
        self._jit = jit
        self._space = jit.namespace()
        self._arities: dict[str, int] = {}
        self._variables: set[str] = set()
        self._modules: dict[str, jitactors.Module] = {}  # only to show their levels
        jit.compile(runtime.SOURCE, imports=runtime.IMPORTS, namespace=self._space, name="runtime")

    def evaluate(self, form: Form) -> str | None:
        """Return an expression's value. A form that fails defines nothing."""
        match form:
            case ["define", [name, *parameters], *body]:
                self._define_function(*check_names([name]), check_names(parameters), body)
            case ["define", name, value]:
                self._define_variable(*check_names([name]), value)
            case _:
                return runtime.shown(self._run(form))
        return None

    def _define_function(self, name: str, parameters: list[str], body: list[Form]) -> None:
        if name in self._variables:
            raise BadProgram(f"{name} is a variable")
        arities = self._arities | {name: len(parameters)}
        unit = Unit(arities, self._variables)
        unit.define(FUNCTION + name, parameters, body)
        self._modules[name] = self._jit.compile(
            unit.module, namespace=self._space, opt="tiered", name=name
        )
        self._arities = arities

    def _define_variable(self, name: str, value: Form) -> None:
        if name in self._arities:
            raise BadProgram(f"{name} is a function")
        word = self._run(value)
        if name not in self._variables:
            self._jit.compile(f'@"{VARIABLE}{name}" = global i64 1', namespace=self._space, opt=0)
            self._variables.add(name)
        self._space.variable(VARIABLE + name, ctypes.c_int64).value = word

    def _run(self, form: Form) -> int:
        """The guard lets Ctrl-C stop a loop, and makes a stack overflow an exception."""
        unit = Unit(self._arities, self._variables)
        unit.define(_EXPRESSION, [], [form])
        # A closure may be stored, so its code must join the namespace. Other code goes at once.
        place = {"namespace" if unit.has_closures else "imports": self._space}
        opt = "tiered" if unit.has_loops else 0
        with self._jit.compile(unit.module, opt=opt, guard=_HAS_GUARDS, **place) as module:
            # Without the GIL, the Jit's thread can move a long loop up to O3 while it runs.
            return int(module[_EXPRESSION].nogil())

    def status(self) -> list[str]:
        self._jit.wait_idle()
        lines = [f"{name}: O{module.opt}" for name, module in self._modules.items()]
        return lines + [f"{e.removeprefix(FUNCTION)}: undefined" for e in self._space.undefined]
