"""A `def` with what its names mean: one from a user's text, or that of a live Python function."""

import ast
import builtins
import functools
import inspect
import math
import os
import re
import sys
import types
from collections.abc import Mapping
from typing import Any, NamedTuple

import attrs

from .._errors import CompileError
from . import calls, reading, sources
from .types import Builtin, Refused, Value

ABSENT = object()
_MODULES = {"numpy": "np", "math": "math", "cmath": "cmath", "numba": "numba"}
_DECORATORS = "native", "njit", "jit"  # text may have these, and they change nothing


class NameBinding(NamedTuple):
    """What a translation has assumed: a dict's key, or an object's attribute, has this value."""

    holder: Any
    name: str
    value: object

    def holds(self) -> bool:
        if isinstance(self.holder, dict):
            return self.holder.get(self.name, ABSENT) is self.value
        try:
            return getattr(self.holder, self.name) is self.value
        except ValueError:  # a cell has been emptied
            return False


@attrs.frozen(eq=False)
class NumpyGlobal:
    """A NumPy array or scalar that a name outside the function is bound to."""

    obj: Any


@attrs.frozen(eq=False)
class KernelDef:
    """A function to translate. `function` is None if it came as text, and then has `names`."""

    node: ast.FunctionDef
    text: reading.Text
    function: Any = None
    names: Mapping[str, Value] = attrs.Factory(dict)

    @property
    def name(self) -> str:
        return self.node.name

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        """The function's parameters. In text, their defaults are syntax trees."""
        given = self.node.args
        if star := given.vararg or given.kwarg:
            raise self.text.error_at(star, "*args and **kwargs are numba's job; name each one")
        if self.function:
            return inspect.signature(self.function, follow_wrapped=False)
        kind, positional = inspect.Parameter, [*given.posonlyargs, *given.args]
        kinds: list[Any] = [kind.POSITIONAL_ONLY] * len(given.posonlyargs)
        kinds += [kind.POSITIONAL_OR_KEYWORD] * len(given.args)
        kinds += [kind.KEYWORD_ONLY] * len(given.kwonlyargs)
        defaults = [*[None] * (len(positional) - len(given.defaults)), *given.defaults]
        listed = zip(parameters(self.node), kinds, [*defaults, *given.kw_defaults], strict=True)
        found = [kind(each.arg, how, default=value or kind.empty) for each, how, value in listed]
        try:
            return inspect.Signature(found)
        except ValueError as error:
            raise self.text.error_at(self.node, str(error)) from None


def parameters(node: ast.FunctionDef) -> list[ast.arg]:
    return [*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs]


def of_text(source: str, label: str = "kernel") -> dict[str, KernelDef]:
    """The functions of a text, in order. They see only each other and the built-ins."""
    text = reading.Text(source, label)
    names: dict[str, Value] = {"np": Builtin("np"), "math": Builtin("math")}
    found: dict[str, KernelDef] = {}
    for node in text.statements():
        if isinstance(node, ast.FunctionDef):
            for each in node.decorator_list:
                if ast.unparse(getattr(each, "func", each)).rpartition(".")[2] not in _DECORATORS:
                    raise text.error_at(each, "text is never evaluated, so it has no decorators")
            found.pop(node.name, None)
            found[node.name] = names[node.name] = KernelDef(node, text, None, names)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            names |= _imported(text, node)
        elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
            raise text.error_at(node, "a kernel's text has only defs; move this into one of them")
    if not found:
        message = "a kernel's text must have a def; for an expression, use formula()"
        raise CompileError(message, 1, 1)
    return found


def _imported(text: reading.Text, node: ast.Import | ast.ImportFrom) -> dict[str, Value]:
    """The names that an import gives to what the language has. Nothing is imported."""
    found = {}
    for each in node.names:
        whole = [node.module or "", each.name] if isinstance(node, ast.ImportFrom) else [each.name]
        if whole[0] not in (*_MODULES, "jitactors") or each.name == "*":
            raise text.error_at(node, "a kernel's text can import only numpy and math, by name")
        name = ".".join([_MODULES.get(whole[0], whole[0]), *whole[1:]])
        found[each.asname or each.name] = calls.named(name)
    return found


