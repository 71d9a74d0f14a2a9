"""The functions of one kernel. Each is written once for each set of argument types."""

import ast
import inspect
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import attrs

from .._protocol import kernels
from . import arrays, definitions, scalars, variables
from .definitions import Definition, Scopes
from .emitter import Emitter, Unit, Unreachable, quoted
from .expressions import Expressions
from .statements import Statements
from .types import (
    INT,
    IR_TYPES,
    ArrayType,
    Refused,
    Scalar,
    ScalarType,
    Type,
    Value,
    type_of,
)
from .variables import Variables

_MOST_DEPTH = 40  # of calls, as they are translated
_MOST_CONSTANT_BYTES = 16 << 20


@attrs.frozen(eq=False)
class Global:
    """A NumPy array or scalar that a name outside the function is bound to."""

    obj: Any


@attrs.define
class _Version:
    """A function for one set of types. Its result is None while no path is known to return."""

    name: str
    result: Type | None = None
    is_open: bool = True  # whether it is being written
    is_recursive: bool = False
    may_fail: bool = True
    text: str = ""


class PassedArray(NamedTuple):
    """A global array that is passed as a further argument, and kept in the call's record."""

    obj: Any
    kind: ArrayType
    offset: int


class Functions:
    """With `first_global`, global arrays are passed as arguments from that number on."""

    def __init__(self, is_kernel: bool, first_global: int = 0, **options: Any) -> None:
        self.unit = Unit(self._call_prelude, is_kernel, **options)
        self.scopes = Scopes(Global)
        self.passed: dict[int, PassedArray] = {}
        self.record_size = kernels.CALL_FIELDS["globals"]
        self.has_recursion = False
        self._first_global = first_global
        self._versions: dict[tuple[Definition, tuple[Type, ...]], _Version] = {}
        self._loaded: dict[tuple[Emitter, int], Value] = {}
        self._depth = 0

    def texts(self) -> list[str]:
        return [each.text for each in self._versions.values()]

    def body(self, out: Emitter, definition: Definition, arguments: Variables) -> Value:
        """Write a function's statements, and return its result."""
        with definition.text.blamed(definition.node):
            return Statements(out, self, definition, arguments).write()

    # Values from outside

    def adopt(self, out: Emitter, value: Value) -> Value:
        """Turn a constant or a global into a value of this function."""
        if isinstance(value, tuple):
            return tuple([self.adopt(out, each) for each in value])
        if isinstance(value, bytes):
            return attrs.evolve(arrays.constant(out, "u8", (len(value),), value), is_bytes=True)
        if not isinstance(value, Global):
            return value
        if (key := (out, id(value.obj))) not in self._loaded:
            with out.at(out.entry):
                self._loaded[key] = self._global(out, value.obj)
        return self._loaded[key]

    def _global(self, out: Emitter, obj: Any) -> Value:
        kind = numpy_type(obj, self._first_global + len(self.passed))
        if not isinstance(kind, ArrayType):
            return obj.item() if kind.is_weak else scalars.cast(out, obj.item(), kind.kind)
        if not self._first_global:
            if obj.nbytes > _MOST_CONSTANT_BYTES:
                raise Refused(
                    f"a global array of over {_MOST_CONSTANT_BYTES} bytes must be an argument"
                )
            return arrays.constant(out, kind.kind, obj.shape, obj.tobytes())
        if id(obj) not in self.passed:
            self.passed[id(obj)] = PassedArray(obj, kind, self.record_size)
            self.record_size += 8 * len(variables.leaf_types(kind))
            self.unit.read_only |= kind.origins if not obj.flags.writeable else set()
        _, kind, offset = self.passed[id(obj)]
        return variables.rebuilt(
            kind, (out.let(f"load {ir}, ptr {at}") for ir, at in places(out, kind, offset))
        )

    # Calls

    def _call_prelude(self, out: Emitter, name: str, *arguments: Value) -> Value:
        return self.call(out, definitions.prelude()[name], list(arguments), {})

    def bind(
        self, out: Emitter, callee: Definition, arguments: list[Value], keywords: Variables
    ) -> Variables:
        signature = callee.signature()
        try:
            given = signature.bind(*arguments, **keywords).arguments
        except TypeError as error:
            raise Refused(f"{callee.name}(): {error}") from None
        return {
            name: given[name] if name in given else self.default(out, callee, each)
            for name, each in signature.parameters.items()
        }

    def default(self, out: Emitter, callee: Definition, parameter: inspect.Parameter) -> Value:
        if callee.function:
            return self.adopt(out, self.scopes.value_of(parameter.default, parameter.name))
        if any(isinstance(each, ast.Call | ast.NamedExpr) for each in ast.walk(parameter.default)):
            raise callee.text.error_at(parameter.default, "a default in text must be a constant")
        return Expressions(out, self, callee).stored(parameter.default)

    def call(
        self, out: Emitter, callee: Definition, arguments: list[Value], keywords: Variables
    ) -> Value:
        given = self.bind(out, callee, arguments, keywords)
        kinds = tuple(map(type_of, given.values()))
        version = self._version(callee, list(given), kinds)
        listed = ["ptr %.call", *map(" ".join, variables.leaves(out, tuple(given.values()), kinds))]
        returned = _returned(version)
        result = out.let(
            f"{'notail ' * version.is_open}call {returned} {version.name}({', '.join(listed)})"
        )
        if version.may_fail:
            has_returned = Scalar("bool", out.let(f"extractvalue {returned} {result}, 0"))
            out.pass_on_failure(has_returned)
        if version.result is None:
            out.do("unreachable")
            raise Unreachable
        count = len(variables.leaf_types(version.result))
        names = [out.let(f"extractvalue {returned} {result}, {n + 1}") for n in range(count)]
        out.temporaries.append(value := variables.rebuilt(version.result, iter(names)))
        return value

    def _version(self, callee: Definition, names: list[str], kinds: tuple[Type, ...]) -> _Version:
        if version := self._versions.get((callee, kinds)):
            version.is_recursive |= version.is_open
            return version
        if self._depth >= _MOST_DEPTH:
            raise Refused(f"calls are over {_MOST_DEPTH} deep, or each has new types")
        name = "@" + quoted(f"{callee.name}.{self.unit.steps}")
        version = self._versions[callee, kinds] = _Version(name)
        self._depth += 1
        earlier = dict(self._versions)
        # A recursive call takes the result's type so far. So write it again until that is right.
        while not self._write(version, callee, names, kinds):
            self._versions = dict(earlier)
        self._depth -= 1
        version.is_open = False
        return version

    def _write(
        self, version: _Version, callee: Definition, names: list[str], kinds: tuple[Type, ...]
    ) -> bool:
        out, guessed = Emitter(self.unit), version.result
        parameters = [(each, out.name()) for each in variables.leaf_types(kinds)]
        values = variables.rebuilt(kinds, (name for _, name in parameters))
        checks = out.new_block()
        out.block = start = out.new_block()
        try:
            result = self.body(out, callee, dict(zip(names, values, strict=True)))
            version.result = variables.join(
                type_of(result) if guessed is None else guessed, type_of(result)
            )
            variables.check_no_conflict(
                getattr(version.result, "value", None), f"the result of {callee.name}"
            )
            pack(
                out,
                _returned(version),
                [("i1", "true"), *variables.leaves(out, result, version.result)],
            )
        except Unreachable:
            pass
        if version.is_recursive and version.result != guessed:
            return False
        with out.at(out.first):
            out.jump(checks)
        with out.at(checks):
            if version.is_recursive:
                self._check_depth(out)
            out.jump(start)
        version.may_fail = bool(out.failures)
        listed = ", ".join(["ptr %.call", *map(" ".join, parameters)])
        text = out.body([f"ret {_returned(version)} zeroinitializer"])
        version.text = f"define internal {_returned(version)} {version.name}({listed}) {{\n{text}}}"
        return True

    def _check_depth(self, out: Emitter) -> None:
        self.has_recursion = True
        here = out.let(f"ptrtoint ptr {out.variable('i8')} to i64")
        floor = out.let(f"load i64, ptr {out.field('floor')}")
        has_room = Scalar("bool", out.let(f"icmp ugt i64 {here}, {floor}"))
        out.require(has_room, "RecursionError", "maximum recursion depth exceeded")


