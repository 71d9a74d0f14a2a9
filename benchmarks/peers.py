"""Stock llvmlite, three ways. Each returns a ctypes function of two integers."""

import ctypes
import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager

Binary = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


def _new_machine(opt: int, **options: str) -> Any:
    return llvm.Target.from_default_triple().create_target_machine(
        cpu=llvm.get_host_cpu_name(),
        features=llvm.get_host_cpu_features().flatten(),
        opt=opt,
        **options,
    )


@functools.cache
def _machine(opt: int) -> Any:
    return _new_machine(opt, reloc="pic", codemodel="small")


@functools.cache
def _header() -> str:
    machine = _machine(0)
    return f'target datalayout = "{machine.target_data}"\ntarget triple = "{machine.triple}"\n'


def _optimised(source: str | bytes, opt: int, machine: Any, inlines: bool = False) -> Any:
    is_text = isinstance(source, str)
    module = llvm.parse_assembly(_header() + source) if is_text else llvm.parse_bitcode(source)
    module.verify()
    if opt or inlines:
        builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(opt))
        passes = builder.getModulePassManager()
        passes.run(module, builder)
        NewPassManager._dispose(passes)  # close() leaks it
        passes.detach()
    return module


def emit(source: str | bytes, opt: int, inlines: bool = False) -> bytes:
    with _optimised(source, opt, _machine(opt), inlines) as module:
        return bytes(_machine(opt).emit_object(module))


def multiplied(bitcode: bytes, count: int) -> bytes:
    """One module with so many copies of another, each under names of its own."""
    whole = llvm.parse_bitcode(bitcode)
    for number in range(1, count):
        copy = llvm.parse_bitcode(bitcode)
        for value in (*copy.functions, *copy.global_variables):
            elsewhere = value.is_declaration or value.linkage == llvm.Linkage.available_externally
            if value.name and not elsewhere:
                value.name += f".{number}"
        whole.link_in(copy)
    return bytes(whole.as_bitcode())


class Lljit:
    """The fastest recipe known: one target machine, the small code model, and one LLJIT."""

    def __init__(self) -> None:
        self._jit = llvm.create_lljit_compiler()
        self._names = map(str, itertools.count())
        self._uses_process = False
        self._is_cpp = False  # then it links only if always_inline is honoured, even at O0

    def open(self, libraries: list[str]) -> None:
        """Let the code use the process's symbols, and those of these libraries."""
        self._uses_process, self._is_cpp = True, "stdc++" in libraries
        for name in ("m", *libraries):
            ctypes.CDLL(f"lib{name}.so.6", ctypes.RTLD_GLOBAL)

    def compile(self, source: str | bytes, opt: int, name: str = "f") -> Any:
        return self.link(emit(source, opt, self._is_cpp), name)

    def compile_all(self, sources: Iterable[str], opt: int) -> Iterator[Any]:
        return (self.compile(source, opt) for source in sources)

    def link(self, obj: bytes, name: str = "f") -> Any:
        builder = llvm.JITLibraryBuilder().add_object_img(obj).export_symbol(name)
        if self._uses_process:
            builder.add_current_process()
        library = builder.link(self._jit, next(self._names))
        function = Binary(library[name])
        function.library = library  # its code goes when this does
        return function


class Pool(Lljit):
    """What an expert would write: two processes emit objects, in chunks, for one LLJIT."""

    def __init__(self) -> None:
        from concurrent.futures import ProcessPoolExecutor  # not part of the others' start-up

        self._pool = ProcessPoolExecutor(2)
        super().__init__()

    def compile_all(self, sources: Iterable[str], opt: int) -> Iterator[Any]:
        sources = list(sources)
        chunk = max(1, min(32, len(sources) // 32))
        return map(self.link, self._pool.map(emit, sources, itertools.repeat(opt), chunksize=chunk))


class Mcjit:
    """The recipe of llvmlite's manual: one engine, to which each module is added."""

    def __init__(self) -> None:
        self._engines: dict[int, tuple[Any, Any]] = {}
        self._names = (f"f{number}" for number in itertools.count())

    def open(self, libraries: list[str]) -> None:
        """It sees the process's symbols already."""

    def compile(self, source: str, opt: int) -> Any:
        if opt not in self._engines:
            machine = _new_machine(opt)
            self._engines[opt] = (
                llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine),
                machine,
            )
        engine, machine = self._engines[opt]
        name = next(self._names)  # its modules share one namespace
        module = _optimised(source.replace("@f(", f"@{name}("), opt, machine)
        engine.add_module(module)
        engine.finalize_object()
        function = Binary(engine.get_function_address(name))
        function.remove = functools.partial(engine.remove_module, module)
        return function

    def compile_all(self, sources: Iterable[str], opt: int) -> Iterator[Any]:
        return (self.compile(source, opt) for source in sources)


PEERS: dict[str, Any] = {"lljit": Lljit, "pool": Pool, "mcjit": Mcjit}
