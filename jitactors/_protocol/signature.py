"""Signatures: inferred from an IR prototype, or declared as text and checked against one."""

import functools
import re
from typing import NamedTuple

from .._errors import SignatureError

MAX_PARAMETERS = 255

_DECLARATION = re.compile(r"\s*(\w+)\s*\((.*)\)\s*", re.DOTALL | re.ASCII)
_COMMA = re.compile(r",(?![^][]*\])")
_ARRAY = re.compile(r"(mut\s+)?(\w+)\s*\[([^][]*)\]", re.ASCII)
_LENGTH = re.compile(r"([A-Za-z_]\w*)\s*:\s*(\w+)", re.ASCII)
_INTEGER = re.compile(r"([iu])([1-9][0-9]?)")
_IR_SCALAR = re.compile(r"(void|ptr|float|double|i[0-9]+)(?: (signext|zeroext))?")


class Scalar(NamedTuple):
    """The type of one value."""

    # "void", "bool", "float", "ptr", "signed", "unsigned", or "int", which takes either sign.
    kind: str
    bits: int
    extension: str = ""  # the IR's signext or zeroext

    @property
    def ir(self) -> str:
        if self.kind == "float":
            return "float" if self.bits == 32 else "double"
        return self.kind if self.kind in ("void", "ptr") else f"i{self.bits}"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "signed", "unsigned")

    @property
    def reads_unsigned(self) -> bool:
        return self.kind == "unsigned" or (self.kind == "int" and self.extension == "zeroext")

    @property
    def limits(self) -> tuple[int, int]:
        low = 0 if self.kind in ("unsigned", "ptr") else -(1 << self.bits - 1)
        return low, (1 << self.bits - (self.kind == "signed")) - 1

    @property
    def letters(self) -> str:
        """The struct module's codes for this kind. The item size is checked apart."""
        wide = {"signed": "bhilqn", "unsigned": "BHILQN", "float": "efd", "bool": "?"}[self.kind]
        return wide + "c" * (self.bits == 8)

    @property
    def size(self) -> int:
        return (self.bits + 7) // 8

    def __str__(self) -> str:
        if self.is_integer:
            return f"{'u' if self.reads_unsigned else 'i'}{self.bits}"
        return f"f{self.bits}" if self.kind == "float" else self.kind


POINTER = Scalar("ptr", 64)
_NAMED = {
    "void": Scalar("void", 0),
    "bool": Scalar("bool", 1),
    "i1": Scalar("bool", 1),
    "f32": Scalar("float", 32),
    "f64": Scalar("float", 64),
    "ptr": POINTER,
}
_IR_NAMES = {"float": "f32", "double": "f64"}


class Parameter(NamedTuple):
    """One of the machine code's parameters, and where its value comes from."""

    role: str  # Python passes a "value" or an "array"; the thunk fills in a "length" or "cancel"
    type: Scalar  # an array's is that of its elements
    name: str = ""  # a length's
    shape: tuple[str | int, ...] = ()
    mutable: bool = False

    @property
    def native(self) -> Scalar:
        return POINTER if self.role == "array" else self.type

    def __str__(self) -> str:
        if self.role == "array":
            return f"{'mut ' * self.mutable}{self.type}[{', '.join(map(str, self.shape))}]"
        if self.role == "length":
            return f"{self.name}: {self.type}"
        return "cancel" if self.role == "cancel" else str(self.type)


class Signature(NamedTuple):
    """How Python calls a function."""

    result: Scalar
    parameters: tuple[Parameter, ...]
    prototype: str = ""
    problem: str = ""  # why Python cannot call it, if it cannot
    key: str = ""  # equal for signatures that can share glue; `from_key` reads it

    @property
    def arguments(self) -> list[Parameter]:
        """The parameters that Python passes."""
        return [each for each in self.parameters if each.role in ("value", "array")]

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
    if (found := _DECLARATION.fullmatch(text)) is None:
        raise ValueError("write it as result(parameter, ...), such as f64(f64[n], n: i64)")
    pieces = _COMMA.split(found[2]) if found[2].strip() else []
    parameters = tuple(_parameter(each.strip()) for each in pieces)
    dimensions = {each for parameter in parameters for each in parameter.shape}
    for parameter in parameters:
        if parameter.role == "length" and parameter.name not in dimensions:
            raise ValueError(f"{parameter.name} is not the length of any array")
    if sum(each.role == "cancel" for each in parameters) > 1:
        raise ValueError("it has more than one cancel")
    return Signature(_scalar(found[1]), parameters)


