"""Translates a file of our own routines. `primitives.py` says what they may use.

A pointer is a pair of what it points to, which is static, and its address. So it passes through
variables as any tuple does. The IR declares nothing: a call says all that LLVM needs to know.
"""

import ast
import contextlib
import functools
import inspect
import sys
import types
from typing import Any, NamedTuple, NoReturn

from .._platform import objects, records
from . import calls, definitions, primitives, scalars
from .definitions import KernelDef
from .emitter import Emitter, Unit, Unreachable, operand, quoted, typed
from .expressions import Fork
from .primitives import Global, Options
from .statements import Statements
from .types import IR_TYPES, Refused, Scalar, Value, is_number, kind_of, python_int
from .variables import Edge, Variables

_KINDS = {"bool": "bool", "int": "i64", "float": "f64", "Int32": "i32"}
_KINDS |= {f"UInt{bits}": f"u{bits}" for bits in (8, 16, 32)}
_WRAPPING = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.LShift: "shl", ast.RShift: "ashr"}
_PROFILE = ', !prof !{{!"branch_weights", i32 {}, i32 {}}}'
_WEIGHTS = {None: "", True: _PROFILE.format(2000, 1), False: _PROFILE.format(1, 2000)}
_TAKING_PLACES = {"address_of": 0, "atomic": 1, "load_acquire": 0, "store_release": 0}

# The kind of a number, a record to point to, `object` for any pointer, or None for no value.
_CType = Any


class _Place(NamedTuple):
    """A field or an item."""

    address: str
    kind: _CType
    is_embedded: bool = False


def _c_type(annotation: str, owner: Any) -> _CType:
    names = {"object": object, "None": None, "NoReturn": None, **_KINDS}
    return (names | vars(sys.modules[owner.__module__]) | _KINDS)[annotation]


def _ir_type(kind: _CType) -> str:
    return "void" if kind is None else IR_TYPES.get(kind, "ptr")


def _pointer(target: Any, address: str) -> Value:
    return target, Scalar("ptr", address)


def _is_pointer(value: Value) -> bool:
    return isinstance(value, tuple) and getattr(value[-1], "kind", None) == "ptr"


def _options(function: Any) -> Options:
    return vars(function).get("options") or Options()


@functools.cache
def _is_stub(function: Any) -> bool:
    return inspect.getsource(function).rstrip().endswith("...")


def _symbol(function: Any) -> str:
    name, module = function.__name__, sys.modules[function.__module__]
    if _options(function).symbol or _is_stub(function):
        return "@" + (_options(function).symbol or name)
    if name.startswith("_"):
        return f"@{module.__name__.rpartition('.')[2]}.{name[1:]}"
    return f"@{getattr(module, 'PREFIX', 'jitactors.')}{name}"


def _prototype(function: Any) -> tuple[list[_CType], _CType]:
    """The types of its parameters, and of its result."""
    code, notes = function.__code__, function.__annotations__
    *kinds, result = (_c_type(notes[e], function) for e in (*_parameters(code), "return"))
    return kinds, result


def _parameters(code: types.CodeType) -> tuple[str, ...]:
    return code.co_varnames[: code.co_argcount]


