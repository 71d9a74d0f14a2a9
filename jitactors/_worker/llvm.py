"""LLVM itself: the only importer of llvmlite.binding."""

import ctypes
import marshal
import re
from typing import Any

import llvmlite
import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager

from .._errors import CompileError
from .._platform import processes
from .._platform.host import HOST
from .._protocol.orders import Target
from .._version import IMAGE_REVISION, VERSION

LLVM_VERSION = ".".join(map(str, llvm.llvm_version_info[:2]))

_POSITION = re.compile(r"<string>:(\d+):(\d+): error: (.*)")
_SHARED_CONTEXT_BUDGET = 32 << 10  # of text; a context keeps a little of all that it has parsed


def _entry(name: str, result: Any, *arguments: Any) -> Any:
    """One of llvmlite's C functions. For a tiny module its Python wrappers cost as much as LLVM."""
    function = ctypes.cast(getattr(llvm.ffi.lib, "LLVMPY_" + name)._cfn, ctypes.c_void_p)
    return ctypes.PYFUNCTYPE(result, *arguments)(function.value or 0)


_Pointer, _Bytes = ctypes.c_void_p, ctypes.c_char_p
_Out = ctypes.POINTER(_Bytes)
_create_context = _entry("ContextCreate", _Pointer)
_dispose_context = _entry("ContextDispose", None, _Pointer)
_parse_text = _entry("ParseAssembly", _Pointer, _Pointer, _Bytes, _Out)
_parse_bitcode = _entry("ParseBitcode", _Pointer, _Pointer, _Bytes, ctypes.c_size_t, _Out)
_verify = _entry("VerifyModule", ctypes.c_bool, _Pointer, _Out)
_link = _entry("LinkModules", ctypes.c_int, _Pointer, _Pointer, _Out)
_print = _entry("PrintModuleToString", None, _Pointer, _Out)
_emit = _entry("TargetMachineEmitToMemory", _Pointer, _Pointer, _Pointer, ctypes.c_int, _Out)
_buffer_start = _entry("GetBufferStart", _Pointer, _Pointer)
_buffer_size = _entry("GetBufferSize", ctypes.c_size_t, _Pointer)
_dispose_buffer = _entry("DisposeMemoryBuffer", None, _Pointer)
_dispose_module = _entry("DisposeModule", None, _Pointer)
_dispose_string = _entry("DisposeString", None, _Bytes)
_set_triple = _entry("SetTarget", None, _Pointer, _Bytes)
_set_layout = _entry("SetDataLayout", None, _Pointer, _Bytes)
_get_name = _entry("GetValueName", _Bytes, _Pointer)
_set_name = _entry("SetValueName", None, _Pointer, _Bytes)
_get_linkage = _entry("GetLinkage", ctypes.c_int, _Pointer)
_set_linkage = _entry("SetLinkage", None, _Pointer, ctypes.c_int)
_get_visibility = _entry("GetVisibility", ctypes.c_int, _Pointer)
_set_visibility = _entry("SetVisibility", None, _Pointer, ctypes.c_int)
_is_declaration = _entry("IsDeclaration", ctypes.c_int, _Pointer)
_value_type = _entry("GlobalGetValueType", _Pointer, _Pointer)
_print_type = _entry("PrintType", _Pointer, _Pointer)
_FUNCTION_ITERATOR, _VARIABLE_ITERATOR = (
    (
        _entry(f"Module{kind}Iter", _Pointer, _Pointer),
        _entry(f"{kind}IterNext", _Pointer, _Pointer),
        _entry(f"Dispose{kind}Iter", None, _Pointer),
    )
    for kind in ("Functions", "Globals")
)
_LINKAGES = {
    each.name.removesuffix("_any").replace("external_weak", "extern_weak"): each.value
    for each in llvm.Linkage
}
_LINKAGE_NAMES: dict[int, str] = {number: name for name, number in _LINKAGES.items()}


def _take(out: ctypes.c_char_p) -> str:
    """Read and free a string that LLVM made. Only comments and messages can hold stray bytes."""
    if not out:
        return ""
    text = out.value or b""
    _dispose_string(out)
    return text.decode(errors="replace")


class ParseError(Exception):
    """The parser's message, and its position if it gave one."""

    def __init__(self, message: str) -> None:
        found = _POSITION.search(message)
        self.message = found[3] if found else message.strip()
        self.line = int(found[1]) if found else None
        self.column = int(found[2]) if found else None


