"""Operations on numbers, with NumPy's types and values."""

import re
from collections.abc import Sequence

from .._protocol import kernels
from . import integers
from .emitter import PURE, Emitter, constant, typed
from .operations import AS_FLOATS, OF_COMPLEX_NUMBERS, OPERATIONS, Operation
from .types import (
    IR_TYPES,
    READ_AS_INT,
    Refused,
    Scalar,
    Value,
    common_kind,
    describe,
    fits,
    is_integer,
    is_number,
    kind_of,
    limits,
    python_int,
    rank,
    size_of,
)

_MOST_FACTORS = 5  # multiplying stays within 4 ULP up to this exponent
_MOST_COMPENSATED = 1 << 16  # beyond which `pow` is quicker
_PLACEHOLDERS = re.compile(r"\b(?:T|S|BITS|afn)\b|%\w+")
_CALLEE = re.compile(r"@C\.(\w+)|@llvm\.(\w+)\.S")
_FOR_LOGIC = "put comparisons in parentheses, or join them with `and` or `or`"
_INSTEAD = {"bitwise_xor": "for a power, write x**2", "invert": "write `not`"}
_INSTEAD |= dict.fromkeys(("left_shift", "right_shift"), "multiply or divide by a power of 2")
_NEVER_CALLED = "fabs", "copysign", "sqrt", "minimum", "maximum"  # these are always instructions
COMPARISONS = {"less": "slt", "less_equal": "sle", "greater": "sgt", "greater_equal": "sge"}
COMPARISONS |= {"equal": "eq", "not_equal": "ne"}


def cast(out: Emitter, value: Value, kind: str) -> Scalar:
    """Convert as `astype` does. A Python int that does not fit raises, as it does in NumPy."""
    old = kind_of(value)
    if old == "c128" and kind not in ("c128", "bool"):
        raise Refused(f"a complex number cannot become {kind}; take its .real or its abs()")
    if is_number(value):
        if rank(old) <= rank(kind) or kind == "bool":
            return Scalar(kind, constant(value, kind))
        value = Scalar(old, constant(value, old))
    if old == kind:
        return Scalar(kind, value.ir)
    if kind == "bool":
        return apply(out, "not_equal", value, 0)
    if kind == "c128":
        return complex_of(out, value, 0.0)
    if old == "i64" and value.is_weak and is_integer(kind):
        integers.require_fits(out, value, kind)
    return _converted(out, value, kind)


def _converted(out: Emitter, value: Scalar, new: str) -> Scalar:
    if (old := value.kind)[0] == "f" and is_integer(new):  # any way but saturating may give poison
        wide = out.call("i64", f"llvm.fpto{'u' if new == 'u64' else 's'}i.sat.i64.{old}", value)
        return out.convert("trunc", wide, new)
    grows, is_signed = old == "bool" or size_of(new) > size_of(old), old[0] == "i"
    if old[0] == "f":
        return out.convert("fpext" if grows else "fptrunc", value, new)
    if new[0] == "f":
        return out.convert("sitofp" if is_signed else "uitofp", value, new)
    return out.convert(("sext" if is_signed else "zext") if grows else "trunc", value, new)


def weakened(value: Value) -> Value:
    """The same number as one of Python's. Its kind must be that of one."""
    return value if is_number(value) else Scalar(value.kind, value.ir, True)


def as_int(out: Emitter, value: Value) -> Value:
    """A bool or an integer as a Python int."""
    if is_number(value):
        return int(value)
    if value.kind == "i64" and value.is_weak:
        return value
    low, high = limits(value.kind)
    if value.kind == "u64":
        is_small = out.compare("sge", value, 0)
        out.require(is_small, "OverflowError", "an np.uint64 does not fit in a 64-bit int")
        high >>= 1
    return python_int(cast(out, value, "i64").ir, low, high)


def as_item(out: Emitter, value: Scalar) -> Value:
    """In a kernel, an integer that comes out of an array is an int, unless it is an np.uint64."""
    return as_int(out, value) if out.unit.is_kernel and value.kind in READ_AS_INT else value


def complex_of(out: Emitter, real: Value, imag: Value) -> Scalar:
    return out.aggregate("c128", cast(out, real, "f64"), cast(out, imag, "f64"))


def where(out: Emitter, condition: Value, one: Value, other: Value) -> Scalar:
    kind, test = common_kind(one, other), cast(out, condition, "bool")
    arms = cast(out, one, kind), cast(out, other, kind)
    return Scalar(kind, out.let(f"select {typed(test, *arms)}"))


