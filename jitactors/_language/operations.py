"""What each operator and function does, under NumPy's name for it.

Code is IR with %a and %b for the operands, T for their type, BITS for its width and S for an
intrinsic's suffix. Its last line gives the result.
"""

from typing import NamedTuple


class Operation(NamedTuple):
    """A ufunc's code. With none for integers it takes them as floats; for bools it refuses them."""

    arity: int
    floats: str
    integers: str = ""
    bools: str = ""
    unsigned: str = ""  # where it differs from that for signed integers
    gives_bool: bool = False
    library: str = ""  # the C library's function that it calls, for a double


SAME = "freeze T %a"
AS_FLOATS = "as floats"


def _intrinsic(name: str, count: int = 1, flags: str = "") -> str:
    return f"call {flags}T @llvm.{name}.S({', '.join(['T %a', 'T %b'][:count])})"


def _transcendental(name: str, count: int = 1) -> Operation:
    return Operation(count, _intrinsic(name, count, "afn "))


def _from_library(name: str, count: int = 1) -> Operation:
    return Operation(count, f"call afn T @F({', '.join(['T %a', 'T %b'][:count])})", library=name)


def _odd(plain: Operation) -> Operation:
    """Call an odd function on the magnitude. LLVM would give f(-x) no vector routine."""
    return plain._replace(
        floats=f"""
  %size = call T @llvm.fabs.S(T %a)
  %unsigned = {plain.floats.replace("%a", "%size")}
  %sign = call T @llvm.copysign.S(T 1.0, T %a)
  %result = fmul T %unsigned, %sign"""
    )


def _comparison(ordered: str, signed: str, unsigned: str) -> Operation:
    codes = f"fcmp {ordered}", f"icmp {signed}", f"icmp {unsigned}"
    floats, integers, bools = (f"{each} T %a, %b" for each in codes)
    return Operation(2, floats, integers, bools, bools, gives_bool=True)


def _extreme(name: str, bools: str) -> Operation:
    floats, signed, unsigned = (_intrinsic(e, 2) for e in (f"{name}imum", f"s{name}", f"u{name}"))
    return Operation(2, floats, signed, bools, unsigned)


def _is_in_class(mask: int) -> Operation:
    code = f"call i1 @llvm.is.fpclass.S(T %a, i32 {mask})"
    return Operation(1, code, bools=AS_FLOATS, gives_bool=True)


# Neither zero nor -1 reaches the instruction, which would trap on the least integer over -1.
_DIVIDED = """
  %zero = icmp eq T %b, 0
  %negates = icmp eq T %b, -1
  %special = or i1 %zero, %negates
  %divisor = select i1 %special, T 1, T %b
  %rest = srem T %a, %divisor"""
_ROUNDED_UP = f"""{_DIVIDED}
  %inexact = icmp ne T %rest, 0
  %signs = xor T %rest, %b
  %opposite = icmp slt T %signs, 0
  %too_high = and i1 %inexact, %opposite"""
_INTEGER_QUOTIENT = f"""{_ROUNDED_UP}
  %truncated = sdiv T %a, %divisor
  %step = zext i1 %too_high to T
  %floor = sub T %truncated, %step
  %product = mul T %a, %b
  %result = select i1 %special, T %product, T %floor"""
_INTEGER_REMAINDER = f"""{_ROUNDED_UP}
  %step = select i1 %too_high, T %b, T 0
  %result = add T %rest, %step"""
_FLOAT_ROUNDED_UP = """
  %rest = frem T %a, %b
  %inexact = fcmp une T %rest, 0.0
  %rest_is_negative = fcmp olt T %rest, 0.0
  %b_is_negative = fcmp olt T %b, 0.0
  %opposite = xor i1 %rest_is_negative, %b_is_negative
  %too_high = and i1 %inexact, %opposite"""
_FLOAT_REMAINDER = f"""{_FLOAT_ROUNDED_UP}
  %moved = fadd T %rest, %b
  %nonzero = select i1 %too_high, T %moved, T %rest
  %zero = call T @llvm.copysign.S(T 0.0, T %b)
  %result = select i1 %inexact, T %nonzero, T %zero"""
