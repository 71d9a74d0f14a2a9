"""LLVM's modules, and the context that optimises and emits them."""

import ctypes
import marshal
from typing import Any

from ..._errors import CompileError
from ..._platform import processes
from ..._platform.host import HOST, SYSTEM
from ..._protocol.orders import Target
from ..._protocol.patterns import pattern
from ..._version import IMAGE_REVISION, VERSION
from . import api as api

LLVM_VERSION = ".".join(map(str, api.LLVM_RELEASE[:2]))

_POSITION = pattern(r"<string>:(\d+):(\d+): error: (.*)")
_SHARED_CONTEXT_BUDGET = 32 << 10  # of text; a context keeps a little of all that it has parsed
_LINKAGE_NAMES = {number: name for name, number in api.LINKAGES.items()}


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
        self.pointer = api.create_context()
        self.parsed = 0
        self.closed: list[int] = []
        self.other_contexts: list[int] = []  # closed too

    def dispose_others(self) -> None:
        while self.other_contexts:
            api.dispose_context(self.other_contexts.pop())  # with its modules

    def tidy(self) -> None:
        while self.closed:
            api.dispose_module(self.closed.pop())
        self.dispose_others()
        if self.parsed > _SHARED_CONTEXT_BUDGET:
            api.dispose_context(self.pointer)
            self.pointer, self.parsed = api.create_context(), 0


_shared = _SharedContext()
tidy = _shared.tidy  # call it only when no LlvmModule is open


class GlobalValue:
    """A function or a variable of an open module."""

    __slots__ = ("_pointer",)

    def __init__(self, pointer: int) -> None:
        self._pointer = pointer

    @property
    def name(self) -> str:
        return str(api.get_name(self._pointer) or b"", "utf-8", "surrogateescape")

    @property
    def linkage(self) -> str:
        """Its linkage as the IR spells it, with "external" for a plain definition."""
        return _LINKAGE_NAMES[api.get_linkage(self._pointer)]

    @property
    def is_declaration(self) -> bool:
        return bool(api.is_declaration(self._pointer))

    @property
    def is_hidden(self) -> bool:
        return bool(api.get_visibility(self._pointer))

    @property
    def type(self) -> str:
        return api.take(api.Text(api.print_type(api.value_type(self._pointer))))

    def rename(self, name: str) -> None:
        api.set_name(self._pointer, name.encode(errors="surrogateescape"))

    def relink(self, linkage: str, is_hidden: bool) -> None:
        api.set_linkage(self._pointer, api.LINKAGES[linkage or "external"])
        if is_hidden:
            api.set_visibility(self._pointer, api.HIDDEN)