def _parameter(text: str) -> Parameter:
    if text == "cancel":
        return Parameter("cancel", POINTER)
    if found := _ARRAY.fullmatch(text):
        element = Scalar("float", 16) if found[2] == "f16" else _scalar(found[2])
        if element.kind in ("void", "ptr") or element.bits not in (1, 8, 16, 32, 64):
            raise ValueError(f"there are no arrays of {found[2]}")
        shape = tuple(_dimension(each.strip()) for each in found[3].split(","))
        return Parameter("array", element, shape=shape, mutable=bool(found[1]))
    if found := _LENGTH.fullmatch(text):
        if not (length := _scalar(found[2])).is_integer:
            raise ValueError(f"the length {found[1]} must be an integer, not {found[2]}")
        return Parameter("length", length, found[1])
    if text == "void":
        raise ValueError("a parameter cannot be void; leave the parentheses empty")
    return Parameter("value", _scalar(text))


def _dimension(text: str) -> str | int:
    if text.isascii() and text.isidentifier():
        return text
    if text.isascii() and text.isdecimal() and len(text) < 19:
        return int(text)
    raise ValueError(f"an array's length must be a name or a number, not {text!r}")


def _scalar(text: str) -> Scalar:
    if text in _NAMED:
        return _NAMED[text]
    if (found := _INTEGER.fullmatch(text)) and 1 < int(found[2]) <= 64:
        return Scalar("signed" if found[1] == "i" else "unsigned", int(found[2]))
    raise ValueError(f"{text!r} is not a type; use bool, i8 to i64, u8 to u64, f32, f64 or ptr")


@functools.lru_cache(maxsize=1024)
def infer(prototype: str) -> Signature:
    result, _, rest = prototype.partition("(")
    pieces = rest[:-1].split(", ") if rest[:-1] else []
    try:
        if len(pieces) > MAX_PARAMETERS:
            raise ValueError(f"it has {len(pieces)} parameters, and the limit is {MAX_PARAMETERS}")
        parameters = tuple(Parameter("value", _ir_scalar(each)) for each in pieces)
        return Signature(_ir_scalar(result), parameters, prototype, key=f"|{prototype}")
    except ValueError as error:
        return Signature(_NAMED["void"], (), prototype, problem=str(error))


def _ir_scalar(text: str) -> Scalar:
    if (found := _IR_SCALAR.fullmatch(text)) is None:
        raise ValueError(_why_not_scalar(text))
    name, extension = _IR_NAMES.get(found[1], found[1]), found[2] or ""
    if name in _NAMED:
        return _NAMED[name]._replace(extension=extension)
    if int(name[1:]) > 64:
        raise ValueError(f"{name} is wider than 64 bits")
    return Scalar("int", int(name[1:]), extension)


def _why_not_scalar(text: str) -> str:
    for pattern, reason in (
        (r"^\.\.\.$", "it takes variable arguments (varargs)"),
        (r"^(\w*cc\d*|\w+_(kernel|func|pcs\w*)) ", "it does not use the C calling convention"),
        (r"^<\d|^<vscale", "it passes a vector"),
        (r"^[{<[]", "it passes an aggregate"),
    ):
        if re.search(pattern, text):
            return reason
    return f"it passes {text.partition('(')[0]}"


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
        ours._replace(type=ours.type._replace(extension=theirs.type.extension))
        for ours, theirs in zip(wanted.parameters, actual.parameters, strict=True)
    )
    result = wanted.result._replace(extension=actual.result.extension)
    return Signature(result, parameters, prototype, key=f"{_anonymous(wanted)}|{prototype}")


def _mismatch(wanted: Signature, actual: Signature) -> str:
    if len(wanted.parameters) != len(actual.parameters):
        return f"it has {len(wanted.parameters)} parameters, not {len(actual.parameters)}"
    if wanted.result.ir != actual.result.ir:
        return f"the result is {wanted.result}, not {actual.result.ir}"
    for number, (ours, theirs) in enumerate(
        zip(wanted.parameters, actual.parameters, strict=True), 1
    ):
        if ours.native.ir != theirs.type.ir:
            return f"parameter {number} is {ours}, not {theirs.type.ir}"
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
    if caller in (callee, re.sub(r"^([\w ]*) zeroext\(", r"\1(", callee)):
        return True
    ours, theirs = infer(caller), infer(callee)
    if ours.problem or theirs.problem or _mismatch(ours, theirs):
        return False
    # The side that receives a narrow integer may rely on its extension; the sender must match.
    pairs = [(a.type, b.type) for a, b in zip(ours.parameters, theirs.parameters, strict=True)]
    return all(
        receiver.bits >= 32 or receiver.extension in ("", sender.extension)
        for sender, receiver in [*pairs, (theirs.result, ours.result)]
    )
