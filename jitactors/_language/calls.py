"""The functions of Python, `math` and NumPy that the language knows, by their names."""

import functools
import inspect
import math
import re
import sys
from collections.abc import Callable, Mapping, Sized
from typing import Any

import attrs

from . import arrays, integers, operators, reading, reductions, scalars, sequences, whole_arrays
from .emitter import Emitter
from .operations import OPERATIONS, OTHER_NAMES, arity_of
from .types import (
    INTEGERS,
    Array,
    Builtin,
    Integer,
    Refused,
    Scalar,
    Value,
    common_kind,
    describe,
    is_array,
    is_bytes,
    is_integer,
    is_number,
    is_numeric,
    is_scalar,
    is_weak,
    kind_of,
    numpy_name,
    rank,
    size_of,
)
from .variables import widened

_TYPE_NAMES = {kind: "np." + numpy_name(kind) for kind in (*INTEGERS, "bool", "f32", "f64", "c128")}
_TYPE_NAMES["bool"] = "np.bool_"
_OTHER_SPELLINGS = {
    **dict.fromkeys(("np.int_", "np.intp", "np.longlong", "np.long"), "np.int64"),
    **dict.fromkeys(("np.uint", "np.uintp", "np.ulonglong"), "np.uint64"),
    "np.bool": "np.bool_",
    "np.double": "np.float64",
    "np.single": "np.float32",
    "np.amin": "np.min",
    "np.amax": "np.max",
    "np.around": "np.round",
    "np.intc": "np.int32",
    "numba.prange": "range",
    **{"numba" + name[2:]: name for name in _TYPE_NAMES.values()},
}
KINDS = {name: kind for kind, name in _TYPE_NAMES.items()}
KINDS |= {"bool": "bool", "int": "i64", "float": "f64", "complex": "c128"}
_KINDS_AS_TEXT = {name.removeprefix("np."): kind for name, kind in KINDS.items()}
_KINDS_AS_TEXT |= {f"{e[0]}{size_of(e)}": e for e in _TYPE_NAMES if e != "bool"} | {"?": "bool"}
_CONSTANTS: dict[str, Value] = {
    f"{module}.{name}": getattr(math, name)
    for module in ("np", "math", "cmath")
    for name in ("pi", "e", "inf", "nan", "tau")
} | {"np.newaxis": None}
_NUMBAS = "; write a loop, or leave this function to numba"
_INSTEAD = dict.fromkeys(("print", "input", "open", "breakpoint"), "; do that in its caller")
_METHODS = *reductions.NAMES, "dot", "copy", "astype", "fill", "conj", "conjugate", "clip"


@attrs.frozen(eq=False)
class BoundMethod:
    """A method that has been looked up, and is yet to be called."""

    function: Builtin
    receiver: Value


def named(name: str) -> Value:
    return _CONSTANTS.get(name, Builtin(_OTHER_SPELLINGS.get(name, name)))


def attribute(out: Emitter, value: Value, name: str) -> Value:
    if isinstance(value, Builtin):
        is_its_type = value.name in KINDS and name == "type"
        return value if is_its_type else named(f"{value.name}.{name}")
    if is_numeric(value) and not is_bytes(value):
        match name:
            case "real" | "imag":
                return _part(out, name, value)
            case "dtype":
                return Builtin(_TYPE_NAMES[kind_of(value)])
            case "shape" if is_array(value):
                return value.shape
            case "ndim" if is_array(value):
                return len(value.shape)
            case "size" if is_array(value):
                return arrays.size(out, value.shape)
            case "T" if is_array(value):
                array = whole_arrays.in_memory(out, value)
                return attrs.evolve(array, shape=array.shape[::-1], strides=array.strides[::-1])
            case _ if name in _METHODS:
                return BoundMethod(Builtin("." + name), value)
    known = "shape", "size", "ndim", "dtype", *_METHODS
    advice = "; only an array has" if name in known else reading.suggestion(name, known)
    raise Refused(f"a kernel's {describe(value)} has no .{name}{advice or _NUMBAS}")