@functools.cache
def prelude() -> dict[str, KernelDef]:
    path = os.path.join(os.path.dirname(__file__), "prelude.py")
    source = str(__loader__.get_data(path), "utf-8")  # type: ignore[name-defined]  # it may be zipped
    return of_text(re.sub("from typing .*", "", source), reading.PRELUDE)


class Scopes:
    """Looks up the names that are not local, and notes each binding that it relies on."""

    def __init__(self) -> None:
        self.bindings: dict[tuple[int, str], NameBinding] = {}
        self._definitions: dict[types.FunctionType, KernelDef] = {}

    def _read(self, holder: Any, name: str) -> Any:
        value = holder.get(name, ABSENT) if isinstance(holder, dict) else getattr(holder, name)
        self.bindings[id(holder), name] = NameBinding(holder, name, value)
        return value

    def exported(self, function: Any) -> KernelDef:
        """The definition of a function, or the last one of a text."""
        if isinstance(function, str):
            return [*of_text(function).values()][-1]
        try:
            return self.definition(function)
        except Refused as error:
            raise CompileError(f"{error}; pass a def, or its text") from None

    def definition(self, function: Any) -> KernelDef:
        """Read the source of a function, or of the one that it has as `__wrapped__`."""
        inner = inspect.unwrap(function)
        if not isinstance(inner, types.FunctionType):
            name = getattr(inner, "__name__", inner)
            raise Refused(f"{name} is not a function written in Python")
        if inner not in self._definitions:
            self._read(inner, "__code__")
            self._read(inner, "__defaults__")
            for name in (defaults := self._read(inner, "__kwdefaults__")) or ():
                self._read(defaults, name)
            self._definitions[inner] = KernelDef(*sources.read(inner), inner)
        return self._definitions[inner]

    def look_up(self, definition: KernelDef, name: str) -> Value:
        if function := definition.function:
            found = self._in_python(function, name)
            if found is not ABSENT:
                return self.value_of(found, name)
        elif name in definition.names:
            return definition.names[name]
        elif name in vars(builtins):
            return Builtin(name)
        known = [*(function.__globals__ if function else definition.names), *calls.NAMES]
        raise Refused(f"name {name} is not defined{reading.suggestion(name, known)}")

    def _in_python(self, function: types.FunctionType, name: str) -> Any:
        if name in (free := function.__code__.co_freevars):
            try:
                return self._read((function.__closure__ or ())[free.index(name)], "cell_contents")
            except ValueError:
                return ABSENT
        found = self._read(function.__globals__, name)
        return vars(builtins).get(name, ABSENT) if found is ABSENT else found

    def attribute(self, module: types.ModuleType, name: str) -> Value:
        if (found := self._read(vars(module), name)) is ABSENT:
            raise Refused(f"module {module.__name__} has no attribute {name}")
        return self.value_of(found, name)

    def value_of(self, obj: Any, name: str) -> Value:
        """What the language makes of a Python object, which has this name."""
        numpy = sys.modules.get("numpy")
        if obj is None or type(obj) in (bool, str, bytes):
            return obj
        if numpy and isinstance(obj, numpy.generic | numpy.ndarray):
            return NumpyGlobal(obj)
        if kinds := [each for each in (int, float, complex) if isinstance(obj, each)]:
            return kinds[0](obj)
        if isinstance(obj, tuple):
            return tuple([self.value_of(each, name) for each in obj])
        if isinstance(obj, types.ModuleType):
            return Builtin(_MODULES[obj.__name__]) if obj.__name__ in _MODULES else obj
        if known := _library_name(obj.type if numpy and isinstance(obj, numpy.dtype) else obj):
            return calls.named(known)
        if isinstance(obj, types.FunctionType) or hasattr(obj, "__wrapped__"):
            return self.definition(obj)
        problem = f"{name} is of type {type(obj).__name__}"
        if isinstance(obj, list):
            raise Refused(f"{problem}; make it a tuple or an array")
        raise Refused(f"{problem}, which is numba's job")


def _library_name(obj: Any) -> str | None:
    """The name of a built-in or of a known library's object, such as "np.exp"."""
    name = getattr(obj, "__name__", None)
    for module, prefix in (("builtins", ""), *[(e, f"{e2}.") for e, e2 in _MODULES.items()]):
        if isinstance(name, str) and vars(sys.modules.get(module, math)).get(name) is obj:
            return prefix + name if module in sys.modules else None
    return None
