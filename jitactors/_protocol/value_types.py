"""The types of values that cross between Python and generated code, as IR and as declared."""

from typing import NamedTuple

from .brackets import closing, split
from .data_layout import DataLayout
from .patterns import pattern

MAX_BITS, MAX_FIELDS, MAX_COPIED = 4096, 1024, 1 << 16
_INTEGER = pattern(r"([iu])([1-9][0-9]{0,5})")
_NEW_ARRAY = pattern(r"(\w+)\[(:(?:, :)*)\]")
_DICTIONARY = pattern(r"^dictionary_[iu](8|16|32|64)_")
_DECIMAL = pattern(r"decimal128_(0|[1-9][0-9]?)")
_AGGREGATES = "tuple", "complex", "none", "array", "bytes"
_IR_SCALAR = pattern(r"(void|ptr|float|double|i[0-9]+)(?: (signext|zeroext))?")
_IR_SEQUENCE = pattern(r"[\[<]([0-9]+) x (.*)[]>]")
_IR_IN_MEMORY = pattern(r"ptr ((byval|sret)\(([^%]*)\)(?: align (\d+))?)")
_IR_STACK_ALIGNED = pattern(r"(.*) (alignstack\(\d+\))")
_LETTERS = {"signed": "bhilqn", "unsigned": "BHILQN", "float": "efd", "bool": "?", "complex": "FD"}
# The format of each in Arrow's C data interface. A timestamp's time zone follows its colon.
ARROW_FORMATS = {
    "i8": "c",
    "i16": "s",
    "i32": "i",
    "i64": "l",
    "u8": "C",
    "u16": "S",
    "u32": "I",
    "u64": "L",
    "f16": "e",
    "f32": "f",
    "f64": "g",
    "bool": "b",
    "utf8": "u",
    "binary": "z",
    "large_utf8": "U",
    "large_binary": "Z",
    "utf8_view": "vu",
    "binary_view": "vz",
    "date32": "tdD",
    "date64": "tdm",
    **{f"timestamp_{unit}": f"ts{unit[0]}:" for unit in ("s", "ms", "us", "ns")},
}


class Memory(NamedTuple):
    """What a byval or sret pointer must point to."""

    size: int
    alignment: int
    is_result: bool


class Type(NamedTuple):
    """The type of one value."""

    # "void", "bool", "float", "ptr", "signed", "unsigned", "int" (which takes either sign) or
    # "tuple"; "complex" or "none". The items of columns are "arrow". A kernel may return "bytes",
    # or an "array", whose `bits` are its dimensions and whose one field is its item.
    kind: str
    bits: int
    extension: str = ""  # the IR's signext, zeroext, byval, sret or alignstack
    fields: "tuple[Type, ...]" = ()
    spelling: str = ""  # a tuple's in the IR, or the name of an Arrow type
    memory: Memory | None = None

    @property
    def ir(self) -> str:
        if self.kind == "tuple":
            return self.spelling or f"{{ {', '.join(each.ir for each in self.fields)} }}"
        if self.kind in ("array", "bytes"):  # its owner, its data, its lengths and its strides
            return f"[{2 + 2 * self.bits} x i64]"
        if self.kind in ("complex", "none"):
            return "{ double, double }" if self.bits else "{}"
        if self.kind == "float":
            return "float" if self.bits == 32 else "double"
        return self.kind if self.kind in ("void", "ptr") else f"i{self.bits}"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "signed", "unsigned")

    @property
    def is_wide(self) -> bool:
        """Whether it is more than one register's worth."""
        return self.kind in _AGGREGATES or (self.is_integer and self.bits > 64)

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
        return _LETTERS[self.kind] + ("c" if self.bits == 8 else "")

    @property
    def size(self) -> int:
        return (self.bits + 7) // 8

    @property
    def alignment(self) -> int:
        return self.size // 2 if self.kind == "complex" else self.size

    @property
    def leaves(self) -> int:
        return sum(each.leaves for each in self.fields) or 1

    def fits(self, actual: "Type") -> bool:
        """Whether this, as declared, describes a type of the IR."""
        if self.kind == "tuple" and not self.spelling:
            same_shape = (self.kind, len(self.fields)) == (actual.kind, len(actual.fields))
            return same_shape and all(map(Type.fits, self.fields, actual.fields))
        return self.ir == actual.ir

    def passed_as(self, actual: "Type") -> "Type":
        """The IR's type that this one `fits`, with the signs that were declared."""
        if self.kind in _AGGREGATES and self.kind != "tuple":
            return self
        fields = tuple(map(Type.passed_as, self.fields, actual.fields))
        return actual._replace(kind=self.kind, fields=fields)

    def __str__(self) -> str:
        if self.kind == "tuple":
            listed = ", ".join(map(str, self.fields))
            return f"({listed},)" if len(self.fields) == 1 else f"({listed})"
        if self.kind == "array":
            return f"{self.fields[0]}[{', '.join(':' * self.bits)}]"
        if self.is_integer:
            return f"{'u' if self.reads_unsigned else 'i'}{self.bits}"
        if self.kind in ("float", "complex"):
            return f"{self.kind[0]}{self.bits}"
        return self.spelling or self.kind