def _weak_like(given: Value, result: Value) -> Value:
    return scalars.weakened(result) if is_weak(given) else result


def _part(out: Emitter, name: str, value: Value) -> Value:
    if is_number(value):
        return getattr(value, name)
    if not isinstance(value, Array):
        return _weak_like(value, whole_arrays.apply(out, name, value))
    if value.kind != "c128":
        return value if name == "real" else _full_like(out, value, 0)
    strides = tuple(out.op("mul", each, 2) for each in value.strides)
    view = attrs.evolve(value, kind="f64", strides=strides)
    return attrs.evolve(view, data=arrays.address(out, view, int(name == "imag")))


def call(out: Emitter, name: str, arguments: list[Value], keywords: Mapping[str, Value]) -> Value:
    if (function := _FUNCTIONS.get(name)) is None:
        advice = _INSTEAD.get(name, "") if _exists(name) else reading.suggestion(name, NAMES)
        raise Refused(f"a kernel has no {name}{advice or _NUMBAS}")
    is_numpys_reduction = "." in name and name.rpartition(".")[2] in reductions.NAMES
    if "axis" in keywords or (is_numpys_reduction and len(arguments) > 1):
        raise Refused(f"an axis for {name} is numba's job; loop over the rows, and reduce each")
    try:
        _signature(name).bind(out, *arguments, **keywords)
    except TypeError as error:
        raise Refused(f"{name.lstrip('.')}() in a kernel: {error}") from None
    return function(out, *arguments, **keywords)


def _exists(name: str) -> bool:
    """Whether Python has a name. It is then no misspelling, and a near one is other mathematics."""
    prefix, _, last = name.rpartition(".")
    module = sys.modules.get({"": "builtins", "np": "numpy"}.get(prefix, prefix))
    return module is None or last in vars(module)


@functools.cache
def _signature(name: str) -> inspect.Signature:
    return inspect.signature(_FUNCTIONS[name])


def _number(value: Value) -> Value:
    if not is_scalar(value):
        advice = "; NumPy's function of that name takes arrays" * is_array(value)
        raise Refused(f"expected a number, not {describe(value)}{advice}")
    return value


def truth(out: Emitter, value: Value) -> Value:
    if isinstance(value, Scalar):
        return scalars.cast(out, value, "bool")
    if is_array(value) and not is_bytes(value):
        raise Refused(f"the truth of {describe(value)} is ambiguous; write .any(), .all() or len()")
    return out.compare("ne", value.shape[0], 0) if is_array(value) else bool(value)


# Python's own


def _int(out: Emitter, value: Value = 0, /) -> Value:
    if rank(kind_of(_number(value))) < 2:
        return scalars.as_int(out, value)
    if isinstance(value, float) and math.isfinite(value):
        return operators.checked(int(value))
    return integers.of_float(out, scalars.cast(out, value, "f64"))


def _float(out: Emitter, value: Value = 0.0, /) -> Value:
    is_named = isinstance(value, str) and re.fullmatch("[+-]?(inf|infinity|nan)", value.lower())
    if is_named or isinstance(value, int | float):
        return float(value)
    return scalars.weakened(scalars.cast(out, _number(value), "f64"))


def _complex(out: Emitter, real: Value = 0.0, imag: Value = None) -> Value:
    if imag is None:
        return scalars.weakened(scalars.cast(out, _number(real), "c128"))
    return scalars.weakened(scalars.complex_of(out, _number(real), _number(imag)))


def _bool(out: Emitter, value: Value = False, /) -> Value:
    return scalars.weakened(truth(out, value))


def _len(out: Emitter, value: Value, /) -> Value:
    return value.shape[0] if is_array(value) else sequences.of(out, value).count


def _abs(out: Emitter, value: Value, /) -> Value:
    if is_number(value):
        return abs(value)
    if is_weak(value) and rank(value.kind) < 2:
        number = scalars.as_int(out, value)
        size = out.extreme("max", number, integers.arithmetic(out, "sub", 0, number))
        return out.extreme("max", size, 0)
    return _weak_like(value, whole_arrays.apply(out, "abs", value))