class _SharedContext:
    """The LLVMContext of small sources, which is warm, and is cleaned up between orders."""

    def __init__(self) -> None:
        self.pointer = _create_context()
        self.parsed = 0
        self.closed: list[int] = []
        self.other_contexts: list[int] = []  # closed too

    def dispose_others(self) -> None:
        while self.other_contexts:
            _dispose_context(self.other_contexts.pop())  # with its modules

    def tidy(self) -> None:
        while self.closed:
            _dispose_module(self.closed.pop())
        self.dispose_others()
        if self.parsed > _SHARED_CONTEXT_BUDGET:
            _dispose_context(self.pointer)
            self.pointer, self.parsed = _create_context(), 0


_shared = _SharedContext()
tidy = _shared.tidy  # call it only when no Module is open


class Value:
    """A function or a variable of an open module."""

    __slots__ = ("_pointer",)

    def __init__(self, pointer: int) -> None:
        self._pointer = pointer

    @property
    def name(self) -> str:
        return str(_get_name(self._pointer) or b"", "utf-8", "surrogateescape")

    @property
    def linkage(self) -> str:
        """As the IR spells it. That of a plain definition is "external" too."""
        return _LINKAGE_NAMES[_get_linkage(self._pointer)]

    @property
    def is_declaration(self) -> bool:
        return bool(_is_declaration(self._pointer))

    @property
    def is_hidden(self) -> bool:
        return bool(_get_visibility(self._pointer))

    @property
    def type(self) -> str:
        return _take(_Bytes(_print_type(_value_type(self._pointer))))

    def rename(self, name: str) -> None:
        _set_name(self._pointer, name.encode(errors="surrogateescape"))

    def relink(self, linkage: str, is_hidden: bool) -> None:
        _set_linkage(self._pointer, _LINKAGES[linkage or "external"])
        if is_hidden:
            _set_visibility(self._pointer, llvm.Visibility.hidden.value)