POINTER, VOID = Type("ptr", 64), Type("void", 0)
_NAMED = {
    "void": VOID,
    "bool": Type("bool", 1),
    "i1": Type("bool", 1),
    "f32": Type("float", 32),
    "f64": Type("float", 64),
    "ptr": POINTER,
    "c128": Type("complex", 128),
    "none": Type("none", 0),
}
_ONLY_ITEMS = {"f16": Type("float", 16), "c64": Type("complex", 64)}
_IR_NAMES = {"float": "f32", "double": "f64"}


def declared(text: str, is_result: bool = False) -> Type:
    """Read a type as a signature declares it, or raise ValueError."""
    if is_result and text == "bytes":
        return Type("bytes", 1, fields=(item("u8"),))
    if is_result and (found := _NEW_ARRAY.fullmatch(text)):
        return Type("array", found[2].count(":"), fields=(item(found[1]),))
    if text in _NAMED:
        return _NAMED[text]
    if (found := _INTEGER.fullmatch(text)) and 1 < int(found[2]) <= MAX_BITS:
        return Type("signed" if found[1] == "i" else "unsigned", int(found[2]))
    if text.startswith("(") and closing(text) == len(text) - 1:
        fields = tuple([declared(each, is_result) for each in split(text[1:], ",")])
        if VOID not in fields:
            return Type("tuple", 0, fields=fields)
    if text.startswith(("{", "<")):
        raise ValueError(f"{text!r} is IR; write a struct or a vector as a tuple: (i64, f64)")
    raise ValueError(
        f"{text!r} is not a type; use bool, i8 to i64, u8 to u64, f32, f64 or ptr, a wider "
        "integer, or a tuple of these"
    )


def item(text: str) -> Type:
    """Read the type of an array's items, or raise ValueError."""
    if text.startswith(("{", "(", "<")):
        raise ValueError(f"there are no arrays of structs such as {text}; pass the buffer as a ptr")
    if (found := _ONLY_ITEMS.get(text)) is None:
        found = declared(text)
        if found.kind in ("void", "ptr") or (
            found.bits not in (1, 8, 16, 32, 64) and text != "c128"
        ):
            raise ValueError(f"there are no arrays of {text}")
    return found


def arrow_item(text: str) -> Type:
    values = _DICTIONARY.sub("", text)
    if not (values in ARROW_FORMATS or _DECIMAL.fullmatch(values)):
        raise ValueError(
            f"{text!r} is not an Arrow type; use {', '.join(ARROW_FORMATS)}, decimal128_2 for a "
            "scale of 2, or such as dictionary_i32_utf8"
        )
    return Type("arrow", 0, spelling=text)


def from_ir(text: str) -> Type:
    """Read a type of the IR. If Python has no value for it, raise ValueError with a noun for it."""
    if found := _IR_STACK_ALIGNED.fullmatch(text):
        if not ((plain := from_ir(found[1])).memory or plain.fields):
            raise ValueError(text)
        return plain._replace(extension=f"{plain.extension} {found[2]}".lstrip())
    if found := _IR_SCALAR.fullmatch(text):
        name, extension = _IR_NAMES.get(found[1], found[1]), found[2] or ""
        if name in _NAMED:
            return _NAMED[name]._replace(extension=extension)
        if int(name[1:]) > MAX_BITS:
            raise ValueError(f"{name}, which is wider than {MAX_BITS} bits")
        return Type("int", int(name[1:]), extension)
    if found := _IR_IN_MEMORY.fullmatch(text):
        size, alignment, _ = DataLayout({}, 16).of(found[3])
        if found[2] == "byval" and size > MAX_COPIED:
            raise ValueError(f"{size} bytes by value, and the limit is {MAX_COPIED}")
        memory = Memory(size, int(found[4] or alignment), found[2] == "sret")
        return POINTER._replace(extension=found[1], memory=memory)
    if (aggregate := Type("tuple", 0, "", _fields(text), text)).leaves > MAX_FIELDS:
        raise ValueError(f"an aggregate of over {MAX_FIELDS} fields")
    return aggregate


def _fields(text: str) -> tuple[Type, ...]:
    if text == "<1 x i1>":  # with AVX-512, LLVM aborts on the thunk
        raise ValueError(text)
    if found := _IR_SEQUENCE.fullmatch(text):
        return (from_ir(found[2]),) * min(int(found[1]), MAX_FIELDS + 1)
    if text.startswith(("{", "<{")) and text.endswith(("}", "}>")):
        return tuple(map(from_ir, split(text.partition("{")[2], ",")))
    if text.startswith("%"):
        raise ValueError("an aggregate that is too large")
    raise ValueError("a scalable vector" if text.startswith("<vscale") else text.partition("(")[0])
