"""Write the IR that converts values between Python objects and machine values."""

import sys

from ..._platform import objects
from ..._platform.host import SYSTEM
from ..._platform.layouts import Shared
from ..._platform.records import Record, offset_of, size_of
from ..._protocol.value_types import Type

_LIKELY = '!prof !{!"branch_weights", i32 2000, i32 1}'
_LONGS = ("i32", "u32") if SYSTEM.has_microsoft_abi else ("i64", "u64")
# In the order of NumPy's numbers for them.
_NUMPY_TYPES = (
    *("bool", "i8", "u8", "i16", "u16", "i32", "u32", *_LONGS, "i64", "u64"),
    *("f32", "f64", "long double", "c64", "c128"),
)


class GlueEmitter:
    """One function's body. It needs an alloca named %out and a block named `refuse`."""

    def __init__(self, takes_buffers: bool = False) -> None:
        self.globals: list[str] = []
        self.prologue: list[str] = []  # for the start of the entry block
        self.lines: list[str] = []
        self.releases: list[str] = []  # for every way out
        self._takes_buffers = takes_buffers
        self._count = 0
        self.block = "entry"

    def name(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def let(self, instruction: str) -> str:
        name = "%" + self.name()
        self.lines.append(f"{name} = {instruction}")
        return name

    def variable(self, kind: str) -> str:
        name = "%" + self.name()
        self.prologue.append(f"{name} = alloca {kind}")
        return name

    def view(self) -> str:
        """An empty Py_buffer."""
        view = self.variable(f"[{size_of(objects.Buffer)} x i8], align 8")
        owner = offset_of(objects.Buffer, "owner")
        self.prologue.append(f"{view}.owner = getelementptr i8, ptr {view}, i64 {owner}")
        self.prologue.append(f"store ptr null, ptr {view}.owner")
        self.releases.append(f"call void @PyBuffer_Release(ptr {view})")
        return view

    def start(self, block: str) -> None:
        self.block = block
        self.lines.append(block + ":")

    def field(self, base: str, offset: int) -> str:
        return self.let(f"getelementptr i8, ptr {base}, i64 {offset}")

    def load(self, kind: str, base: str, offset: int) -> str:
        return self.let(f"load {kind}, ptr {self.field(base, offset)}")

    def read(self, kind: str, base: str, record: type[Record], name: str) -> str:
        return self.load(kind, base, offset_of(record, name))

    def ask(self, function: str, obj: str) -> str:
        """Call one of the Python functions that the application shares."""
        callee = self.read("ptr", "@jitactors.shared", Shared, function)
        return self.let(f"call ptr @PyObject_CallOneArg(ptr {callee}, ptr {obj})")

    def likely(self, condition: str, usual: str, rare: str) -> None:
        self.do(f"br i1 {condition}, label %{usual}, label %{rare}, {_LIKELY}")

    def require(self, condition: str, otherwise: str = "refuse") -> None:
        self.likely(condition, passed := self.name(), otherwise)
        self.start(passed)

    def join(self, kind: str, done: str, *incoming: tuple[str, str]) -> str:
        self.do(f"br label %{done}")
        self.start(done)
        return self.let(f"phi {kind} " + ", ".join(f"[{v}, %{block}]" for v, block in incoming))

    def _is_exactly(self, obj: str, type_name: str) -> str:
        kind = self.read("ptr", obj, objects.Object, "type")
        return self.let(f"icmp eq ptr {kind}, @{type_name}")

    def unbox(self, obj: str, scalar: Type) -> str:
        """Convert an object, or branch to `refuse`."""
        if scalar.kind == "none":
            self.require(self.let(f"icmp eq ptr {obj}, @_Py_NoneStruct"))
            return "zeroinitializer"
        if scalar.kind == "complex":
            parts = self.variable(scalar.ir)
            self.require(self.let(f"call i1 @jitactors.complex(ptr {obj}, ptr {parts})"))
            return self.let(f"load {scalar.ir}, ptr {parts}")
        if scalar.is_wide:
            return (self._unbox_wide if scalar.is_integer else self._unbox_tuple)(obj, scalar)
        if scalar.kind == "ptr":
            view = self.view() if self._takes_buffers else "null"
            self.require(self.let(f"call i1 @jitactors.pointer(ptr {obj}, ptr {view}, ptr %out)"))
            return self.let("load ptr, ptr %out")
        if scalar.kind == "bool":
            return self._unbox_bool(obj)
        if scalar.kind == "float":
            return self._unbox_float(obj, scalar)
        return self._unbox_integer(obj, scalar)

    def _unbox_tuple(self, obj: str, kind: Type) -> str:
        self.require(self.let(f"call i1 @jitactors.is_tuple(ptr {obj}, i64 {len(kind.fields)})"))
        items, value = self.field(obj, objects.TUPLE_ITEMS), "zeroinitializer"
        word, index = _access(kind)
        for number, field in enumerate(kind.fields):
            part = f"{field.ir} {self.unbox(self.load('ptr', items, 8 * number), field)}"
            value = self.let(f"insert{word} {kind.ir} {value}, {part}, {index}{number}")
        return value

    def _unbox_wide(self, obj: str, scalar: Type) -> str:
        whole = f"i{8 * scalar.size}"
        memory, kind = self.variable(whole), ("int", "signed", "unsigned").index(scalar.kind)
        arguments = f"ptr {obj}, i64 {scalar.bits}, i64 {kind}, ptr {memory}"
        self.require(self.let(f"call i1 @jitactors.wide_integer({arguments})"))
        value = self.let(f"load {whole}, ptr {memory}")
        return self.let(f"trunc {whole} {value} to {scalar.ir}") if scalar.bits % 8 else value

    def _unbox_bool(self, obj: str) -> str:
        slow, done = self.name(), self.name()
        true = self.let(f"icmp eq ptr {obj}, @_Py_TrueStruct")
        false = self.let(f"icmp eq ptr {obj}, @_Py_FalseStruct")
        self.likely(self.let(f"or i1 {true}, {false}"), done, slow)
        quick = true, self.block
        self.start(slow)
        answer = self.ask("truth", obj)
        self.require(self.let(f"icmp ne ptr {answer}, null"))
        self.do(f"call void @Py_DecRef(ptr {answer})")
        value = self.let(f"icmp eq ptr {answer}, @_Py_TrueStruct")
        return self.join("i1", done, quick, (value, self.block))

    def _unbox_float(self, obj: str, scalar: Type) -> str:
        slow, done = self.name(), self.name()
        self.require(self._is_exactly(obj, "PyFloat_Type"), slow)
        quick = self.read("double", obj, objects.Number, "real"), self.block
        self.do(f"br label %{done}")
        self.start(slow)
        self.require(self.let(f"call i1 @jitactors.real(ptr {obj}, ptr %out)"))
        converted = self.let("load double, ptr %out")
        value = self.join("double", done, quick, (converted, self.block))
        if scalar.bits == 64:
            return value
        narrow = self.let(f"fptrunc double {value} to float")
        was = self.let(f"call i1 @llvm.is.fpclass(double {value}, i32 516)")  # infinite
        became = self.let(f"call i1 @llvm.is.fpclass(float {narrow}, i32 516)")
        self.require(self.let(f"icmp eq i1 {was}, {became}"))
        return narrow

    def _unbox_integer(self, obj: str, scalar: Type) -> str:
        slow, done = self.name(), self.name()
        small = self._small_integer(obj, slow)
        if scalar.kind == "unsigned" and scalar.bits == 64:
            self.require(self.let(f"icmp sge i64 {small}, 0"))
        quick = small, self.block
        self.do(f"br label %{done}")
        self.start(slow)
        status = self.let(f"call i32 @jitactors.integer(ptr {obj}, ptr %out)")
        large = self.let("load i64, ptr %out")
        takes_large = scalar.bits == 64 and scalar.kind != "signed"
        self.require(self.let(f"icmp ule i32 {status}, {int(takes_large)}"))
        if takes_large and scalar.kind == "unsigned":
            above = self.let(f"icmp eq i32 {status}, 1")
            self.require(self.let(f"or i1 {above}, {self.let(f'icmp sge i64 {large}, 0')}"))
        return self.narrow(self.join("i64", done, quick, (large, self.block)), scalar)

    def _small_integer(self, obj: str, otherwise: str) -> str:
        self.require(self._is_exactly(obj, "PyLong_Type"), otherwise)
        tag = self.read("i64", obj, objects.Int, "tag")
        if sys.version_info >= (3, 12):  # the digit count from bit 3, and 1 - sign in two bits
            self.require(self.let(f"icmp ult i64 {tag}, 16"), otherwise)
            sign = self.let(f"sub i64 1, {self.let(f'and i64 {tag}, 3')}")
        else:  # the digit count, negated for a negative number
            self.require(self.let(f"icmp ult i64 {self.let(f'add i64 {tag}, 1')}, 3"), otherwise)
            sign = tag
        digit = self.let(f"zext i32 {self.read('i32', obj, objects.Int, 'digit')} to i64")
        return self.let(f"mul i64 {sign}, {digit}")

    def narrow(self, value: str, scalar: Type) -> str:
        """Range-check an i64, and truncate it."""
        if scalar.bits == 64:
            return value
        low, high = scalar.limits
        self.require(self.let(f"icmp ule i64 {self.let(f'sub i64 {value}, {low}')}, {high - low}"))
        return self.let(f"trunc i64 {value} to {scalar.ir}")

    def box(self, value: str, scalar: Type) -> str:
        """Make a new reference, which is null if there is no memory."""
        if scalar.kind in ("void", "none"):
            self.do("call void @Py_IncRef(ptr @_Py_NoneStruct)")
            return "@_Py_NoneStruct"
        if scalar.kind == "complex":
            real, imaginary = (self.let(f"extractvalue {scalar.ir} {value}, {n}") for n in (0, 1))
            return self.let(f"call ptr @PyComplex_FromDoubles(double {real}, double {imaginary})")
        if scalar.kind in ("array", "bytes"):
            return self._box_array(value, scalar)
        if scalar.is_wide:
            return (self._box_wide if scalar.is_integer else self._box_tuple)(value, scalar)
        if scalar.kind == "float":
            wide = value if scalar.bits == 64 else self.let(f"fpext float {value} to double")
            return self.let(f"call ptr @PyFloat_FromDouble(double {wide})")
        unsigned = scalar.reads_unsigned or not scalar.is_integer
        if scalar.kind == "ptr":
            value = self.let(f"ptrtoint ptr {value} to i64")
        elif scalar.bits < 64:
            value = self.let(f"{'zext' if unsigned else 'sext'} {scalar.ir} {value} to i64")
        if scalar.kind == "bool":
            return self.let(f"call ptr @PyBool_FromLong(i64 {value})")
        to_int = "PyLong_FromUnsignedLong" if unsigned else "PyLong_FromLong"
        return self.let(f"call ptr @{to_int}(i64 {value})")

    def _box_tuple(self, value: str, kind: Type) -> str:
        count, (word, index) = len(kind.fields), _access(kind)
        items = self.variable(f"[{count} x ptr]")
        for number, field in enumerate(kind.fields):
            item = self.box(self.let(f"extract{word} {kind.ir} {value}, {index}{number}"), field)
            self.do(f"store ptr {item}, ptr {self.field(items, 8 * number)}")
        return self.let(f"call ptr @jitactors.box_tuple(ptr {items}, i64 {count})")

    def _box_array(self, value: str, array: Type) -> str:
        (item,), ndim, record = array.fields, array.bits, self.variable(array.ir)
        for number in range(2 + ndim, 2 + 2 * ndim):
            stride = self.let(f"extractvalue {array.ir} {value}, {number}")
            in_bytes = self.let(f"mul i64 {stride}, {item.size}")
            value = self.let(f"insertvalue {array.ir} {value}, i64 {in_bytes}, {number}")
        self.do(f"store {array.ir} {value}, ptr {record}")
        number = -1 if array.kind == "bytes" else _NUMPY_TYPES.index(str(item))
        return self.let(
            f"call ptr @jitactors.box_array(ptr {record}, i64 {ndim}, i64 {number}, ptr %args)"
        )

    def _box_wide(self, value: str, scalar: Type) -> str:
        whole, is_signed = f"i{8 * scalar.size}", not scalar.reads_unsigned
        if scalar.bits % 8:
            value = self.let(f"{'sext' if is_signed else 'zext'} {scalar.ir} {value} to {whole}")
        self.do(f"store {whole} {value}, ptr {(memory := self.variable(whole))}")
        arguments = f"ptr {memory}, i64 {scalar.size}, i32 1, i32 {int(is_signed)}"
        return self.let(f"call ptr @_PyLong_FromByteArray({arguments})")


def _access(aggregate: Type) -> tuple[str, str]:
    """How the instructions for its fields end, and the type of their index."""
    is_vector = aggregate.ir.startswith("<") and not aggregate.ir.startswith("<{")
    return ("element", "i32 ") if is_vector else ("value", "")