def _returned(version: _Version) -> str:
    """Whether it has returned, and has not failed; and then its result's leaves."""
    leaves = [] if version.result is None else variables.leaf_types(version.result)
    return f"{{ {', '.join(['i1', *leaves])} }}"


def pack(out: Emitter, ir_type: str, fields: list[tuple[str, str]]) -> None:
    """Return an aggregate of these fields."""
    whole = "poison"
    for number, (kind, name) in enumerate(fields):
        whole = out.let(f"insertvalue {ir_type} {whole}, {kind} {name}, {number}")
    out.do(f"ret {ir_type} {whole}")


def places(out: Emitter, kind: Type, offset: int) -> Iterator[tuple[str, str]]:
    """The type and the address of each leaf of a value in the call's record."""
    for number, ir in enumerate(variables.leaf_types(kind)):
        yield ir, out.let(f"getelementptr i8, ptr %.call, i64 {offset + 8 * number}")


def numpy_type(obj: Any, owner: int) -> ArrayType | ScalarType:
    """That of a NumPy array or scalar. An array has this owner."""
    numpy, dtype = sys.modules["numpy"], obj.dtype
    kind = "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"
    if kind not in IR_TYPES:
        raise Refused(f"a kernel has no dtype {dtype}; convert it with astype")
    if isinstance(obj, numpy.generic):
        return INT if kind[0] in "iu" and kind != "u64" else ScalarType(kind)
    if type(obj) not in (numpy.ndarray, numpy.memmap):
        advice = (
            "pass its .filled(...), or its data and its mask"
            if hasattr(obj, "mask")
            else "pass np.asarray(...) of it"
        )
        raise Refused(f"a {type(obj).__name__} has arithmetic of its own; {advice}")
    if not 0 < obj.ndim <= arrays.MOST_AXES:
        raise Refused(
            f"an array has 1 to {arrays.MOST_AXES} dimensions, not {obj.ndim}; "
            "pass a number as .item()"
        )
    return ArrayType(kind, obj.ndim, obj.flags.c_contiguous, frozenset([owner]))
