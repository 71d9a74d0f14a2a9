"""A kernel's one export: its parameters and result as a signature has them, and its failures."""

import ast
import contextlib
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .._errors import CompileError, SignatureError
from .._protocol import kernels, signature, value_types
from .._protocol.signature import Parameter
from . import arrays, calls, definitions, functions, integers, scalars, variables
from .definitions import Binding, Definition
from .emitter import Emitter, Unreachable, operand, quoted
from .functions import Functions
from .types import (
    INT,
    IR_TYPES,
    MOST,
    Array,
    ArrayType,
    Builtin,
    Refused,
    Scalar,
    ScalarType,
    Static,
    Type,
    Value,
    describe,
    type_of,
)
from .variables import Variables

# Code generation calls these unasked, and would reach a kernel that had the name.
TAKEN = re.compile(r"__\w+|_ZGV\w+|mem(cpy|move|set|cmp)|bcmp|bzero|sincosf?")
_ANNOTATIONS = {"bool": "bool", "int": "i64", "float": "f64", "complex": "c128", "bytes": "bytes"}
_EXAMPLE = 'such as "i64", "f64", "f64[n]" or "strided f32[m, n]"'


class Argument(NamedTuple):
    """One that the caller passes: as the signature has it, and as the code sees it."""

    name: str
    parameter: Parameter
    kind: Type


class Translation(NamedTuple):
    """All that is known of a kernel once it is written."""

    name: str
    parameters: tuple[tuple[str, str], ...]
    result: str
    ir: str
    signature: tuple[str | None, str]
    bindings: tuple[Binding, ...]
    passed: tuple[Any, ...]  # the global arrays that follow its arguments


def declared(definition: Definition, types: Mapping[str, str] | None) -> list[Argument]:
    """The arguments that `types`, or else the annotations, give. Defaults serve for the rest."""
    found, given = list[Argument](), definition.signature().parameters
    if unknown := [name for name in types or () if name not in given]:
        raise CompileError(
            f"types has {unknown[0]}, but {definition.name} takes ({', '.join(given)})",
            definition.node.lineno,
            1,
        )
    for node in definitions.parameters(definition.node):
        entry = (types or {}).get(node.arg) or (node.annotation and _entry_of(node.annotation))
        try:
            if entry:
                found.append(parsed_argument(node.arg, entry, len(found) + 1))
            elif given[node.arg].default is given[node.arg].empty:
                raise Refused(f"give it in `types` or as an annotation, {_EXAMPLE}")
        except (Refused, SignatureError) as error:
            raise definition.text.error_at(node, f"the type of {node.arg}: {error}") from None
    return found


def _entry_of(annotation: ast.expr) -> str:
    """Annotations are read, and never evaluated."""
    match annotation:
        case ast.Constant(str() as text):
            return _ANNOTATIONS.get(text, text)
        case ast.Subscript(ast.Name("tuple" | "Tuple"), ast.Tuple(fields)):
            return f"({', '.join(map(_entry_of, fields))},)"
    text = ast.unparse(annotation)
    return (
        _ANNOTATIONS.get(text) or calls.kind_named(Builtin(text.replace("numpy.", "np."))) or text
    )


def parsed_argument(name: str, entry: str, number: int) -> Argument:
    is_bytes = entry.strip() == "bytes"
    parameters = signature.parse(f"void({f'u8[bytes{number}]' if is_bytes else entry})").parameters
    if (
        len(parameters) != 1
        or parameters[0].optional
        or parameters[0].role not in ("value", "array", "strided")
    ):
        raise Refused(f"a kernel takes no {entry}; use a number, a tuple or an array, {_EXAMPLE}")
    [parameter] = parameters
    if not parameter.shape:
        return Argument(name, parameter, _type_of(parameter.type))
    if str(parameter.type) not in IR_TYPES or len(parameter.shape) > arrays.MOST_AXES:
        raise Refused(
            f"a kernel's arrays have {', '.join(IR_TYPES)}, and up to {arrays.MOST_AXES} dimensions"
        )
    kind = ArrayType(
        str(parameter.type),
        len(parameter.shape),
        parameter.role == "array",
        frozenset([number]),
        is_bytes,
    )
    return Argument(name, parameter, kind)


def _type_of(declared: value_types.Type) -> Type:
    if declared.kind == "tuple":
        return tuple(map(_type_of, declared.fields))
    if declared.kind == "none":
        return Static(None)
    if (kind := str(declared)) not in IR_TYPES:
        raise Refused(f"a kernel has no {kind}; use {', '.join(IR_TYPES)}")
    return (
        ScalarType(kind)
        if kind in ("f32", "u64")
        else ScalarType("i64" if kind[0] in "iu" else kind, True)
    )