_FLOAT_QUOTIENT = f"""{_FLOAT_ROUNDED_UP}
  %multiple = fsub T %a, %rest
  %truncated = fdiv T %multiple, %b
  %step = uitofp i1 %too_high to T
  %nearly = fsub T %truncated, %step
  %floor = call T @llvm.floor.S(T %nearly)
  %fraction = fsub T %nearly, %floor
  %too_low = fcmp ogt T %fraction, 0.5
  %next = fadd T %floor, 1.0
  %nonzero = select i1 %too_low, T %next, T %floor
  %quotient = fdiv T %a, %b
  %zero = call T @llvm.copysign.S(T 0.0, T %quotient)
  %is_zero = fcmp oeq T %nearly, 0.0
  %whole = select i1 %is_zero, T %zero, T %nonzero
  %by_zero = fcmp oeq T %b, 0.0
  %result = select i1 %by_zero, T %quotient, T %whole"""
# NumPy raises for a negative exponent. Here the result is truncated, so only 1 and -1 give any.
_INTEGER_POWER = """
  br label %loop
loop:
  %product = phi T [1, %0], [%next_product, %loop]
  %square = phi T [%a, %0], [%next_square, %loop]
  %bits = phi T [%b, %0], [%next_bits, %loop]
  %odd = trunc T %bits to i1
  %factor = select i1 %odd, T %square, T 1
  %next_product = mul T %product, %factor
  %next_square = mul T %square, %square
  %next_bits = lshr T %bits, 1
  %more = icmp ne T %next_bits, 0
  br i1 %more, label %loop, label %done
done:
  %size = call T @llvm.abs.S(T %a, i1 false)
  %large = icmp ne T %size, 1
  %negative = icmp slt T %b, 0
  %vanishes = and i1 %large, %negative
  %result = select i1 %vanishes, T 0, T %next_product"""
_FLOAT_SIGN = """
  %one = call T @llvm.copysign.S(T 1.0, T %a)
  %nonzero = fcmp one T %a, 0.0
  %zero_or_nan = fadd T %a, 0.0
  %result = select i1 %nonzero, T %one, T %zero_or_nan"""
_SIGN_BIT = """
  %one = call T @llvm.copysign.S(T 1.0, T %a)
  %result = fcmp olt T %one, 0.0"""

_UNSIGNED_POWER = _INTEGER_POWER.partition("  %size")[0] + "  %result = freeze T %next_product"
_UNSIGNED_DIVISION = """
  %zero = icmp eq T %b, 0
  %divisor = select i1 %zero, T 1, T %b
  %divided = {} T %a, %divisor
  %result = select i1 %zero, T 0, T %divided"""
_UNSIGNED_QUOTIENT, _UNSIGNED_REMAINDER = map(_UNSIGNED_DIVISION.format, ("udiv", "urem"))
_SHIFT = """
  %is_near = icmp ult T %b, BITS
  %shifted = {} T %a, %b
  %result = select i1 %is_near, T %shifted, T 0"""
_SIGNED_SHIFT = """
  %most = sub T BITS, 1
  %count = call T @llvm.umin.S(T %b, T %most)
  %result = ashr T %a, %count"""
