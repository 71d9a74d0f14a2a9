"""LLVM itself: the only importer of llvmlite.binding."""

import marshal
import re

import llvmlite
import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager

from .._errors import CompileError
from .._link.host import HOST
from .._version import IMAGE_REVISION, VERSION
from .._wire import Target

_POSITION = re.compile(r"<string>:(\d+):(\d+): error: (.*)")


# llvmlite decodes LLVM's message, which fails if that quotes a name that is not UTF-8.
_FAILURES = (RuntimeError, UnicodeDecodeError)


def _message(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return bytes(error.object).decode(errors="replace")
    return str(error)


class ParseError(Exception):
    def __init__(self, message: str, line: int | None, column: int | None) -> None:
        self.message, self.line, self.column = message, line, column


class Module:
    """An LLVM module in an LLVMContext of its own, since one that lives on grows without end."""

    def __init__(self, source: str | bytes) -> None:
        """Parse text or bitcode."""
        self._context = llvm.create_context()
        self.ref: llvm.ModuleRef = None
        try:
            self.ref = self._parse(source)
        except ParseError:
            self.close()
            raise

    def _parse(self, source: str | bytes) -> llvm.ModuleRef:
        try:
            if isinstance(source, str):
                return llvm.parse_assembly(source, self._context)
            return llvm.parse_bitcode(source, self._context)
        except _FAILURES as error:
            if found := _POSITION.search(_message(error)):
                raise ParseError(found[3], int(found[1]), int(found[2])) from None
            raise ParseError(_message(error).partition("\n")[2].strip(), None, None) from None

    def flaw(self) -> str | None:
        """The verifier's complaint, if it has one."""
        try:
            self.ref.verify()
        except _FAILURES as error:
            return _message(error).strip()
        return None

    def link_in(self, text: str) -> None:
        try:
            self.ref.link_in(self._parse(text))
        except _FAILURES as error:
            raise CompileError(_message(error).strip()) from None

    def text(self) -> str:
        """The module as LLVM prints it: one regular spelling, whoever wrote the source."""
        with llvm.ffi.OutputString() as out:
            llvm.ffi.lib.LLVMPY_PrintModuleToString(self.ref, out)
            printed: bytes = out.bytes
        return printed.decode(errors="replace")  # only comments can hold stray bytes

    def close(self) -> None:
        # In this order and never left to the collector: the reverse is a segfault.
        if self.ref is not None:
            self.ref.close()
        self._context.close()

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
                passes.run(module.ref, builder)
                NewPassManager._dispose(passes)  # llvmlite's close() misses this, and leaks 60 KB
                passes.detach()

    def emit_object(self, module: Module, opt: int, portable: bool = False) -> bytes:
        """With `portable`, emit for any processor of the architecture, whatever `cpu` says."""
        emitted: bytes = self._machine(opt, portable).emit_object(module.ref)
        return emitted

    def emit_assembly(self, module: Module, opt: int) -> str:
        emitted: str = self._machine(opt).emit_assembly(module.ref)
        return emitted


def _host_features() -> dict[str, bool]:
    try:
        return dict(llvm.get_host_cpu_features())
    except RuntimeError:  # LLVM could not read /proc/cpuinfo
        return {}
