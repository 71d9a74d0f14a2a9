"""The functions of one kernel. Each is written once for each set of argument types."""

import ast
import contextlib
import itertools
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import attrs

from .._platform import layouts, records
from . import arrays, definitions, scalars, variables
from .definitions import KernelDef, NumpyGlobal, Scopes
from .emitter import CALL, Emitter, Unit, Unreachable, quoted, typed
from .expressions import Expressions
from .statements import Statements
from .types import (
    INT,
    IR_TYPES,
    READ_AS_INT,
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
_MOST_BYTES = 16 << 20  # of a global array that becomes a constant


@attrs.define
class _Instance:
    """A function for one set of types. Its result is None while no path is known to return."""

    name: str
    result: Type | None = None
    is_open: bool = True  # whether it is being written
    is_recursive: bool = False
    may_fail: bool = True
    text: str = ""

    @property
    def returned(self) -> str:
        """The IR type of its result: whether it has not failed, and then the leaves."""
        leaves = [] if self.result is None else variables.leaf_types(self.result)
        return f"{{ {', '.join(['i1', *leaves])} }}"


class PassedArray(NamedTuple):
    """A global array that is passed as a further argument, and kept in the call's record."""

    obj: Any
    kind: ArrayType
    offset: int

    def places(self, out: Emitter) -> Iterator[tuple[str, str]]:
        """The type and the address of each of its leaves."""
        for number, ir in enumerate(variables.leaf_types(self.kind)):
            yield ir, out.offset(CALL.ir, self.offset + 8 * number)


class Functions:
    """Writes functions. With `first_global`, global arrays are arguments from that number on."""

    def __init__(self, is_kernel: bool, first_global: int = 0, **options: Any) -> None:
        self.unit = Unit(self._call_prelude, is_kernel, **options)
        self.scopes = Scopes()
        self.passed: dict[int, PassedArray] = {}
        self.record_size = records.offset_of(layouts.KernelCall, "globals")
        self.has_recursion = False
        self._first_global = first_global
        self._versions: dict[tuple[KernelDef, tuple[Type, ...]], _Instance] = {}
        self._loaded: dict[tuple[Emitter, int], Value] = {}
        self._depth = 0

    def texts(self) -> list[str]:
        return [each.text for each in self._versions.values()]

    def body(self, out: Emitter, definition: KernelDef, arguments: Variables) -> Value:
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
        if not isinstance(value, NumpyGlobal):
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
            if obj.nbytes > _MOST_BYTES:
                raise Refused(f"a global array of over {_MOST_BYTES} bytes must be an argument")
            return arrays.constant(out, kind.kind, obj.shape, obj.tobytes())
        if id(obj) not in self.passed:
            self.passed[id(obj)] = PassedArray(obj, kind, self.record_size)
            self.record_size += 8 * len(variables.leaf_types(kind))
            self.unit.read_only |= kind.origins if not obj.flags.writeable else set()
        passed = self.passed[id(obj)]
        return variables.rebuilt(passed.kind, (out.load(*each).ir for each in passed.places(out)))

    # Calls

    def _call_prelude(self, out: Emitter, name: str, *arguments: Value) -> Value:
        return self.call(out, definitions.prelude()[name], list(arguments), {})

    def with_defaults(self, out: Emitter, callee: KernelDef, given: Variables) -> Variables:
        """The value of every parameter, in order."""
        return {
            name: given[name] if name in given else self._default(out, callee, name, each.default)
            for name, each in callee.signature.parameters.items()
        }

    def _default(self, out: Emitter, callee: KernelDef, name: str, default: Any) -> Value:
        if callee.function:
            return self.adopt(out, self.scopes.value_of(default, name))
        if any(isinstance(each, ast.Call | ast.NamedExpr) for each in ast.walk(default)):
            raise callee.text.error_at(default, "a default in text must be a constant")
        return Expressions(out, self, callee).stored(default)

    def call(
        self, out: Emitter, callee: KernelDef, arguments: list[Value], keywords: Variables
    ) -> Value:
        try:
            given = callee.signature.bind(*arguments, **keywords).arguments
        except TypeError as error:
            raise Refused(f"{callee.name}(): {error}") from None
        values = tuple(self.with_defaults(out, callee, given).values())
        version = self._version(callee, kinds := tuple(map(type_of, values)))
        listed, returned = typed(CALL, *variables.leaves(out, values, kinds)), version.returned
        call = f"{'notail ' * version.is_open}call {returned} {version.name}({listed})"
        result = Scalar(returned, out.let(call))
        fields = (out.member(result, number).ir for number in itertools.count(1))
        if version.may_fail:
            out.pass_on_failure(out.member(result, 0, "bool"))
        if version.result is None:
            out.end()
        out.temporaries.append(value := variables.rebuilt(version.result, fields))
        return value

    def _version(self, callee: KernelDef, kinds: tuple[Type, ...]) -> _Instance:
        if version := self._versions.get((callee, kinds)):
            version.is_recursive |= version.is_open
            return version
        if self._depth >= _MOST_DEPTH:
            raise Refused(f"calls are over {_MOST_DEPTH} deep, or each has new types")
        name = "@" + quoted(f"{callee.name}.{self.unit.steps}")
        version = self._versions[callee, kinds] = _Instance(name)
        self._depth += 1
        earlier = dict(self._versions)
        # A recursive call takes the result's type so far. So write it again until that is right.
        while not self._write(version, callee, kinds):
            self._versions = dict(earlier)
        self._depth -= 1
        version.is_open = False
        return version

    def _write(self, version: _Instance, callee: KernelDef, kinds: tuple[Type, ...]) -> bool:
        """Write a function's text, unless its result turns out not to have the type so far."""
        out, guessed = Emitter(self.unit), version.result
        parameters = [Scalar(each, out.name()) for each in variables.leaf_types(kinds)]
        values = variables.rebuilt(kinds, (each.ir for each in parameters))
        given = dict(zip(callee.signature.parameters, values, strict=True))
        out.block = start = out.new_block()
        with contextlib.suppress(Unreachable):
            result = self.body(out, callee, given)
            found = [type_of(result)] if guessed is None else [guessed, type_of(result)]
            version.result = variables.one_type(found, f"the result of {callee.name}")
            fields = True, *variables.leaves(out, result, version.result)
            out.do(f"ret {typed(out.aggregate(version.returned, *fields))}")
        if version.is_recursive and version.result != guessed:
            return False
        out.block = out.first
        if version.is_recursive:
            self._check_depth(out)
        out.jump(start)
        version.may_fail = bool(out.failures)
        head = f"internal {version.returned} {version.name}({typed(CALL, *parameters)})"
        version.text = out.define(head, f"ret {version.returned} zeroinitializer")
        return True

    def _check_depth(self, out: Emitter) -> None:
        self.has_recursion = True
        here = out.convert("ptrtoint", Scalar("ptr", out.variable("i8")), "i64")
        has_room = out.test("ugt", here, out.load("i64", out.field("floor")))
        out.require(has_room, "RecursionError", "maximum recursion depth exceeded")


def numpy_type(obj: Any, owner: int) -> ArrayType | ScalarType:
    """The type of a NumPy array or scalar. An array has this owner."""
    numpy, dtype = sys.modules["numpy"], obj.dtype
    kind = "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"
    if kind not in IR_TYPES:
        raise Refused(f"a kernel has no dtype {dtype}; convert it with astype")
    if isinstance(obj, numpy.generic):
        return INT if kind in READ_AS_INT else ScalarType(kind)
    if type(obj) not in (numpy.ndarray, numpy.memmap):
        unmasked = "its .filled(...), or its data and its mask"
        advice = unmasked if hasattr(obj, "mask") else "np.asarray(...) of it"
        raise Refused(f"a {type(obj).__name__} has arithmetic of its own; pass {advice}")
    if not 0 < obj.ndim <= arrays.MOST_AXES:
        problem = f"an array has 1 to {arrays.MOST_AXES} dimensions, not {obj.ndim}"
        raise Refused(f"{problem}; pass a number as .item()")
    return ArrayType(kind, obj.ndim, obj.flags.c_contiguous, frozenset([owner]))