def _extreme(name: str, out: Emitter, first: Value, /, *others: Value) -> Value:
    """Python's `min` or `max`, which keeps the earlier of two unless the later is better."""
    if not (others or isinstance(first, tuple)):
        items, if_empty = whole_arrays.in_memory(out, first), f"{name}() arg is an empty sequence"
        return out.unit.call_prelude(out, "extreme_of", items, Builtin(name), if_empty)
    if not (values := (first, *others) if others else first):
        raise Refused(f"{name}() of an empty tuple")
    best = _number(values[0])
    for value in map(_number, values[1:]):
        a, b = widened(out, [value, best])
        if kind_of(a) == "i64":
            best = out.extreme(name, scalars.as_int(out, a), scalars.as_int(out, b))
        else:
            is_better = operators.operate(out, "less" if name == "min" else "greater", value, best)
            best = sequences.chosen(out, is_better, a, b)
    return best


def _sum(out: Emitter, items: Value, /, start: Value = 0) -> Value:
    if isinstance(items, tuple):
        return functools.reduce(functools.partial(operators.operate, out, "add"), items, start)
    if is_array(items) and len(items.shape) > 1:
        raise Refused(f"sum() of {describe(items)} adds its rows; write .sum() for all its items")
    if is_array(items) and is_integer(items.kind):
        total = out.unit.call_prelude(out, "sum_of", whole_arrays.in_memory(out, items))
    else:
        total = reductions.reduce(out, "sum", items)
    return operators.operate(out, "add", start, total) if start != 0 else total


def any_or_all(name: str, out: Emitter, items: Value, /) -> Value:
    if isinstance(items, tuple):
        return _bool(out, (out.any if name == "any" else out.all)(*[truth(out, e) for e in items]))
    return _bool(out, reductions.reduce(out, name, items))


def _rounded(name: str, out: Emitter, value: Value, /) -> Value:
    is_whole = rank(kind_of(_number(value))) < 2
    return _int(out, value if is_whole else scalars.apply(out, name, value))


def _divmod(out: Emitter, a: Value, b: Value, /) -> Value:
    results = [operators.operate(out, each, a, b) for each in ("floor_divide", "remainder")]
    return tuple(whole_arrays.in_memory(out, each) for each in results)


def _of_math(name: str, kind: str, out: Emitter, /, *values: Value) -> Value:
    if name == "log" and len(values) == 2:
        return operators.operate(out, "divide", *[_of_math(name, kind, out, e) for e in values])
    if name == "hypot" and len(values) > 2:
        return functools.reduce(functools.partial(_of_math, name, kind, out), values)
    check_count(name, values, arity_of(name))
    given = [scalars.cast(out, _number(each), kind) for each in values]
    if name == "power":  # a constant exponent has code of its own
        exponent = values[1] if is_number(values[1]) else given[1]
        return _float(out, operators.operate(out, name, given[0], exponent))
    return scalars.weakened(scalars.apply(out, name, *given))


def check_count(name: str, values: Sized, *counts: int) -> None:
    if len(values) not in counts:
        allowed = " or ".join(map(str, counts))
        raise Refused(f"{name} takes {allowed} argument{'s' * (counts != (1,))}, not {len(values)}")


# NumPy's


def _ufunc(name: str, out: Emitter, /, *values: Value) -> Value:
    check_count(name, values, arity_of(name))
    result = whole_arrays.apply(out, name, *[as_array(out, each) for each in values])
    return scalars.as_item(out, result) if is_scalar(result) else result


def _logical(name: str, out: Emitter, /, *values: Value) -> Value:
    return _ufunc(name, out, *[_ufunc("not_equal", out, each, 0) for each in values])


def _clip(out: Emitter, a: Value, a_min: Value = None, a_max: Value = None) -> Value:
    for name, bound in (("maximum", a_min), ("minimum", a_max)):
        a = a if bound is None else _ufunc(name, out, a, bound)
    return a