_ZERO = "freeze T zeroinitializer"
_AND, _OR, _XOR = "and T %a, %b", "or T %a, %b", "xor T %a, %b"
OPERATIONS = {
    "add": Operation(2, "fadd T %a, %b", "add T %a, %b", _OR),
    "subtract": Operation(2, "fsub T %a, %b", "sub T %a, %b"),
    "multiply": Operation(2, "fmul T %a, %b", "mul T %a, %b", _AND),
    "divide": Operation(2, "fdiv T %a, %b", bools=AS_FLOATS),
    "floor_divide": Operation(2, _FLOAT_QUOTIENT, _INTEGER_QUOTIENT, "", _UNSIGNED_QUOTIENT),
    "remainder": Operation(2, _FLOAT_REMAINDER, _INTEGER_REMAINDER, "", _UNSIGNED_REMAINDER),
    "fmod": Operation(2, "frem T %a, %b", _DIVIDED, "", _UNSIGNED_REMAINDER),
    "power": Operation(2, _intrinsic("pow", 2, "afn "), _INTEGER_POWER, "", _UNSIGNED_POWER),
    "square": Operation(1, "fmul T %a, %a", "mul T %a, %a"),
    "left_shift": Operation(2, "", _SHIFT.format("shl")),
    "right_shift": Operation(2, "", _SIGNED_SHIFT, "", _SHIFT.format("lshr")),
    "real": Operation(1, SAME, SAME, SAME),
    "imag": Operation(1, _ZERO, _ZERO, _ZERO),
    "conjugate": Operation(1, SAME, SAME),
    "negative": Operation(1, "fneg T %a", "sub T 0, %a"),
    "positive": Operation(1, SAME, SAME),
    "bitwise_and": Operation(2, "", _AND, _AND),
    "bitwise_or": Operation(2, "", _OR, _OR),
    "bitwise_xor": Operation(2, "", _XOR, _XOR),
    "invert": Operation(1, "", "xor T %a, -1", "xor T %a, true"),
    "equal": _comparison("oeq", "eq", "eq"),
    "not_equal": _comparison("une", "ne", "ne"),
    "less": _comparison("olt", "slt", "ult"),
    "less_equal": _comparison("ole", "sle", "ule"),
    "greater": _comparison("ogt", "sgt", "ugt"),
    "greater_equal": _comparison("oge", "sge", "uge"),
    "minimum": _extreme("min", _AND),
    "maximum": _extreme("max", _OR),
    "abs": Operation(1, _intrinsic("fabs"), "call T @llvm.abs.S(T %a, i1 false)", SAME, SAME),
    "sign": Operation(
        1, _FLOAT_SIGN, "call T @llvm.scmp.S.S(T %a, T 0)", "", "call T @llvm.umin.S(T %a, T 1)"
    ),
    "copysign": Operation(2, _intrinsic("copysign", 2)),
    "round": Operation(1, _intrinsic("roundeven"), SAME),
    "rint": Operation(1, _intrinsic("roundeven")),
    **{name: Operation(1, _intrinsic(name), SAME, SAME) for name in ("floor", "ceil", "trunc")},
    **{name: Operation(1, _intrinsic(name)) for name in ("sqrt", "fabs")},
    **{e: _transcendental(e) for e in ("exp", "exp2", "log", "log2", "log10")},
    **{e: _transcendental(e) for e in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"arc{each}": _transcendental(f"a{each}") for each in ("sin", "cos", "tan")},
    **{f"arc{each}": _from_library(f"a{each}") for each in ("sinh", "cosh", "tanh")},
    **{name: _from_library(name) for name in ("expm1", "log1p", "cbrt", "erf", "erfc")},
    **{name: _from_library(name, 2) for name in ("hypot", "nextafter")},
    "arctan2": _transcendental("atan2", 2),
    "gamma": _from_library("tgamma"),
    "lgamma": _from_library("lgamma"),
    "isnan": _is_in_class(0x003),
    "isinf": _is_in_class(0x204),
    "isfinite": _is_in_class(0x1F8),
    "signbit": Operation(1, _SIGN_BIT, bools=AS_FLOATS, gives_bool=True),
}
_ODD = "sin", "tan", "sinh", "tanh", "arcsinh", "arctanh", "erf"
OPERATIONS |= {name: _odd(OPERATIONS[name]) for name in _ODD}
OF_COMPLEX_NUMBERS = (
    *("add", "subtract", "multiply", "divide", "power", "square", "negative", "positive", "abs"),
    *("conjugate", "exp", "sqrt", "equal", "not_equal", "isnan", "isinf", "isfinite"),
)
# Those of `math`, of Python and of SymPy.
OTHER_NAMES = {
    **{f"a{name[3:]}": name for name in OPERATIONS if name.startswith("arc")},
    "pow": "power",
    "conj": "conjugate",
    "true_divide": "divide",
    "mod": "remainder",
    "Mod": "remainder",
    "absolute": "abs",
    "Abs": "abs",
    "min": "minimum",
    "Min": "minimum",
    "max": "maximum",
    "Max": "maximum",
    "ceiling": "ceil",
}


def arity_of(name: str) -> int:
    return 3 if name == "where" else OPERATIONS[name].arity