def apply(out: Emitter, name: str, *values: Value) -> Scalar:
    """Apply the ufunc of this name."""
    if name == "where":
        return where(out, *values)
    operation, kind = OPERATIONS[name], common_kind(*values)
    if name in COMPARISONS and _needs_widening(values, kind):
        return _compare_integers(out, name, values)
    if kind == "c128":
        return _of_complex_numbers(out, name, values)
    kind, code = _chosen(name, operation, kind, values)
    if name == "power" and (special := _special_power(out, kind, *values)):
        return special
    operands = [cast(out, each, kind).ir for each in values]
    if name == "power":
        operands = _operands_of_power(out, kind, operands)
    result = "bool" if operation.gives_bool else kind
    return Scalar(result, _write(out, name, code, kind, operands))


def _chosen(name: str, operation: Operation, kind: str, values: Sequence[Value]) -> tuple[str, str]:
    """Return the kind that an operation works in, and its code for that."""
    if kind == "bool" and operation.bools != AS_FLOATS:
        if not operation.bools:
            raise Refused(f"{name} is not defined for bools; multiply one by 1 to get a number")
        return kind, operation.bools
    if is_integer(kind) and operation.integers:
        return kind, (kind[0] == "u" and operation.unsigned) or operation.integers
    if not operation.floats:
        advice = _INSTEAD.get(name, _FOR_LOGIC)
        given = " and ".join(map(describe, values))
        raise Refused(f"{name} is not defined for floats, and {given} make one; {advice}")
    if kind[0] == "f" or operation.bools == AS_FLOATS or size_of(kind) > 2:
        return "f32" if kind == "f32" else "f64", operation.floats
    if size_of(kind) == 1:
        raise Refused(f"{name} of {kind} would be a float16; convert it with astype(np.float32)")
    return "f32", operation.floats


def _write(out: Emitter, name: str, code: str, kind: str, operands: list[str]) -> str:
    """Fill in an operation's code, and return its result."""
    ir, library = IR_TYPES[kind], OPERATIONS[name].library
    words = {"T": ir, "S": kind if kind[0] == "f" else ir, "afn": "afn" * (not out.unit.is_precise)}
    words["BITS"] = str(8 * size_of(kind))
    if kind[0] == "f":
        code = _with_c_functions(out, code.replace("@F(", f"@C.{library}("), kind, len(operands))
    if "label" in code:  # a loop, which is a function of its own
        body = _PLACEHOLDERS.sub(lambda found: words.get(found[0], found[0]), code)
        text = f"define internal {ir} @({ir} %a, {ir} %b) {{{body}\n  ret {ir} %result\n}}"
        code = f"call T {out.declare(f'.{name}.{kind}', text)}(T %a, T %b)"
    words |= {"%a": operands[0], "%b": operands[-1]}
    for line in code.strip().splitlines():
        local, _, instruction = line.strip().rpartition(" = ")
        words[local] = out.let(_PLACEHOLDERS.sub(lambda found: words[found[0]], instruction))
    return words[local]


def _with_c_functions(out: Emitter, code: str, kind: str, arity: int) -> str:
    """Declare the C functions that code calls. One with the export's name gets another."""
    ir, suffix = IR_TYPES[kind], "f" * (kind == "f32")
    if out.unit.name == "fmod" + suffix:
        code = code.replace("frem T %a, %b", "call T @C.fmod(T %a, T %b)")

    def callee(found: re.Match[str]) -> str:
        name = (found[1] or found[2]) + suffix
        if name == out.unit.name and found[2] not in _NEVER_CALLED:
            name = kernels.OF_THE_LIBRARY + name
        elif found[2]:
            return found[0]
        listed = ", ".join([ir] * (1 if found[2] == "floor" else arity))
        return out.declare(name, f"declare {ir} @({listed}) {PURE}")

    return _CALLEE.sub(callee, code)


def _needs_widening(values: Sequence[Value], kind: str) -> bool:
    """Whether `kind` may not hold both of two integers, which NumPy still compares exactly."""
    if any(rank(kind_of(each)) > 1 for each in values) or kind == "bool":
        return False
    are_held = [fits(e, kind) if is_number(e) else not e.is_weak or kind == "i64" for e in values]
    return kind == "f64" or not all(are_held)


def _compare_integers(out: Emitter, name: str, values: Sequence[Value]) -> Scalar:
    if all(map(is_number, values)):
        values = (values[0] > values[1]) - (values[0] < values[1]), 0
    capped = [max(-(1 << 64), min(int(e), 1 << 64)) if is_number(e) else e for e in values]
    a, b = (each if isinstance(each, int) else _converted(out, each, "i128") for each in capped)
    return Scalar("bool", out.test(COMPARISONS[name], a, b, "i128").ir)


