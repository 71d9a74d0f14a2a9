"""Signatures: inferred from an IR prototype, or declared as text and checked against one."""

import functools
import re
from typing import NamedTuple

from .._errors import SignatureError
from . import value_types
from .brackets import closing, split
from .patterns import pattern
from .value_types import POINTER, VOID, Type

MAX_PARAMETERS = 255

_ARRAY = pattern(
    r"(?:(mut|arrow|(?:mut\s+)?strided)\s+)?(\w+|[({<].*[>})])\s*\[([^][]*)\]\s*(\??)", re.ASCII
)
_LENGTH = pattern(r"([A-Za-z_]\w*)\s*:\s*(\w+)", re.ASCII)
_CONVENTION = pattern(r"(\w*cc\d*|\w+_(kernel|func|pcs\w*)) ")
_ONLY_FOR_THUNKS = pattern(r" align \d+|(?<=\)) \+.*")


class Parameter(NamedTuple):
    """One of the machine code's parameters, and where its value comes from."""

    # Python passes a "value", an "array", a "strided" array or an "arrow". The thunk fills in a
    # "length" or "cancel".
    role: str
    type: Type  # an array's is that of its items
    name: str = ""  # a length's
    shape: tuple[str | int, ...] = ()
    mutable: bool = False
    optional: bool = False

    @property
    def native(self) -> Type:
        return POINTER if self.shape else self.type

    @property
    def is_argument(self) -> bool:
        """Whether Python passes it, and not the thunk."""
        return self.role not in ("length", "cancel")

    def __str__(self) -> str:
        if self.shape:
            prefix = "mut " * self.mutable + f"{self.role} " * (self.role != "array")
            suffix = "?" if self.optional else ""
            return f"{prefix}{self.type}[{', '.join(map(str, self.shape))}]{suffix}"
        if self.role == "length":
            return f"{self.name}: {self.type}"
        return "cancel" if self.role == "cancel" else str(self.type)


class Signature(NamedTuple):
    """How Python calls a function."""

    result: Type
    parameters: tuple[Parameter, ...]
    prototype: str = ""  # after it come any CPU features that decide how its vectors are passed
    problem: str = ""  # why Python cannot call it, if it cannot
    key: str = ""  # equal for signatures that can share glue; `from_key` reads it

    @property
    def arguments(self) -> list[Parameter]:
        return [each for each in self.parameters if each.is_argument]

    @property
    def outputs(self) -> tuple[Type, ...]:
        """The types of the outputs of its ufunc."""
        return self.result.fields if self.result.kind == "tuple" else (self.result,)

    @property
    def operands(self) -> list[Type]:
        return [*[each.type for each in self.parameters], *self.outputs]

    @property
    def features(self) -> str:
        return self.prototype.rpartition(")")[2].strip()

    def __str__(self) -> str:
        if self.problem:
            return self.prototype
        return f"{self.result}({', '.join(map(str, self.parameters))})"


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> Signature:
    """Read a declared signature, or raise SignatureError."""
    try:
        return _parse(text)
    except ValueError as error:
        raise SignatureError(f"bad signature {text!r}: {error}") from None


def _parse(text: str) -> Signature:
    text = text.strip()
    start = text.find("(", closing(text) + 1 if text.startswith("(") else 0)
    if start < 1 or start + closing(text[start:]) != len(text) - 1:
        raise ValueError("write it as result(parameter, ...), such as f64(f64[n], n: i64)")
    inside = text[start + 1 : -1].strip()
    pieces = list(split(inside + ",", ",")) if inside else []
    if "".join(",".join(pieces).split()) != "".join(inside.split()):
        raise ValueError("its brackets do not match")
    parameters = tuple(map(_parameter, pieces))
    dimensions = {each for parameter in parameters for each in parameter.shape}
    for parameter in parameters:
        if parameter.role == "length" and parameter.name not in dimensions:
            raise ValueError(f"{parameter.name} is not the length of any array")
    if sum(each.role == "cancel" for each in parameters) > 1:
        raise ValueError("it has more than one cancel")
    return Signature(value_types.declared(text[:start].strip(), is_result=True), parameters)


def _parameter(text: str) -> Parameter:
    if text == "cancel":
        return Parameter("cancel", POINTER)
    if found := _ARRAY.fullmatch(text):
        shape = tuple(_dimension(each.strip()) for each in found[3].split(","))
        if found[1] != "arrow":
            item, words = value_types.item(found[2]), (found[1] or "").split()
            role = "strided" if "strided" in words else "array"
            return Parameter(role, item, "", shape, "mut" in words, bool(found[4]))
        if len(shape) > 1:
            raise ValueError("an Arrow column has one dimension")
        return Parameter(
            "arrow", value_types.arrow_item(found[2]), "", shape, False, bool(found[4])
        )
    if found := _LENGTH.fullmatch(text):
        if not (length := value_types.declared(found[2])).is_integer or length.is_wide:
            raise ValueError(
                f"the length {found[1]} must be an integer of up to 64 bits, not {found[2]}"
            )
        return Parameter("length", length, found[1])
    if text.split()[:2] in (["mut", "arrow"], ["arrow", "mut"]):
        raise ValueError("an Arrow column cannot be mut")
    if text == "void":
        raise ValueError("a parameter cannot be void; leave the parentheses empty")
    return Parameter("value", value_types.declared(text))