class _Emitter(Emitter):
    """It writes no checks, and converts values to and from their types in C."""

    def require(self, *check: Any) -> None:
        pass

    def jump(self, block: Any, hint: str = "") -> None:
        super().jump(block)  # a loop's hint is for passes, and glue has none

    def to_c(self, value: Value, kind: _CType) -> Scalar:
        if isinstance(value, types.FunctionType):
            value = _pointer(value, _symbol(value))
        if _is_pointer(value):
            value = self.convert("ptrtoint", value[1], "i64" if kind in IR_TYPES else "ptr")
        if kind not in IR_TYPES:
            return self.convert("inttoptr", value, "ptr") if value else Scalar("ptr", "null")
        if isinstance(value, Scalar):
            value = Scalar(value.kind, value.ir)  # which is cut to size with no check
        return scalars.cast(self, value, kind)

    def from_c(self, name: str, kind: _CType) -> Value:
        if kind not in IR_TYPES:
            return kind and _pointer(kind, name)
        number = Scalar(kind, name, kind in ("bool", "f64", "i64"))
        return number if number.is_weak else scalars.as_int(self, number)

    def read(self, place: _Place) -> Value:
        if place.is_embedded:
            return _pointer(place.kind, place.address)
        loaded = self.let(f"load volatile {_ir_type(place.kind)}, ptr {place.address}, align 1")
        return self.from_c(loaded, place.kind)

    def write(self, place: _Place, value: Value) -> None:
        stored = typed(self.to_c(value, place.kind))
        self.do(f"store volatile {stored}, ptr {place.address}, align 1")

    def field_of(self, record: Any, base: str, name: str) -> _Place:
        owner = next(e for e in record.__mro__ if name in e.__annotations__)
        offset: int | str = records.offset_of(record, name)
        if offset and issubclass(record, objects.Object):
            offset = f"$HEADER{int(offset) - objects.HEADER:+}"
        address = self.let(f"getelementptr i8, ptr {base}, i64 {offset}") if offset else base
        return _Place(address, _c_type(owner.__annotations__[name], owner), hasattr(record, name))

    def item(self, record: Any, base: str, index: Value) -> _Place:
        base = self.offset(base, index, f"[{records.size_of(record)} x i8]")
        is_array = issubclass(record, records.Indexed)
        return self.field_of(record, base, "item") if is_array else _Place(base, record, True)


class _Scopes(definitions.Scopes):
    """A routine's globals are taken as they are."""

    def value_of(self, obj: Any, name: str) -> Value:
        is_ours = getattr(obj, "__module__", "").startswith("jitactors.")
        return obj if is_ours else super().value_of(obj, name)


class _File:
    """What the routines of one file share. An attribute `x` of `host` is left in the IR as `$x`."""

    def __init__(self, module: types.ModuleType, host: types.ModuleType) -> None:
        self.module, self.host = module, host
        self.scopes: definitions.Scopes = _Scopes()
        self.unit = Unit(self.call, is_kernel=True)
        self.globals: dict[str, str] = {}  # the name of each, by its definition

    def private(self, definition: str) -> str:
        name = f"@{self.module.__name__.rpartition('.')[2]}.{len(self.globals)}"
        return self.globals.setdefault(f"private constant {definition}", name)

    def adopt(self, out: Emitter, value: Value) -> Value:
        if isinstance(value, bytes):
            text = value + b"\0"
            return _pointer(records.Bytes, self.private(f"[{len(text)} x i8] c{quoted(text)}"))
        if isinstance(value, Global) and value.is_defined:
            size = records.size_of(value.kind)
            self.globals[f"internal global [{size} x i8] zeroinitializer, align 16"] = (
                "@" + value.symbol
            )
        return _pointer(value.kind, "@" + value.symbol) if isinstance(value, Global) else value

    def of_host(self, name: str) -> Value:
        match getattr(self.host, name):
            case str():
                return "$" + name
            case tuple():
                return _pointer(records.Words, self.private("$" + name))
            case number:
                return Scalar(kind_of(number), "$" + name, True)

    def call(self, out: Any, callee: Any, arguments: list[Value], keywords: Any = ()) -> Value:
        function, address = callee if _is_pointer(callee) else (callee, None)
        if _options(function).is_inline:
            given = dict(zip(_parameters(function.__code__), arguments, strict=True))
            return _RoutineBody(out, self, self.scopes.definition(function), given).write()
        kinds, result = _prototype(function)
        missing = len(kinds) - len(arguments)
        arguments = arguments + list(function.__defaults__[-missing:] if missing > 0 else ())
        listed = [out.to_c(*each) for each in zip(arguments, kinds, strict=True)]
        target = address.ir if address else _symbol(function)
        call = f"tail call {_ir_type(result)} {target}({typed(*listed)})"
        value = out.from_c(out.let(call), result) if result else out.do(call)
        if function.__annotations__["return"] == "NoReturn":
            out.end()
        return value

    def define(self, function: Any) -> str:
        out, options = _Emitter(self.unit), _options(function)
        names, (kinds, result) = _parameters(function.__code__), _prototype(function)
        given = {e: out.from_c("%" + e, kind) for e, kind in zip(names, kinds, strict=True)}
        definition = self.scopes.definition(function)
        with definition.text.blamed(definition.node), contextlib.suppress(Unreachable):
            _RoutineBody(out, self, definition, given).write()
        listed = [
            f"{_ir_type(kind)}{' nest' * (options.has_context and name == names[0])} %{name}"
            for name, kind in zip(names, kinds, strict=True)
        ]
        linkage = "internal " * function.__name__.startswith("_")
        is_cold = getattr(self.module, "IS_COLD", False) and not options.is_hot
        head = f"{linkage}{_ir_type(result)} {_symbol(function)}({', '.join(listed)})"
        text = out.define(f"{head}{' noinline optnone' * is_cold} nounwind uwtable")
        has_memory = " alloca " in text  # which a callee may use
        return text.replace("tail call", "call") if has_memory else text


