"""LLVM itself: the only importer of llvmlite.binding."""

import ctypes
import marshal
import re
from typing import Any

import llvmlite
import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager

from .._errors import CompileError
from .._link.host import HOST
from .._version import IMAGE_REVISION, VERSION
from .._wire import Target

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


def _take(out: ctypes.c_char_p) -> str:
    """Read and free a string that LLVM made. Only comments and messages can hold stray bytes."""
    if not out:
        return ""
    text = out.value or b""
    _dispose_string(out)
    return text.decode(errors="replace")


class ParseError(Exception):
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

    def tidy(self) -> None:
        while self.closed:
            _dispose_module(self.closed.pop())
        if self.parsed > _SHARED_CONTEXT_BUDGET:
            _dispose_context(self.pointer)
            self.pointer, self.parsed = _create_context(), 0


_shared = _SharedContext()
tidy = _shared.tidy  # call it only when no Module is open


class Module:
    def __init__(self, source: str | bytes) -> None:
        """Parse text or bitcode."""
        # Named types belong to the context, so a source that has some gets one of its own.
        self._shares = (
            isinstance(source, str)
            and len(source) < _SHARED_CONTEXT_BUDGET
            and "type" not in source
        )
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

    def link_in(self, text: str) -> None:
        failed = _link(self.pointer, self._parse(text), out := _Bytes())
        message = _take(out)
        if failed:
            raise CompileError(message.strip())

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
        pointer, context, self.pointer, self._context = self.pointer, self._context, 0, 0
        if not self._shares and context:
            _dispose_context(context)  # with its modules
        elif pointer:
            _shared.closed.append(pointer)  # later, so that the answer need not wait for it

    def __enter__(self) -> "Module":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class Context:
    """The LLVM state of one compiler actor: its target, and a code generator for each level."""

    def __init__(self, cpu: str) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        llvm.initialize_native_asmparser()  # or valid inline assembly aborts
        # Or invalid IR with debug information aborts in the parser, before it can be verified.
        llvm.set_option("", "-disable-auto-upgrade-debug-info")
        self.triple: str = llvm.get_process_triple()
        self.host_features: dict[str, bool] = _host_features()
        if cpu == "host":
            self._cpu = llvm.get_host_cpu_name()
            self.features = ",".join(
                "-+"[present] + name for name, present in sorted(self.host_features.items())
            )
            self.baseline: tuple[str, ...] = ()
        else:
            self._cpu, self.features, self.baseline = cpu, "", HOST.baselines[cpu]
        self._machines: dict[tuple[int, bool], llvm.TargetMachine] = {}
        self.layout = str(self._machine(0).target_data)
        self.target = Target(
            f"jitactors {VERSION} image {IMAGE_REVISION}.{marshal.version}, "
            f"llvmlite {llvmlite.__version__}, "
            f"LLVM {'.'.join(map(str, llvm.llvm_version_info))}, {self.triple}",
            f"{self._cpu} {self.features}".strip(),
            frozenset(name for name, present in self.host_features.items() if present),
        )
        self.header = f'target datalayout = "{self.layout}" target triple = "{self.triple}"\n'

    def _machine(self, opt: int, portable: bool = False) -> llvm.TargetMachine:
        if (opt, portable) not in self._machines:
            self._machines[opt, portable] = llvm.Target.from_triple(
                self.triple
            ).create_target_machine(
                cpu="" if portable else self._cpu,
                features="" if portable else self.features,
                opt=opt,
                reloc="pic",
                codemodel="small",
            )
        return self._machines[opt, portable]

    def optimize(self, module: Module, opt: int) -> None:
        # A builder slows with each use and a pass manager aborts on its second, so make new ones.
        with llvm.create_pipeline_tuning_options(speed_level=opt) as tuning:
            tuning.slp_vectorization = opt >= 2
            with llvm.create_pass_builder(self._machine(opt), tuning) as builder:
                passes = builder.getModulePassManager()
                passes.run(ctypes.cast(module.pointer, llvm.ffi.LLVMModuleRef), builder)
                NewPassManager._dispose(passes)  # llvmlite's close() misses this, and leaks 60 KB
                passes.detach()

    def emit_object(self, module: Module, opt: int, portable: bool = False) -> bytes:
        """With `portable`, emit for any processor of the architecture, whatever `cpu` says."""
        return module.emit(self._machine(opt, portable), as_object=True)

    def emit_assembly(self, module: Module, opt: int) -> str:
        return module.emit(self._machine(opt), as_object=False).decode(errors="replace")


def _host_features() -> dict[str, bool]:
    try:
        return dict(llvm.get_host_cpu_features())
    except RuntimeError:  # LLVM could not read /proc/cpuinfo
        return {}