def _dimension(text: str) -> str | int:
    if text.isascii() and text.isidentifier():
        return text
    if text.isascii() and text.isdecimal() and len(text) < 19:
        return int(text)
    raise ValueError(f"an array's length must be a name or a number, not {text!r}")


@functools.lru_cache(maxsize=1024)
def infer(prototype: str) -> Signature:
    result, _, rest = prototype.partition("(")
    pieces = list(split(rest, ","))
    try:
        if _CONVENTION.match(result):
            raise ValueError("it does not use the C calling convention")
        if "..." in pieces:
            raise ValueError("it takes variable arguments (varargs)")
        if len(pieces) > MAX_PARAMETERS:
            raise ValueError(f"it has {len(pieces)} parameters, and the limit is {MAX_PARAMETERS}")
        returned = _from_ir("returns", result)
        parameters = tuple(Parameter("value", _from_ir("passes", each)) for each in pieces)
        return Signature(returned, parameters, prototype, key=f"|{prototype}")
    except ValueError as error:
        return Signature(VOID, (), prototype, problem=str(error))


def _from_ir(verb: str, text: str) -> Type:
    try:
        return value_types.from_ir(text)
    except ValueError as error:
        raise ValueError(f"it {verb} {error}") from None


@functools.lru_cache(maxsize=1024)
def bind(declared: str | None, prototype: str) -> Signature:
    """The signature of a function, or SignatureError if what was declared does not fit it."""
    actual = infer(prototype)
    if declared is None:
        return actual
    wanted = parse(declared)
    if problem := actual.problem or _mismatch(wanted, actual):
        raise SignatureError(f"{declared} does not fit the IR's {prototype}: {problem}")
    parameters = tuple(
        ours if ours.shape else ours._replace(type=ours.type.passed_as(theirs.type))
        for ours, theirs in zip(wanted.parameters, actual.parameters, strict=True)
    )
    result = wanted.result.passed_as(actual.result)
    return Signature(result, parameters, prototype, key=f"{_anonymous(wanted)}|{prototype}")


def _mismatch(wanted: Signature, actual: Signature) -> str:
    if len(wanted.parameters) != len(actual.parameters):
        return f"it has {len(wanted.parameters)} parameters, not {len(actual.parameters)}"
    if not wanted.result.fits(actual.result):
        return f"the result is {wanted.result}, not {actual.result.ir}"
    for number, (ours, theirs) in enumerate(
        zip(wanted.parameters, actual.parameters, strict=True), 1
    ):
        if not ours.native.fits(theirs.type):
            return f"parameter {number} is {ours}, not {theirs.type.ir}"
        if theirs.type.memory and ours.role != "value":
            return f"parameter {number} is {theirs.type.extension}, which must be declared as ptr"
    return ""


def _anonymous(signature: Signature) -> Signature:
    """Rename the lengths in order, so that their spelling does not multiply the glue."""
    names: dict[str, str] = {}

    def rename(name: str) -> str:
        return name and names.setdefault(name, f"n{len(names)}")

    return signature._replace(
        parameters=tuple(
            each._replace(
                name=rename(each.name),
                shape=tuple(rename(d) if isinstance(d, str) else d for d in each.shape),
            )
            for each in signature.parameters
        )
    )


def from_key(key: str) -> Signature:
    declared, _, prototype = key.partition("|")
    return bind(declared or None, prototype)


def native_prototype(signature: Signature) -> str:
    """The IR prototype that a declared signature implies."""
    return f"{signature.result.ir}({', '.join(each.native.ir for each in signature.parameters)})"


def compatible(caller: str, callee: str) -> bool:
    """Whether code that declares one prototype can call a function that has the other."""
    if caller == callee:
        return True
    caller, callee = _ONLY_FOR_THUNKS.sub("", caller), _ONLY_FOR_THUNKS.sub("", callee)
    if caller in (callee, re.sub(r"^([\w ]*) zeroext\(", r"\1(", callee)):
        return True
    ours, theirs = infer(caller), infer(callee)
    if ours.problem or theirs.problem or _mismatch(ours, theirs):
        return False
    # The side that receives a narrow integer may rely on its extension; the sender must match.
    pairs = [(a.type, b.type) for a, b in zip(ours.parameters, theirs.parameters, strict=True)]
    return all(
        receiver.extension == sender.extension
        or (receiver.is_integer and receiver.bits >= 32)
        or not (receiver.extension or sender.memory or (sender.fields and sender.extension))
        for sender, receiver in [*pairs, (theirs.result, ours.result)]
    )
