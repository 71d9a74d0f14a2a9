"""Turn one top-level form into one module of IR."""

from collections.abc import Collection, Mapping, Sequence

from llvmlite import ir
from runtime import FAULTS, FUNCTION, VARIABLE, Fault
from syntax import BadProgram, Form, names_in, unparse

WORD, POINTER, VOID = ir.IntType(64), ir.PointerType(), ir.VoidType()
FALSE = WORD(1)

_CHECKED = {"+": "sadd", "-": "ssub", "*": "smul"}
_COMPARISONS = {"<": "<", "<=": "<=", ">": ">", ">=": ">=", "=": "==", "!=": "!="}
_OPERATORS = {*_CHECKED, *_COMPARISONS, "/", "%"}
KEYWORDS = {*_OPERATORS, "define", "lambda", "let", "set!", "if", "while", "begin", "print"}
_CLOSURE_HEADER = 2

Scope = Mapping[str, ir.Value]  # the address of each local variable


def check_names(forms: Sequence[Form]) -> list[str]:
    for each in forms:
        if not isinstance(each, str) or each in KEYWORDS:
            raise BadProgram(f"{unparse(each)} cannot be a name")
    if len(set(forms)) < len(forms):
        raise BadProgram(f"{unparse(list(forms))} repeats a name")
    return list(map(str, forms))


class Unit:
    """A module under construction. What it does not define, the namespace will supply."""

    def __init__(self, arities: Mapping[str, int], variables: Collection[str]) -> None:
        self.module = ir.Module()
        self.arities = arities
        self.variables = variables
        self.has_closures = self.has_loops = False

    def define(self, symbol: str, parameters: Sequence[str], body: Sequence[Form]) -> None:
        function = self.function(symbol, WORD, len(parameters))
        _Body(self, function).emit(dict(zip(parameters, function.args, strict=True)), {}, body)

    def function(self, symbol: str, result: ir.Type, arity: int) -> ir.Function:
        kind = ir.FunctionType(result, [WORD] * arity)
        found = self.module.globals.get(symbol) or ir.Function(self.module, kind, symbol)
        if found.ftype != kind:
            raise BadProgram(f"{symbol.removeprefix(FUNCTION)} gets different numbers of arguments")
        return found

    def variable(self, name: str) -> ir.Value:
        symbol = VARIABLE + name
        return self.module.globals.get(symbol) or ir.GlobalVariable(self.module, WORD, symbol)