class Module:
    """An LLVM module. Close it."""

    def __init__(self, source: str | bytes, alone: bool = False) -> None:
        """Parse text or bitcode. `alone` gives it a context of its own."""
        # Named types belong to the context, so a source that has some gets one of its own.
        self._shares = (
            not alone
            and isinstance(source, str)
            and len(source) < _SHARED_CONTEXT_BUDGET
            and "type" not in source
        )
        if not self._shares:
            _shared.dispose_others()
        self._context = _shared.pointer if self._shares else _create_context()
        self.pointer = 0
        try:
            self.pointer = self._parse(source)
        except ParseError:
            self.close()
            raise

    def _parse(self, source: str | bytes) -> int:
        _shared.parsed += len(source) * self._shares
        out = _Bytes()
        if isinstance(source, str):
            pointer: int = _parse_text(self._context, source.encode(), out)
        else:
            pointer = _parse_bitcode(self._context, source, len(source), out)
        if (message := _take(out)) or not pointer:
            raise ParseError(message)
        return pointer

    def flaw(self) -> str | None:
        """The verifier's complaint, if it has one."""
        broken = _verify(self.pointer, out := _Bytes())
        message = _take(out)
        return message.strip() if broken else None

    def link_in(self, texts: list[str]) -> None:
        """Link these after it, by pairs and pairs of pairs: each link reads its whole target."""
        level = list(enumerate([self.pointer, *map(self._parse, texts)]))
        while len(level) > 1:
            for (_, left), (number, right) in zip(level[::2], level[1::2], strict=False):
                failed = _link(left, right, out := _Bytes())
                message = _take(out)
                if failed:
                    error = CompileError(message.strip())
                    vars(error)["source"] = number
                    raise error
            level = level[::2]

    def set_target(self, triple: str, layout: str) -> None:
        _set_triple(self.pointer, triple.encode())
        _set_layout(self.pointer, layout.encode())

    def values(self, functions: bool) -> list["Value"]:
        """Its functions or its variables, in the order that it prints them."""
        begin, advance, end = _FUNCTION_ITERATOR if functions else _VARIABLE_ITERATOR
        iterator = begin(self.pointer)
        found = list(map(Value, iter(lambda: advance(iterator), None)))
        end(iterator)
        return found

    def strip_debug_information(self) -> None:
        """The names of its local symbols go too."""
        machine = llvm.Target.from_default_triple().create_target_machine()
        passes = llvm.create_new_module_pass_manager()
        passes.add_strip_symbols_pass()
        self.run(passes, machine, 0)

    def run(self, passes: Any, machine: llvm.TargetMachine, opt: int) -> None:
        """With no passes, run the usual ones for the level."""
        # A builder slows with each use and a pass manager aborts on its second, so make new ones.
        with llvm.create_pipeline_tuning_options(speed_level=opt) as tuning:
            tuning.slp_vectorization = opt >= 2
            with llvm.create_pass_builder(machine, tuning) as builder:
                passes = passes or builder.getModulePassManager()
                passes.run(ctypes.cast(self.pointer, llvm.ffi.LLVMModuleRef), builder)
                NewPassManager._dispose(passes)  # llvmlite's close() misses this, and leaks 60 KB
                passes.detach()

    def text(self) -> str:
        """The module as LLVM prints it: one regular spelling, whoever wrote the source."""
        _print(self.pointer, out := _Bytes())
        return _take(out)

    def emit(self, machine: llvm.TargetMachine, as_object: bool) -> bytes:
        if not (buffer := _emit(machine, self.pointer, as_object, out := _Bytes())):
            raise CompileError(_take(out))
        emitted = ctypes.string_at(_buffer_start(buffer), _buffer_size(buffer))
        _dispose_buffer(buffer)
        return emitted

    def close(self) -> None:
        """Its memory goes later, so that the answer need not wait for that."""
        pointer, context, self.pointer, self._context = self.pointer, self._context, 0, 0
        if not self._shares and context:
            _shared.other_contexts.append(context)
        elif pointer:
            _shared.closed.append(pointer)

    def __enter__(self) -> "Module":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class Context:
    """The LLVM state of one compiler actor: its target, and a code generator for each level."""

    def __init__(self, image_limit: int = 1 << 30, debug: bool = False) -> None:
        """It compiles for the host, until `choose_cpu`."""
        self.image_limit = image_limit
        self.debug = debug  # whether to keep debug information
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        llvm.initialize_native_asmparser()  # or valid inline assembly aborts
        # Or invalid IR with debug information aborts in the parser, before it can be verified.
        set_options("-disable-auto-upgrade-debug-info")
        self.triple: str = llvm.get_process_triple()
        detected = _host_features()
        self.host_features = {**detected, **HOST.features(processes.hardware_capabilities())}
        self._cpu = llvm.get_host_cpu_name()
        self.features = ",".join("-+"[present] + name for name, present in sorted(detected.items()))
        self.baseline: tuple[str, ...] = ()  # the features that a chosen CPU needs
        self._machines: dict[tuple[int, bool], llvm.TargetMachine] = {}
        self.layout = str(self._machine(0).target_data)
        self.header = f'target datalayout = "{self.layout}" target triple = "{self.triple}"\n'

    def choose_cpu(self, cpu: str, baseline: tuple[str, ...]) -> None:
        self._cpu, self.features, self.baseline = cpu, "", baseline
        self._machines.clear()

    @property
    def target(self) -> Target:
        return Target(
            f"jitactors {VERSION} image {IMAGE_REVISION}.{marshal.version}, "
            f"llvmlite {llvmlite.__version__}, "
            f"LLVM {'.'.join(map(str, llvm.llvm_version_info))}, {self.triple}"
            + ", with debug information"
            * self.debug,
            f"{self._cpu} {self.features}".strip(),
            frozenset(name for name, present in self.host_features.items() if present),
        )

    def new_machine(self, opt: int, cpu: str, features: str) -> llvm.TargetMachine:
        return llvm.Target.from_triple(self.triple).create_target_machine(
            cpu=cpu, features=features, opt=opt, reloc="pic", codemodel="small"
        )

    def _machine(self, opt: int, portable: bool = False) -> llvm.TargetMachine:
        if (opt, portable) not in self._machines:
            processor = ("", "") if portable else (self._cpu, self.features)
            self._machines[opt, portable] = self.new_machine(opt, *processor)
        return self._machines[opt, portable]

    def optimize(self, module: Module, opt: int) -> None:
        module.run(None, self._machine(opt), opt)

    def inline_what_must_be(self, module: Module) -> None:
        passes = llvm.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        module.run(passes, self._machine(0), 0)

    def emit_object(self, module: Module, opt: int, portable: bool = False) -> bytes:
        """With `portable`, emit for any processor of the architecture, whatever `cpu` says."""
        return module.emit(self._machine(opt, portable), as_object=True)

    def emit_assembly(self, module: Module, opt: int) -> str:
        return module.emit(self._machine(opt), as_object=False).decode(errors="replace")


def set_options(*options: str) -> None:
    """As on LLVM's command line. They hold for the whole process."""
    for option in options:
        llvm.set_option("", option)


def _host_features() -> dict[str, bool]:
    try:
        return dict(llvm.get_host_cpu_features())
    except RuntimeError:  # LLVM could not read /proc/cpuinfo
        return {}
