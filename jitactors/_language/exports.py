"""A kernel's one export: its parameters and result as a signature has them, and its failures."""

import ast
import contextlib
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .._errors import CompileError, SignatureError
from .._protocol import kernels, signature, value_types
from .._protocol.signature import Parameter, Signature
from . import Kernel, arrays, calls, definitions, scalars, variables
from .definitions import KernelDef, NameBinding
from .emitter import CALL, Emitter, IrBlock, Unreachable, quoted, typed
from .functions import Functions
from .types import (
    INT,
    IR_TYPES,
    READ_AS_INT,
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
    python_int,
    type_of,
)
from .variables import Variables

# Code generation calls these unasked, and would reach a kernel that had the name.
TAKEN = re.compile(r"__\w+|_ZGV\w+|mem(cpy|move|set|cmp)|bcmp|bzero|sincosf?")
_ANNOTATIONS = {"bool": "bool", "int": "i64", "float": "f64", "complex": "c128", "bytes": "bytes"}
_EXAMPLE = 'such as "i64", "f64", "f64[n]" or "strided f32[m, n]"'


class Translation(NamedTuple):
    """A kernel, with what it has taken from outside."""

    kernel: Kernel
    bindings: tuple[NameBinding, ...]
    passed: tuple[Any, ...]  # the global arrays that follow its arguments


def translate(function: Any, types: Mapping[str, str], memory_limit: int | None) -> Kernel:
    """Translate a function or its text, for declared types. Global arrays become constants."""
    functions = Functions(is_kernel=True, zeroes_memory=isinstance(function, str))
    if memory_limit is not None:
        functions.unit.memory_limit = min(memory_limit, functions.unit.memory_limit)
    definition = functions.scopes.exported(function)
    export, given = ExportWriter(functions, definition.name), {}
    parameters = definition.signature.parameters
    if unknown := [name for name in types if name not in parameters]:
        message = f"types has {unknown[0]}, but {definition.name} takes ({', '.join(parameters)})"
        raise CompileError(message, definition.node.lineno, 1)
    for node in definitions.parameters(definition.node):
        try:
            if entry := types.get(node.arg) or (node.annotation and _entry_of(node.annotation)):
                given[node.arg] = export.take(node.arg, entry)
            elif parameters[node.arg].default is parameters[node.arg].empty:
                raise Refused(f"give it in `types` or as an annotation, {_EXAMPLE}")
        except (Refused, SignatureError) as error:
            raise definition.text.error_at(node, f"the type of {node.arg}: {error}") from None
    return export.write_def(definition, given).kernel


def _entry_of(annotation: ast.expr) -> str:
    """Read an annotation as an entry of a signature, without evaluating it."""
    match annotation:
        case ast.Constant(str() as text):
            return _ANNOTATIONS.get(text, text)
        case ast.Subscript(ast.Name("tuple" | "Tuple"), ast.Tuple(fields)):
            return f"({', '.join(map(_entry_of, fields))},)"
    text = ast.unparse(annotation)
    return calls.kind_named(Builtin(text.replace("numpy.", "np."))) or text


def _parsed(entry: str, number: int) -> tuple[Parameter, Type]:
    """The argument of this number, as the signature has it and as the code sees it."""
    is_bytes = entry.strip() == "bytes"
    found = signature.parse(f"void({f'u8[bytes{number}]' if is_bytes else entry})").parameters
    if len(found) != 1 or found[0].optional or found[0].role not in ("value", "array", "strided"):
        raise Refused(f"a kernel takes no {entry}; use a number, a tuple or an array, {_EXAMPLE}")
    [parameter], item, ndim = found, str(found[0].type), len(found[0].shape)
    if not ndim:
        return parameter, _type_of(parameter.type)
    if item not in IR_TYPES or ndim > arrays.MOST_AXES:
        allowed = f"{', '.join(IR_TYPES)}, and up to {arrays.MOST_AXES} dimensions"
        raise Refused(f"a kernel's arrays have {allowed}")
    is_packed = parameter.role == "array"
    return parameter, ArrayType(item, ndim, is_packed, frozenset([number]), is_bytes)