class _Body:
    """The instructions of one function."""

    def __init__(self, unit: Unit, function: ir.Function) -> None:
        self._unit = unit
        self._entry = ir.IRBuilder(function.append_basic_block())
        self.builder = ir.IRBuilder(function.append_basic_block())

    def emit(
        self, arguments: Mapping[str, ir.Value], captured: Scope, body: Sequence[Form]
    ) -> None:
        scope = {**captured, **{name: self._local(value) for name, value in arguments.items()}}
        self.builder.ret(self._sequence(body, scope))
        self._entry.branch(self.builder.function.blocks[1])

    def _value(self, form: Form, scope: Scope) -> ir.Value:
        match form:
            case int():
                return WORD(2 * form + 1)
            case str() if form not in scope and form in self._unit.arities:
                parameters: list[Form] = [f"#{n}" for n in range(self._unit.arities[form])]
                return self._value(["lambda", parameters, [form, *parameters]], {})
            case str():
                return self.builder.load(self._address(form, scope), typ=WORD)
            case [str(head), *_] if head in KEYWORDS:
                return self._special_form(form, scope)
            case [callee, *arguments]:
                return self._call(callee, arguments, scope)
        raise BadProgram("() is not an expression")

    def _special_form(self, form: list[Form], scope: Scope) -> ir.Value:
        match form:
            case [str(operator), left, right] if operator in _OPERATORS:
                return self._operate(operator, *[self._number(e, scope) for e in (left, right)])
            case ["if", test, yes, no]:
                return self._choose(test, yes, no, scope)
            case ["while", test, *body]:
                return self._loop(test, body, scope)
            case ["begin", *body]:
                return self._sequence(body, scope)
            case ["let", [[name, value], *others], *body]:
                inner = {**scope, check_names([name])[0]: self._local(self._value(value, scope))}
                return self._value(["let", others, *body] if others else ["begin", *body], inner)
            case ["set!", str(name), value]:
                self.builder.store(result := self._value(value, scope), self._address(name, scope))
                return result
            case ["lambda", list(parameters), *body]:
                return self._closure(check_names(parameters), body, scope)
            case ["print", value]:
                result = self._value(value, scope)
                self.builder.call(self._unit.function("runtime.print", VOID, 1), [result])
                return result
        raise BadProgram(f"this is not how to use {form[0]}: {unparse(form)}")

    # Variables

    def _local(self, value: ir.Value) -> ir.Value:
        self.builder.store(value, address := self._entry.alloca(WORD))
        return address

    def _address(self, name: str, scope: Scope) -> ir.Value:
        if name not in scope and name not in self._unit.variables:
            raise BadProgram(f"there is no variable {name}")
        return scope.get(name) or self._unit.variable(name)

    # Control

    def _sequence(self, forms: Sequence[Form], scope: Scope) -> ir.Value:
        return [FALSE, *[self._value(each, scope) for each in forms]][-1]

    def _is_true(self, test: Form, scope: Scope) -> ir.Value:
        return self.builder.icmp_signed("!=", self._value(test, scope), FALSE)

    def _choose(self, test: Form, yes: Form, no: Form, scope: Scope) -> ir.Value:
        result = self._entry.alloca(WORD)
        with self.builder.if_else(self._is_true(test, scope)) as branches:
            for branch, form in zip(branches, (yes, no), strict=True):
                with branch:
                    self.builder.store(self._value(form, scope), result)
        return self.builder.load(result)

    def _loop(self, test: Form, body: Sequence[Form], scope: Scope) -> ir.Value:
        self._unit.has_loops = True
        self.builder.branch(top := self.builder.append_basic_block())
        self.builder.position_at_end(top)
        with self.builder.if_then(self._is_true(test, scope)):
            self._sequence(body, scope)
            self.builder.branch(top)
        return FALSE

    def _fail_if(self, condition: ir.Value, fault: Fault) -> None:
        fail = self._unit.function("runtime.fail", VOID, 1)
        with self.builder.if_then(condition, likely=False):
            self.builder.call(fail, [WORD(FAULTS.index(fault))])
            self.builder.unreachable()

    # Numbers

    def _is_number(self, word: ir.Value) -> ir.Value:
        return self.builder.trunc(word, ir.IntType(1))

    def _number(self, form: Form, scope: Scope) -> ir.Value:
        """Twice its value, so that the processor's overflow is the language's."""
        word = self._value(form, scope)
        self._fail_if(self.builder.not_(self._is_number(word)), Fault.NOT_A_NUMBER)
        return self.builder.sub(word, WORD(1))

    def _operate(self, operator: str, a: ir.Value, b: ir.Value) -> ir.Value:
        builder = self.builder
        if operator in _COMPARISONS:
            return builder.select(builder.icmp_signed(_COMPARISONS[operator], a, b), WORD(3), FALSE)
        if operator in _CHECKED:
            half = builder.ashr(b, WORD(1))
            return self._checked(_CHECKED[operator], a, half if operator == "*" else b)
        self._fail_if(builder.icmp_signed("==", b, WORD(0)), Fault.DIVISION)
        if operator == "%":
            return builder.or_(builder.srem(a, b), WORD(1))
        return self._checked("smul", builder.sdiv(a, b), WORD(2))

    def _checked(self, operation: str, a: ir.Value, b: ir.Value) -> ir.Value:
        pair = getattr(self.builder, f"{operation}_with_overflow")(a, b)
        self._fail_if(self.builder.extract_value(pair, 1), Fault.OVERFLOW)
        return self.builder.or_(self.builder.extract_value(pair, 0), WORD(1))

    # Functions

    def _call(self, callee: Form, arguments: Sequence[Form], scope: Scope) -> ir.Value:
        builder = self.builder
        if isinstance(callee, str) and callee not in scope and callee not in self._unit.variables:
            if (arity := self._unit.arities.get(callee, len(arguments))) != len(arguments):
                raise BadProgram(f"{callee} takes {arity} argument(s), not {len(arguments)}")
            # It need not be defined yet, and may be defined again.
            function = self._unit.function(FUNCTION + callee, WORD, len(arguments))
            return builder.call(function, [self._value(each, scope) for each in arguments])
        closure, *values = (self._value(each, scope) for each in (callee, *arguments))
        self._fail_if(self._is_number(closure), Fault.NOT_A_FUNCTION)
        code, arity = (builder.load(self._field(closure, n), typ=WORD) for n in (0, 1))
        self._fail_if(builder.icmp_signed("!=", arity, WORD(len(values))), Fault.ARGUMENT_COUNT)
        kind = ir.FunctionType(WORD, [WORD] * (1 + len(values)))
        return builder.call(builder.inttoptr(code, kind.as_pointer()), [closure, *values])

    def _field(self, closure: ir.Value, number: int) -> ir.Value:
        start = self.builder.inttoptr(closure, POINTER)
        return self.builder.gep(start, [WORD(number)], source_etype=WORD)

    def _closure(self, parameters: list[str], body: list[Form], scope: Scope) -> ir.Value:
        """It gets its own copy of each local variable that it names."""
        unit, builder = self._unit, self.builder
        captured = sorted(names_in(body).intersection(scope).difference(parameters))
        code = unit.function(unit.module.get_unique_name("lambda"), WORD, 1 + len(parameters))
        code.linkage, unit.has_closures = "internal", True
        inner, (own, *arguments) = _Body(unit, code), code.args
        fields = {name: inner._field(own, n) for n, name in enumerate(captured, _CLOSURE_HEADER)}
        inner.emit(dict(zip(parameters, arguments, strict=True)), fields, body)

        words = [builder.ptrtoint(code, WORD), WORD(len(parameters))]
        words += [builder.load(scope[name], typ=WORD) for name in captured]
        memory = builder.call(unit.function("malloc", POINTER, 1), [WORD(8 * len(words))])
        closure = builder.ptrtoint(memory, WORD)
        for number, word in enumerate(words):
            builder.store(word, self._field(closure, number))
        return closure