def _of_complex_numbers(out: Emitter, name: str, values: Sequence[Value]) -> Scalar:
    if name not in ("real", "imag", *OF_COMPLEX_NUMBERS):
        advice = f"use {', '.join(OF_COMPLEX_NUMBERS)}, or take the .real or the abs()"
        raise Refused(f"{name} is not defined for complex numbers; {advice}")
    if name == "square" or (name == "power" and values[1] == 2):
        name, values = "multiply", [values[0]] * 2
    numbers = [weakened(cast(out, each, "c128")) for each in values]
    if name in ("multiply", "divide", "power", "exp", "sqrt"):
        return cast(out, out.unit.call_prelude(out, f"complex_{name}", *numbers), "c128")
    real, imag = ([out.member(each, n, "f64") for each in numbers] for n in (0, 1))
    match name:
        case "real" | "imag":
            return real[0] if name == "real" else imag[0]
        case "positive":
            return cast(out, numbers[0], "c128")
        case "abs":
            return apply(out, "hypot", *real, *imag)
        case "conjugate":
            return complex_of(out, real[0], apply(out, "negative", *imag))
    parts = apply(out, name, *real), apply(out, name, *imag)
    if not OPERATIONS[name].gives_bool:
        return complex_of(out, *parts)
    return apply(out, "bitwise_and" if name in ("equal", "isfinite") else "bitwise_or", *parts)


def _special_power(out: Emitter, kind: str, base: Value, exponent: Value) -> Scalar | None:
    if not is_number(exponent):
        return None
    if is_integer(kind) and exponent < 0:
        raise Refused(f"an integer has no negative power; write {float(exponent)}")
    if exponent == 0.5:  # as NumPy does, though it differs from pow at minus infinity
        return apply(out, "sqrt", cast(out, base, kind))
    if exponent == -1:
        return apply(out, "divide", 1, cast(out, base, kind))
    if exponent not in range(1, 3 if out.unit.is_precise else _MOST_FACTORS + 1):
        is_whole = 0 < abs(exponent) <= _MOST_COMPENSATED and exponent == int(exponent)
        if not (is_whole and kind[0] == "f") or out.unit.is_precise:
            return None
        wide = cast(out, cast(out, base, kind), "f64")
        return cast(out, _compensated_power(out, wide, int(exponent)), kind)
    product = factor = cast(out, base, kind)
    for _ in range(int(exponent) - 1):
        product = apply(out, "multiply", product, factor)
    return product


def _compensated_power(out: Emitter, base: Scalar, exponent: int) -> Scalar:
    """Raise to a power by squaring, and carry along the half ULP that each product loses."""

    def fused(a: str, b: str, c: str) -> str:
        return out.let(f"call double @llvm.fma.f64(double {a}, double {b}, double {c})")

    def product(one: tuple[str, str], other: tuple[str, str]) -> tuple[str, str]:
        high = out.let(f"fmul double {one[0]}, {other[0]}")
        low = fused(one[0], other[0], out.let(f"fneg double {high}"))
        for a, b in ((one[0], other[1]), (one[1], other[0])):
            low = fused(a, b, low) if a and b else low
        return high, low

    factor = base.ir, ""
    if exponent < 0:  # first, so that nothing overflows unless the result does
        inverse = out.let(f"fdiv double 1.0, {base.ir}")
        rest = fused(out.let(f"fneg double {inverse}"), base.ir, "1.0")
        factor = inverse, out.let(f"fmul double {rest}, {inverse}")
    power = factor
    for bit in f"{abs(exponent):b}"[1:]:
        power = product(power, power)
        power = product(power, factor) if bit == "1" else power
    # At an infinity the correction is a NaN, and at a zero it would lose the sign.
    corrected = out.let(f"fadd double {power[0]}, {power[1]}")
    is_usual = out.let(f"fcmp one double {corrected}, 0.0")
    return Scalar("f64", out.let(f"select i1 {is_usual}, double {corrected}, double {power[0]}"))


def _operands_of_power(out: Emitter, kind: str, operands: list[str]) -> list[str]:
    ir = IR_TYPES[kind]
    if kind[0] == "i" and out.unit.is_kernel:
        is_whole = out.condition(f"icmp sge {ir} {operands[1]}, 0")
        out.require(is_whole, "ValueError", "Integers to negative integer powers are not allowed.")
    if kind[0] != "f":
        return operands
    # If LLVM knew anything of them it would use products or exp2, which lose accuracy.
    with out.at(out.entry):
        one = out.let(f"call {ir} @llvm.arithmetic.fence.{kind}({ir} 1.0)")
    return [out.let(f"fmul {ir} {each}, {one}") for each in operands]