def _type_of(declared: value_types.Type) -> Type:
    if declared.kind == "tuple":
        return tuple(map(_type_of, declared.fields))
    if declared.kind == "none":
        return Static(None)
    if (kind := str(declared)) not in IR_TYPES:
        raise Refused(f"a kernel has no {kind}; use {', '.join(IR_TYPES)}")
    return INT if kind in READ_AS_INT else ScalarType(kind, kind not in ("f32", "u64"))


def _spelling(kind: Type) -> str:
    if isinstance(kind, ScalarType):
        return kind.kind
    if isinstance(kind, ArrayType):
        return describe(kind)
    if isinstance(kind, tuple):
        return f"({', '.join(map(_spelling, kind))}{',' * (len(kind) == 1)})"
    if kind.value is not None:
        advice = "use numbers, tuples and arrays"
        raise Refused(f"a kernel cannot take or return {describe(kind)}; {advice}")
    return "none"


class ExportWriter:
    """Writes the function that callers reach."""

    def __init__(self, functions: Functions, name: str) -> None:
        functions.unit.name = name
        self._functions = functions
        self._out = Emitter(functions.unit)
        self._prologue = IrBlock("")  # it fills the call's record, which the entry may read
        self._parameters: dict[str, Parameter] = {}  # by their names in the IR
        self._arguments: dict[str, str] = {}  # the name of each in the IR

    def take(self, name: str, entry: str, kind: Type | None = None) -> Value:
        """Add an argument, and return its value. That has the entry's type, unless one is given."""
        parameter, declared = _parsed(entry, len(self._arguments) + 1)
        self._arguments[name] = ir = self._name_in_ir(name)
        self._parameters[ir], kind = parameter, declared if kind is None else kind
        with self._out.at(self._prologue):
            if isinstance(kind, ArrayType):
                return self._array(parameter, kind, ir)
            return self._number(parameter.type, kind, ir)

    def take_as(self, name: str, kind: Type) -> Value:
        """Add an argument of this type. Each of an array's lengths is its own."""
        if not isinstance(kind, ArrayType):
            return self.take(name, _spelling(kind), kind)
        lengths = ", ".join(f"n{len(self._arguments) + 1}_{axis}" for axis in range(kind.ndim))
        return self.take(name, f"{'strided ' * (not kind.is_packed)}{kind.kind}[{lengths}]", kind)

    def _name_in_ir(self, name: str) -> str:
        """An identifier, since Python shows it, and so that it differs from all our own names."""
        letters = "".join([each if f"_{each}".isidentifier() else "_" for each in name[:200]])
        ir = "%" + quoted(letters if letters.isidentifier() else "_" + letters)
        while ir in self._parameters:
            ir = ir[:-1] + '_"'
        return ir

    def _number(self, declared: value_types.Type, kind: Type, ir: str) -> Value:
        if isinstance(kind, tuple):
            fields = [self._out.member(Scalar(declared.ir, ir), n).ir for n in range(len(kind))]
            return tuple(map(self._number, declared.fields, kind, fields))
        if kind == INT:
            return scalars.as_int(self._out, Scalar(str(declared), ir))
        return variables.rebuilt(kind, iter([ir]))

    def _array(self, parameter: Parameter, kind: ArrayType, ir: str) -> Array:
        out, [owner] = self._out, map(arrays.owner_of, kind.origins)
        shape = tuple(self._length(e) if isinstance(e, str) else e for e in parameter.shape)
        if kind.is_packed:
            data, strides = ir, arrays.packed_strides(out, shape)
        else:  # it points to the address of the data, and the strides follow that
            words = [out.load("i64", out.offset(ir, 1 + n, "i64")) for n in range(kind.ndim)]
            data, strides = out.load("ptr", ir).ir, tuple(map(scalars.weakened, words))
        return Array(kind.kind, owner, data, shape, strides, kind.origins, kind.is_bytes)

    def _length(self, name: str) -> Scalar:
        """A length is a parameter, which follows the first array that names it."""
        ir = "%" + quoted(f"length.{name}")
        self._parameters.setdefault(ir, Parameter("length", value_types.declared("i64"), name))
        return python_int(ir, 0)

    def write_def(self, definition: KernelDef, given: Variables) -> Translation:
        """Write a def, given what `take` returned. Its other parameters take their defaults."""
        functions = self._functions

        def body(out: Emitter) -> Value:
            return functions.body(out, definition, functions.with_defaults(out, definition, given))

        with definition.text.blamed(definition.node):
            if TAKEN.fullmatch(functions.unit.name):
                raise Refused(f"generated code needs the name {functions.unit.name}; use another")
            try:
                kernel = self.write(body)
            except RecursionError:
                raise Refused("this is nested too deeply; split it up") from None
        passed = tuple(each.obj for each in functions.passed.values())
        return Translation(kernel, tuple(functions.scopes.bindings.values()), passed)

    def write(self, write_body: Callable[[Emitter], Value]) -> Kernel:
        out, result = self._out, value_types.VOID
        with contextlib.suppress(Unreachable):
            if (value := write_body(out)) is not None:
                result = value_types.declared(_spelling(type_of(value)), is_result=True)
            out.do("ret void" if value is None else f"ret {typed(self._packed(value, result))}")
        with out.at(self._prologue):
            self._make_record()
        out.entry.lines[:0] = self._prologue.lines
        return self._kernel(result)

    def _packed(self, value: Value, declared: value_types.Type) -> Scalar:
        out = self._out
        if isinstance(value, Array):
            pointers = [Scalar("ptr", each) for each in (value.owner, value.data)]
            words = [out.convert("ptrtoint", each, "i64") for each in pointers]
            return out.aggregate(declared.ir, *words, *value.shape, *value.strides)
        if isinstance(value, tuple | None):
            return out.aggregate(declared.ir, *map(self._packed, value or (), declared.fields))
        return scalars.cast(out, value, str(declared))

    def _make_record(self) -> None:
        """Make the call's record, once it is known what that must hold."""
        out, functions = self._out, self._functions
        out.do(f"{CALL.ir} = alloca [{functions.record_size} x i8], align 8")
        out.store("ptr", out.field("blocks"), Scalar("ptr", "null"))
        if kernels.ALLOCATE in functions.unit.others:
            out.store("i64", out.field("room"), functions.unit.memory_limit)
        if functions.has_recursion:
            out.store("i64", out.field("floor"), out.call("i64", kernels.FLOOR))
        for each in functions.passed.values():
            array = self.take_as(f"global.{each.offset}", each.kind)
            leaves = variables.leaves(out, array, each.kind)
            for place, leaf in zip(each.places(out), leaves, strict=True):
                out.store(*place, leaf)

    def _kernel(self, result: value_types.Type) -> Kernel:
        out, unit, parameters = self._out, self._functions.unit, self._parameters
        if len(parameters) > (most := signature.MAX_PARAMETERS):
            raise Refused(f"with the lengths of its arrays, it has over {most} parameters")
        for owner, ir in enumerate(self._arguments.values(), 1):
            if owner in unit.written - unit.read_only:
                parameters[ir] = parameters[ir]._replace(mutable=True)
        failure = ["ret void" if result.kind == "void" else f"ret {result.ir} zeroinitializer"]
        if out.failures:
            hand_over = out.declare(kernels.RAISE, "declare void @(ptr) cold")
            failure.insert(0, f"call void {hand_over}({typed(CALL)})")
        text = str(declared := Signature(result, tuple(parameters.values())))
        is_plain = not unit.is_kernel and not re.search(r"c128|\[|^\(", text)
        attribute = f"{quoted(kernels.SIGNATURE)}={quoted(kernels.INFERRED if is_plain else text)}"
        listed = ", ".join(f"{_passed(each.native)} {ir}" for ir, each in parameters.items())
        head = f"{'zeroext ' * (result.kind == 'bool')}{result.ir} @{quoted(unit.name)}({listed})"
        ir = unit.text([out.define(f"{head} {attribute}", *failure), *self._functions.texts()])
        entries = tuple((name, str(parameters[each])) for name, each in self._arguments.items())
        signatures = None if is_plain else text, prototype_of(declared)
        return Kernel(unit.name, entries, str(result), ir, signatures)


def prototype_of(declared: Signature) -> str:
    """The IR prototype of an export that has this signature."""
    listed = ", ".join(_passed(each.native) for each in declared.parameters)
    return f"{_passed(declared.result)}({listed})"


def _passed(declared: value_types.Type) -> str:
    return declared.ir + " zeroext" * (declared.kind == "bool")