class _RoutineBody(Statements):
    """Writes a body as a kernel's, with pointers, primitives and calls to C."""

    out: _Emitter
    _kernel: Any

    def __init__(self, out: _Emitter, file: _File, definition: KernelDef, given: Variables):
        super().__init__(out, file, definition, given)
        self.unsure, self.variables = (), dict(given)

    def test(self, node: ast.expr) -> Value:
        if isinstance(node, ast.BoolOp):
            return super().test(node)
        if _is_pointer(value := self.value(node)):
            return self.out.condition(f"icmp ne ptr {value[1].ir}, null")
        return calls.truth(self.out, value)

    def operands(self, node: ast.expr) -> list[ast.expr]:
        match node:
            case ast.Call(ast.Name(name)) if name in _TAKING_PLACES:
                return []
        return super().operands(node)

    def combine(self, node: ast.expr, operands: list[Value]) -> Value:
        out = self.out
        match node, operands:
            case ast.Name(name), _ if name in self._local and name not in self.variables:
                raise Refused(f"{name} may have no value here")
            case ast.Attribute(_, name), [self._kernel.host]:
                return self._kernel.of_host(name)
            case ast.Attribute(_, name), [type() as record]:
                return getattr(record, name)
            case ast.Attribute() | ast.Subscript(), [base, *_] if _is_pointer(base):
                return out.read(self._place(node, operands))
            case ast.BinOp(_, op), [a, b] if type(op) in _WRAPPING and not (
                is_number(a) and is_number(b)
            ):
                return out.op(_WRAPPING[type(op)], scalars.as_int(out, a), scalars.as_int(out, b))
            case ast.UnaryOp(ast.USub() | ast.Invert() as op), [Scalar() as only]:
                start = -1 if isinstance(op, ast.Invert) else 0
                return out.op("sub", start, scalars.as_int(out, only))
            case ast.Compare(_, [ast.Is() | ast.IsNot() as test]), [a, b]:
                return out.test("eq" if isinstance(test, ast.Is) else "ne", a[1], b[1], "ptr")
            case ast.BoolOp(), _:
                return self.test(node)
            case ast.Call(ast.Name(name), given), _ if name in _TAKING_PLACES:
                return self._on_a_place(name, given)
            case ast.Call(ast.Name("int")), [_, only] if _is_pointer(only):
                return python_int(out.to_c(only, "i64").ir)
            case ast.Call(ast.Name("ord")), [_, letter]:
                return ord(letter)
            case ast.Call(), [callee, *given] if _is_pointer(callee) or inspect.isfunction(callee):
                return self._call_function(callee, given)
        return super().combine(node, operands)

    def place(self, node: ast.expr) -> _Place:
        return self._place(node, [self.value(each) for each in self.operands(node)])

    def _place(self, node: ast.expr, operands: list[Value]) -> _Place:
        (record, base), *index = operands
        if isinstance(node, ast.Attribute):
            return self.out.field_of(record, base.ir, node.attr)
        return self.out.item(record, base.ir, *index)

    def _on_a_place(self, name: str, nodes: list[ast.expr]) -> Value:
        out, node = self.out, nodes[_TAKING_PLACES[name]]
        if isinstance(node, ast.Name):
            return python_int(out.to_c(self.value(node), "i64").ir)
        place = f"ptr {self.place(node).address}"
        match name, [self.value(each) for each in nodes if each is not node]:
            case "atomic", [operation, value]:
                result = f"atomicrmw {operation} {place}, i64 {operand(value)} seq_cst"
            case "store_release", [value]:
                return out.do(f"store atomic i64 {operand(value)}, {place} release, align 8")
            case "load_acquire", _:
                result = f"load atomic i64, {place} acquire, align 8"
            case _:
                result = f"ptrtoint {place} to i64"
        return python_int(out.let(result))

    def _call_function(self, callee: Value, arguments: list[Value]) -> Value:
        out = self.out
        match callee, arguments:
            case records.size_of, [record]:
                return records.size_of(record)
            case primitives.at | primitives.function_at, [target, address]:
                return _pointer(target, out.to_c(address, object).ir)
            case primitives.on_stack, [record, *count]:
                size = records.size_of(record)
                memory = f"alloca [{size} x i8], i64 {operand(*count or [1])}, align 16"
                with out.at(out.entry if all(map(is_number, count)) else out.block):
                    return _pointer(record, out.let(memory))
            case primitives.assembly, [text, constraints, *operands]:
                listed = typed(*[out.to_c(each, "i64") for each in operands])
                call = f'asm sideeffect "{text}", "{constraints}"({listed})'
                has_result = vars(self._kernel.host).get(constraints[1:], "").startswith("=")
                if not has_result:
                    return out.do(f"call void {call}")
                return python_int(out.let(f"call i64 {call}"))
        return self._kernel.call(out, callee, arguments)

    # Statements

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.AugAssign(target, op, value):
                self._assign(target, self.value(ast.BinOp(target, op, value)))
            case _:
                super()._statement(node)

    def _assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Attribute | ast.Subscript):
            self.out.write(self.place(target), value)
        else:
            super()._assign(target, value)

    def _return(self, value: Value) -> NoReturn:
        if _options(function := self._definition.function).is_inline:
            super()._return(value)
        result = _prototype(function)[1]
        self.out.do(f"ret {typed(self.out.to_c(value, result))}" if result else "ret void")
        raise Unreachable

    def _copies(self, loop: Any, entry: Edge) -> list[Any]:
        return [self._settled(loop, entry)]

    def fork(self, test: ast.expr, usually: bool | None = None) -> Fork:
        """Branch at once on each part of a condition, since no pass tidies glue."""
        match test:
            case ast.Call(ast.Name("unlikely"), [inner]):
                return self.fork(inner, False)
            case ast.UnaryOp(ast.Not(), inner):
                return self.fork(inner, usually if usually is None else not usually)[::-1]
            case ast.BoolOp(op, parts):
                order = 1 if isinstance(op, ast.And) else -1
                onward, stopped = [self.edge()], list[Edge]()
                for each in parts:
                    if onward:
                        self.go_on(onward)
                        onward, others = self.fork(each, usually)[::order]
                        stopped += others
                if stopped:
                    self.go_on(stopped)
                    stopped = [self.edge()]
                return (onward, stopped) if order == 1 else (stopped, onward)
        return self.split(self.test(test), _WEIGHTS[usually])


def translate(module: types.ModuleType, host: types.ModuleType) -> str:
    """The IR of the routines that a module defines."""
    file = _File(module, host)
    functions = [
        file.define(each)
        for each in vars(module).values()
        if inspect.isfunction(each) and each.__module__ == module.__name__
        if not (_is_stub(each) or _options(each).is_inline)
    ]
    data = [f"{name} = {definition}" for definition, name in file.globals.items()]
    return "\n".join([*data, *functions, ""])