def argument_of(name: str, kind: Type, number: int) -> Argument:
    """The argument that has this type. Each of an array's lengths is its own."""
    if not isinstance(kind, ArrayType):
        return parsed_argument(name, _spelling(kind), number)._replace(kind=kind)
    lengths = ", ".join(f"n{number}_{axis}" for axis in range(kind.ndim))
    entry = f"{'strided ' * (not kind.is_packed)}{kind.kind}[{lengths}]"
    return parsed_argument(name, entry, number)._replace(kind=kind)


def _spelling(kind: Type) -> str:
    if isinstance(kind, ScalarType):
        return kind.kind
    if isinstance(kind, ArrayType):
        return describe(kind)
    if isinstance(kind, tuple):
        return f"({', '.join(map(_spelling, kind))}{',' * (len(kind) == 1)})"
    if kind.value is None:
        return "none"
    raise Refused(
        f"a kernel cannot take or return {describe(kind)}; use numbers, tuples and arrays"
    )


class Export:
    """Writes the function that callers reach."""

    def __init__(self, kernel: Functions, name: str) -> None:
        kernel.unit.name = name
        self._kernel = kernel
        self._name = name
        self._out = Emitter(kernel.unit)
        self._parameters: list[tuple[Parameter, str]] = []  # with the name of each in the IR
        self._lengths: dict[str, Scalar] = {}
        self._arguments: dict[str, int] = {}  # each one's place among the parameters

    def take(self, argument: Argument) -> Value:
        """Add a parameter, with the lengths that it is the first to name."""
        name, parameter, kind = argument
        self._arguments[name] = len(self._parameters)
        self._parameters.append((parameter, ir := self._name_in_ir(name)))
        with self._out.at(self._out.entry):
            if isinstance(kind, ArrayType):
                return self._array(parameter, kind, ir)
            return self._number(parameter.type, kind, ir)

    def _name_in_ir(self, name: str) -> str:
        """An identifier, since Python shows it, and so that it differs from all our own names."""
        letters = "".join([each if f"_{each}".isidentifier() else "_" for each in name[:200]])
        ir = "%" + quoted(letters if letters.isidentifier() else "_" + letters)
        while any(ir == taken for _, taken in self._parameters):
            ir = ir[:-1] + '_"'
        return ir

    def _number(self, declared: value_types.Type, kind: Type, ir: str) -> Value:
        out = self._out
        if isinstance(kind, tuple):
            fields = [out.let(f"extractvalue {declared.ir} {ir}, {n}") for n in range(len(kind))]
            return tuple(map(self._number, declared.fields, kind, fields))
        if isinstance(kind, ScalarType) and kind == INT:
            return scalars.as_int(out, Scalar(str(declared), ir))
        return variables.rebuilt(kind, iter([ir]))

    def _array(self, parameter: Parameter, kind: ArrayType, ir: str) -> Array:
        out = self._out
        for each in parameter.shape:
            if isinstance(each, str) and each not in self._lengths:
                self._lengths[each] = integers.length("%" + quoted(f"length.{each}"))
                self._parameters.append(
                    (Parameter("length", value_types.declared("i64"), each), self._lengths[each].ir)
                )
        shape = tuple(
            self._lengths[each] if isinstance(each, str) else each for each in parameter.shape
        )
        if kind.is_packed:
            data, strides = ir, arrays.packed_strides(out, shape)
        else:
            data, words = out.let(f"load ptr, ptr {ir}"), range(1, kind.ndim + 1)
            places = [out.let(f"getelementptr i64, ptr {ir}, i64 {n}") for n in words]
            strides = tuple(Scalar("i64", out.let(f"load i64, ptr {at}"), True) for at in places)
        [owner] = kind.origins
        return Array(
            kind.kind, arrays.owner_of(owner), data, shape, strides, kind.origins, kind.is_bytes
        )

    def write_def(
        self, definition: Definition, given: Variables, memory_limit: int | None
    ) -> Translation:
        """`given` has what `take` returned for each parameter. The rest take their defaults."""

        def body(out: Emitter) -> Value:
            values = {
                name: given[name] if name in given else self._kernel.default(out, definition, each)
                for name, each in definition.signature().parameters.items()
            }
            return self._kernel.body(out, definition, values)

        with definition.text.blamed(definition.node):
            if TAKEN.fullmatch(self._name):
                raise Refused(f"generated code needs the name {self._name}; use another")
            try:
                return self.write(body, memory_limit)
            except RecursionError:
                raise Refused("this is nested too deeply; split it up") from None

    def write(
        self, write_body: Callable[[Emitter], Value], memory_limit: int | None
    ) -> Translation:
        out = self._out
        result, body = value_types.VOID, list(out.entry.lines)
        with contextlib.suppress(Unreachable):
            result = self._return(write_body(out))
        loads, out.entry.lines = out.entry.lines[len(body) :], body
        self._start(memory_limit)
        out.entry.lines += loads
        return self._translation(result)

    def _return(self, value: Value) -> value_types.Type:
        if value is None:
            self._out.do("ret void")
            return value_types.VOID
        result = value_types.declared(_spelling(type_of(value)), is_result=True)
        self._out.do(f"ret {result.ir} {self._packed(value, result)}")
        return result

    def _packed(self, value: Value, declared: value_types.Type) -> str:
        out = self._out
        if isinstance(value, Array):
            pointers = [
                out.let(f"ptrtoint ptr {each} to i64") for each in (value.owner, value.data)
            ]
            fields = [
                f"i64 {each}" for each in (*pointers, *map(operand, (*value.shape, *value.strides)))
            ]
        elif isinstance(value, tuple):
            fields = [
                f"{kind.ir} {self._packed(each, kind)}"
                for each, kind in zip(value, declared.fields, strict=True)
            ]
        else:
            return (
                "zeroinitializer" if value is None else scalars.cast(out, value, str(declared)).ir
            )
        whole = "zeroinitializer"
        for number, field in enumerate(fields):
            whole = out.let(f"insertvalue {declared.ir} {whole}, {field}, {number}")
        return whole

    def _start(self, memory_limit: int | None) -> None:
        """Make the call's record, once it is known what that must hold."""
        out, kernel = self._out, self._kernel
        passed = [
            self.take(argument_of(f"global.{e.offset}", e.kind, *e.kind.origins))
            for e in kernel.passed.values()
        ]
        with out.at(out.entry):
            out.do(f"%.call = alloca [{kernel.record_size} x i8], align 8")
            out.do(f"store ptr null, ptr {out.field('blocks')}")
            if kernels.ALLOCATE in kernel.unit.others:
                room = MOST if memory_limit is None else min(memory_limit, MOST)
                out.do(f"store i64 {room}, ptr {out.field('room')}")
            if kernel.has_recursion:
                floor = out.let(
                    f"call i64 {out.declare(kernels.FLOOR, 'declare i64 @() nounwind')}()"
                )
                out.do(f"store i64 {floor}, ptr {out.field('floor')}")
            for value, (_, kind, offset) in zip(passed, kernel.passed.values(), strict=True):
                pairs = zip(
                    variables.leaves(out, value, kind),
                    functions.places(out, kind, offset),
                    strict=True,
                )
                for (ir, leaf), (_, at) in pairs:
                    out.do(f"store {ir} {leaf}, ptr {at}")

    def _translation(self, result: value_types.Type) -> Translation:
        out, unit, parameters = self._out, self._kernel.unit, [each for each, _ in self._parameters]
        if len(parameters) > signature.MAX_PARAMETERS:
            raise Refused(
                f"with the lengths of its arrays, it has over {signature.MAX_PARAMETERS} parameters"
            )
        for owner, place in enumerate(self._arguments.values(), 1):
            if owner in unit.written - unit.read_only:
                parameters[place] = parameters[place]._replace(mutable=True)
        returned = f"{'zeroext ' * (result.kind == 'bool')}{result.ir}"
        failure = ["ret void" if result.kind == "void" else f"ret {result.ir} zeroinitializer"]
        if out.failures:
            failure.insert(
                0, f"call void {out.declare(kernels.RAISE, 'declare void @(ptr) cold')}(ptr %.call)"
            )
        listed = ", ".join(f"{_passed(e.native)} {ir}" for e, ir in self._parameters)
        prototype = f"{_passed(result)}({', '.join(_passed(e.native) for e in parameters)})"
        text = f"{result}({', '.join(map(str, parameters))})"
        is_plain = not unit.is_kernel and not re.search(r"c128|\[|^\(", text)
        attribute = f"{quoted(kernels.SIGNATURE)}={quoted(kernels.INFERRED if is_plain else text)}"
        head = f"define {returned} @{quoted(self._name)}({listed}) {attribute}"
        ir = unit.text([f"{head} {{\n{out.body(failure)}}}", *self._kernel.texts()])
        entries = tuple((name, str(parameters[place])) for name, place in self._arguments.items())
        passed = tuple(each.obj for each in self._kernel.passed.values())
        return Translation(
            self._name,
            entries,
            str(result),
            ir,
            (None if is_plain else text, prototype),
            tuple(self._kernel.scopes.bindings.values()),
            passed,
        )


def _passed(declared: value_types.Type) -> str:
    return declared.ir + " zeroext" * (declared.kind == "bool")


def translate(
    function: Any, types: Mapping[str, str] | None, memory_limit: int | None
) -> Translation:
    """A function or the text of one, with declared types. Global arrays become constants."""
    kernel = Functions(is_kernel=True, zeroes_memory=isinstance(function, str))
    definition = (
        [*definitions.of_text(function).values()][-1]
        if isinstance(function, str)
        else defined(kernel, function)
    )
    export = Export(kernel, definition.name)
    given = {each.name: export.take(each) for each in declared(definition, types)}
    return export.write_def(definition, given, memory_limit)


def defined(kernel: Functions, function: Any) -> Definition:
    try:
        return kernel.scopes.definition(function)
    except Refused as error:
        raise CompileError(f"{error}; pass a def, or its text") from None