def _cast(kind: str, out: Emitter, value: Value = 0, /) -> Value:
    """Call a NumPy type. An int wraps to np.uint64, for hashes of items that are read as ints."""
    if is_array(value):
        return _astype(out, value, numpy_name(kind))
    if isinstance(_number(value), Scalar) and "u64" in (kind, value.kind):
        result = scalars.cast(out, Scalar(value.kind, value.ir), kind)
    else:
        result = arrays.fitted(out, value, kind)
    return scalars.weakened(result) if kind == "i64" else result


def kind_named(dtype: Value) -> str | None:
    if isinstance(dtype, Builtin):
        return KINDS.get(_OTHER_SPELLINGS.get(dtype.name, dtype.name))
    return _KINDS_AS_TEXT.get(dtype) if isinstance(dtype, str) else None


def _kind(dtype: Value, default: str) -> str:
    if dtype is None:
        return default
    if kind := kind_named(dtype):
        return kind
    shown = dtype if isinstance(dtype, str) else describe(dtype)
    raise Refused(f"a kernel has no dtype {shown}; use {', '.join(_TYPE_NAMES.values())}")


def _shape(out: Emitter, shape: Value) -> list[Integer]:
    return [arrays.as_index(out, each) for each in (shape if isinstance(shape, tuple) else [shape])]


def _empty(out: Emitter, shape: Value, dtype: Value = None) -> Array:
    return arrays.allocate(out, _kind(dtype, "f64"), _shape(out, shape), out.unit.zeroes_memory)


def _zeros(out: Emitter, shape: Value, dtype: Value = None) -> Array:
    return arrays.allocate(out, _kind(dtype, "f64"), _shape(out, shape), is_zeroed=True)


def _full(out: Emitter, shape: Value, fill_value: Value, dtype: Value = None) -> Array:
    array = arrays.allocate(out, _kind(dtype, kind_of(fill_value)), _shape(out, shape))
    if is_scalar(fill_value) and kind_of(fill_value) != "i64":
        fill_value = scalars.cast(out, fill_value, array.kind)
    whole_arrays.assign(out, array, fill_value)
    return array


def _ones(out: Emitter, shape: Value, dtype: Value = None) -> Array:
    return _full(out, shape, 1.0, dtype)


def _like(make: Callable[..., Array], out: Emitter, a: Value, dtype: Value = None) -> Array:
    if not is_array(a):
        raise Refused(f"expected an array, not {describe(a)}")
    return make(out, a.shape, dtype=numpy_name(_kind(dtype, a.kind)))


def _full_like(out: Emitter, a: Value, fill_value: Value, dtype: Value = None) -> Array:
    return _like(functools.partial(_full, fill_value=fill_value), out, a, dtype)


def _arange(
    out: Emitter, start: Value, stop: Value = None, step: Value = 1, dtype: Value = None
) -> Array:
    given = (0, start, step) if stop is None else (start, stop, step)
    is_real = rank(common_kind(*map(_number, given))) > 1
    out.require(truth(out, step), *integers.BY_ZERO)
    values = sequences.of_floats(out, *given) if is_real else sequences.of_range(out, *given)
    array = arrays.allocate(out, _kind(dtype, "f64" if is_real else "i64"), [values.count])
    if is_real and rank(array.kind) < 2:
        raise Refused("arange of floats gives floats; pass ints for a dtype of integers")
    with out.loop(values.count) as index:
        item = values.item(index)
        arrays.store(out, array.kind, arrays.address(out, array, index), Scalar(item.kind, item.ir))
    return array


def _array(out: Emitter, object: Value, dtype: Value = None) -> Array:
    if is_array(object):
        return whole_arrays.copy(out, object, _kind(dtype, object.kind))
    shape, items = list[int](), [object]
    while items and all(isinstance(each, tuple) for each in items):
        if len(lengths := set(map(len, items))) > 1:
            raise Refused("the rows of an array must have one length")
        shape, items = [*shape, *lengths], [each for row in items for each in row]
    kind = common_kind(*[Scalar(kind_of(_number(each)), "") for each in items]) if items else "f64"
    array = arrays.allocate(out, _kind(dtype, kind), shape)
    for place, each in enumerate(items):
        item = arrays.fitted(out, each, array.kind)
        arrays.store(out, array.kind, arrays.address(out, array, place), item)
    return array