class LlvmModule:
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
        self._context = _shared.pointer if self._shares else api.create_context()
        self.pointer = 0
        try:
            self.pointer = self._parse(source)
        except ParseError:
            self.close()
            raise

    def _parse(self, source: str | bytes) -> int:
        _shared.parsed += len(source) * self._shares
        out = api.Text()
        if isinstance(source, str):
            pointer: int = api.parse_text(self._context, source.encode(), out)
        else:
            pointer = api.parse_bitcode(self._context, source, len(source), out)
        if (message := api.take(out)) or not pointer:
            raise ParseError(message)
        return pointer

    def flaw(self) -> str | None:
        """The verifier's complaint, if it has one."""
        broken = api.verify(self.pointer, out := api.Text())
        message = api.take(out)
        return message.strip() if broken else None

    def link_in(self, texts: list[str]) -> None:
        """Link these after it, by pairs and pairs of pairs: each link reads its whole target."""
        level = list(enumerate([self.pointer, *map(self._parse, texts)]))
        while len(level) > 1:
            for (_, left), (number, right) in zip(level[::2], level[1::2], strict=False):
                failed = api.link(left, right, out := api.Text())
                message = api.take(out)
                if failed:
                    error = CompileError(message.strip())
                    vars(error)["source"] = number
                    raise error
            level = level[::2]

    def set_target(self, triple: str, layout: str) -> None:
        api.set_triple(self.pointer, triple.encode())
        api.set_layout(self.pointer, layout.encode())

    def values(self, functions: bool) -> list["GlobalValue"]:
        """Its functions or its variables, in the order that it prints them."""
        begin, advance, end = api.FUNCTION_ITERATOR if functions else api.VARIABLE_ITERATOR
        iterator = begin(self.pointer)
        found = list(map(GlobalValue, iter(lambda: advance(iterator), None)))
        end(iterator)
        return found

    def text(self) -> str:
        """The module as LLVM prints it: one regular spelling, whoever wrote the source."""
        return api.text_from(api.print_module, self.pointer)

    def close(self) -> None:
        """Leave its memory for `tidy` to free, so that the answer need not wait for that."""
        pointer, context, self.pointer, self._context = self.pointer, self._context, 0, 0
        if not self._shares and context:
            _shared.other_contexts.append(context)
        elif pointer:
            _shared.closed.append(pointer)

    def __enter__(self) -> "LlvmModule":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class Context:
    """The LLVM state of one compiler actor: its target, and a code generator for each level."""

    def __init__(self, image_limit: int = 1 << 30, debug: bool = False) -> None:
        """Start LLVM. It compiles for the host, until `choose_cpu`."""
        self.image_limit = image_limit
        self.debug = debug  # whether to keep debug information
        for initialise in api.INITIALISERS:
            initialise()
        # Or invalid IR with debug information aborts in the parser, before it can be verified.
        set_options("-disable-auto-upgrade-debug-info")
        # A profile sees only how a program began, so what it calls cold must still be quick.
        set_options("-pgso=false")
        # Vectorise a loop that adds floats in order, if the rest of its work repays that.
        set_options("-force-ordered-reductions")
        self.triple = SYSTEM.triple or api.text_from(api.process_triple)
        detected = {e[1:]: e[0] == "+" for e in api.text_from(api.host_features).split(",") if e}
        self.host_features = {**detected, **HOST.features(processes.hardware_capabilities())}
        self._cpu = api.text_from(api.host_cpu)
        self.features = ",".join("-+"[present] + name for name, present in sorted(detected.items()))
        self.baseline: tuple[str, ...] = ()  # the features that a chosen CPU needs
        self._machines: dict[tuple[int, bool], int] = {}
        self.layout = api.text_from(api.print_layout, api.create_layout(self._machine(0)))
        self.header = f'target datalayout = "{self.layout}" target triple = "{self.triple}"\n'

    def choose_cpu(self, cpu: str, baseline: tuple[str, ...], features: str = "") -> None:
        self._cpu, self.features, self.baseline = cpu, features, baseline
        self._machines.clear()

    @property
    def target(self) -> Target:
        debug = ", with debug information" if self.debug else ""
        return Target(
            f"jitactors {VERSION} image {IMAGE_REVISION}.{marshal.version}, "
            f"llvmlite {api.VERSION}, "
            f"LLVM {'.'.join(map(str, api.LLVM_RELEASE))}, {self.triple}{debug}",
            f"{self._cpu} {self.features}".strip(),
            frozenset(name for name, present in self.host_features.items() if present),
            self.enabled_features,
        )

    @property
    def enabled_features(self) -> frozenset[str]:
        return frozenset(
            [*self.baseline, *[e[1:] for e in self.features.split(",") if e[:1] == "+"]]
        )

    def _machine(self, opt: int, portable: bool = False) -> int:
        if (opt, portable) not in self._machines:
            names = self.triple, self._cpu * (not portable), self.features * (not portable)
            target = api.find_target(self.triple.encode(), api.Text())
            self._machines[opt, portable] = api.create_machine(
                target, *map(str.encode, names), opt, b"pic", b"small", 0, 0, b""
            )
        return self._machines[opt, portable]

    def optimize(self, module: LlvmModule, opt: int, add_pass: Any = None) -> None:
        """Run the usual passes for the level, or else only the one that `add_pass` adds."""
        # A builder slows with each use and a pass manager aborts on its second, so make new ones.
        api.set_slp_vectorization(tuning := api.create_tuning(), opt >= 2)
        builder = api.create_builder(self._machine(opt), tuning)
        passes = api.create_passes() if add_pass else api.default_passes(builder, opt, 0)
        if add_pass:
            add_pass(passes)
        api.run_passes(passes, module.pointer, builder)
        api.dispose_passes(passes)
        api.dispose_builder(builder)
        api.dispose_tuning(tuning)

    def inline_what_must_be(self, module: LlvmModule) -> None:
        self.optimize(module, 0, api.add_always_inliner)

    def strip_debug_information(self, module: LlvmModule) -> None:
        """Remove its debug information, and with that the names of its local symbols."""
        self.optimize(module, 0, api.add_strip_symbols)

    def emit_object(self, module: LlvmModule, opt: int, portable: bool = False) -> bytes:
        """Generate code. If `portable`, it is for any processor, whatever `cpu` says."""
        return self._emit(module, opt, portable, as_object=True)

    def emit_assembly(self, module: LlvmModule, opt: int) -> str:
        return self._emit(module, opt, False, as_object=False).decode(errors="replace")

    def _emit(self, module: LlvmModule, opt: int, portable: bool, as_object: bool) -> bytes:
        machine = self._machine(opt, portable)
        buffer = api.emit(machine, module.pointer, as_object, out := api.Text())
        # A machine remembers these globals by address, and would give a section of its own to
        # whichever global of a later module came to lie there.
        if api.find_variable(module.pointer, b"llvm.used"):
            api.dispose_machine(self._machines.pop((opt, portable)))
        if not buffer:
            raise CompileError(api.take(out))
        emitted = ctypes.string_at(api.buffer_start(buffer), api.buffer_size(buffer))
        api.dispose_buffer(buffer)
        return emitted


def set_options(*options: str) -> None:
    """Set options as on LLVM's command line. They hold for the whole process."""
    for option in options:
        api.set_option(b"", option.encode())