def as_array(out: Emitter, value: Value, kind: str | None = None) -> Value:
    return _array(out, value, kind and numpy_name(kind)) if isinstance(value, tuple) else value


def _asarray(out: Emitter, a: Value, dtype: Value = None) -> Value:
    return a if is_array(a) and _kind(dtype, a.kind) == a.kind else _array(out, a, dtype)


def _astype(out: Emitter, value: Value, dtype: Value) -> Value:
    convert = functools.partial(scalars.cast, out, kind=_kind(dtype, "f64"))
    return whole_arrays.fused(out, convert, value) if is_array(value) else convert(value)


def _fill(out: Emitter, a: Value, value: Value) -> None:
    if not isinstance(a, Array):
        raise Refused(f"only an array in a variable can be filled, not this {describe(a)}")
    arrays.require_writable(out, a)
    whole_arrays.assign(out, a, _number(value))


def _reduce(name: str, out: Emitter, a: Value) -> Value:
    return reductions.reduce(out, name, as_array(out, a))


def _by_name(template: str, function: Callable[..., Value], names: Any) -> dict[str, Any]:
    """Name forms of a function. `names` has its first argument, or maps each name to that."""
    pairs = names.items() if isinstance(names, dict) else zip(names, names, strict=True)
    return {template.format(name): functools.partial(function, first) for name, first in pairs}


_UFUNCS = {name: name for name in (*OPERATIONS, "where")} | OTHER_NAMES
_IN_MATH = {name: each for name, each in _UFUNCS.items() if hasattr(math, name)}
del _IN_MATH["remainder"]  # which is IEEE's there
_LOGICAL = {"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor", "not": "invert"}
_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "int": _int,
    "float": _float,
    "complex": _complex,
    "bool": _bool,
    "len": _len,
    "abs": _abs,
    "sum": _sum,
    "divmod": _divmod,
    "round": functools.partial(_rounded, "round"),
    "pow": lambda out, base, exp: operators.operate(out, "power", base, exp),
    **_by_name("{}", _extreme, ("min", "max")),
    **_by_name("{}", any_or_all, ("any", "all")),
    **sequences.FUNCTIONS,
    **{f"math.{name}": functools.partial(_of_math, each, "f64") for name, each in _IN_MATH.items()},
    **_by_name("math.{}", _rounded, ("floor", "ceil", "trunc")),
    "math.gcd": lambda out, a, b: out.unit.call_prelude(out, "gcd", *_shape(out, (a, b))),
    **{f"cmath.{name}": functools.partial(_of_math, name, "c128") for name in ("exp", "sqrt")},
    **_by_name("np.{}", _ufunc, _UFUNCS),
    **_by_name("np.logical_{}", _logical, _LOGICAL),
    **_by_name("np.{}", _reduce, reductions.NAMES),
    **_by_name("{}", _cast, {name: kind for kind, name in _TYPE_NAMES.items()}),
    **_by_name("np.{}_like", _like, {"empty": _empty, "zeros": _zeros, "ones": _ones}),
    "np.empty": _empty,
    "np.zeros": _zeros,
    "np.ones": _ones,
    "np.full": _full,
    "np.full_like": _full_like,
    "np.arange": _arange,
    "np.array": _array,
    "np.clip": _clip,
    "np.asarray": _asarray,
    "np.copy": lambda out, a: _array(out, a),
    "np.dot": reductions.dot,
}
_FUNCTIONS |= {f".{e}": _FUNCTIONS.get(f"np.{e}", _astype) for e in _METHODS} | {".fill": _fill}
_FUNCTIONS[".conjugate"] = lambda out, a: _weak_like(a, _ufunc("conjugate", out, a))
NAMES = [name for name in _FUNCTIONS if name[0] != "."]
