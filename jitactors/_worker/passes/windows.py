"""Do for a program what Windows' toolchains would, and refuse what its C library cannot take."""

from ..._errors import LinkError
from ..._link import symbols
from ..._platform.host import SYSTEM
from ..._protocol.kernels import OF_THE_LIBRARY
from ..ir import instructions
from ..ir.entities import Entity
from ..ir.index import Index
from ..ir.instructions import Instruction
from .source import Source

IMAGE_BASE = "__ImageBase"
_SETJMP = "_setjmp", "_setjmpex", "__intrinsic_setjmp", "__intrinsic_setjmpex"
_NEVER_CALLS = "fabs", "sqrt", "copysign"  # the intrinsics that always become instructions
_ON_DEMAND = "__dyn_tls_on_demand_init"
_THREAD_INITIALISERS = ".CRT$XDU"
_DONE = -(2**31)  # a static's guard is 0 at first, and -1 while some thread initialises it


def _sized_delete(sized: str, plain: str) -> str:
    return f"""declare void @"{plain}"(ptr)
    define weak void @"{sized}"(ptr %p, i64 %size) nounwind {{
      call void @"{plain}"(ptr %p)
      ret void
    }}"""


def _hypotf(name: str) -> str:
    return f"""declare float @_hypotf(float, float)
    define weak float @{name}(float %x, float %y) nounwind {{
      %result = call float @_hypotf(float %x, float %y)
      ret float %result
    }}"""


_DEFINITIONS = {
    # The C library has it only under another name.
    **{name: _hypotf(name) for name in ("hypotf", OF_THE_LIBRARY + "hypotf")},
    # Only a type_info's address and name are ever used.
    "??_7type_info@@6B@": '@"??_7type_info@@6B@" = weak constant ptr null',
    "??3@YAXPEAX_K@Z": _sized_delete("??3@YAXPEAX_K@Z", "??3@YAXPEAX@Z"),
    "??_V@YAXPEAX_K@Z": _sized_delete("??_V@YAXPEAX_K@Z", "??_V@YAXPEAX@Z"),
    # Code calls the header while a guard is above the epoch, so a constant epoch will do.
    "_Init_thread_epoch": f"@_Init_thread_epoch = weak thread_local global i32 {_DONE}",
    "_Init_thread_header": """declare i32 @SwitchToThread()
    define weak void @_Init_thread_header(ptr %guard) nounwind {
    entry:
      br label %try
    try:
      %pair = cmpxchg ptr %guard, i32 0, i32 -1 acquire acquire
      %state = extractvalue { i32, i1 } %pair, 0
      %is.busy = icmp eq i32 %state, -1
      br i1 %is.busy, label %wait, label %done
    wait:
      call i32 @SwitchToThread()
      br label %try
    done:
      ret void
    }""",
    "_Init_thread_footer": f"""define weak void @_Init_thread_footer(ptr %guard) nounwind {{
      store atomic i32 {_DONE}, ptr %guard release, align 4
      ret void
    }}""",
    "__tls_guard": "@__tls_guard = weak thread_local global i8 0",
    "__tlregdtor": """declare i32 @__cxa_thread_atexit(ptr, ptr, ptr)
    define weak i32 @__tlregdtor(ptr %f) nounwind {
      %result = call i32 @__cxa_thread_atexit(ptr %f, ptr null, ptr null)
      ret i32 %result
    }""",
}
# Code generation refers to these by name, so they are kept. The cookie is as random as its address.
_PROTECTOR = """
@__security_cookie = linkonce hidden global ptr @__security_cookie
@llvm.used = appending global [2 x ptr] [ptr @__security_cookie, ptr @__security_check_cookie],
  section "llvm.metadata"
declare void @abort()
define linkonce hidden void @__security_check_cookie(ptr inreg %found) nounwind {
  %cookie = load ptr, ptr @__security_cookie
  %is.intact = icmp eq ptr %found, %cookie
  br i1 %is.intact, label %intact, label %smashed
intact:
  ret void
smashed:
  call void @abort()
  unreachable
}"""


def link_static_runtime(source: Source) -> None:
    """Link in what Microsoft's toolchain links into each program statically, and no DLL exports."""
    if not SYSTEM.has_microsoft_abi:
        return
    imported = source.unit.not_builtin
    declared = [e.name for e in source.index if not (e.is_defined or e.name in imported)]
    lacking = [name for name in declared if name in _DEFINITIONS or name == _ON_DEMAND]
    texts = [_DEFINITIONS[name] for name in lacking if name != _ON_DEMAND]
    if texts := texts + [_PROTECTOR] * source.index.has_stack_protectors():
        source.link_in(texts)
    if _ON_DEMAND in lacking:
        _define_thread_initialiser(source.index)
    for entity in source.index:
        if entity.name in lacking:
            source.index.edit(entity, linkage="internal", scope="")


def _define_thread_initialiser(index: Index) -> None:
    """Define what a thread calls before its first use of a thread-local with a constructor."""
    lines = ["store i8 1, ptr @__tls_guard"]
    for pointer in index:
        if pointer.section == _THREAD_INITIALISERS:
            lines += [f"call void @{token}()" for token in pointer.references]
            index.edit(pointer, after=pointer.with_section(".data.thread_initialisers"))
    body = instructions.joined(*lines, "ret void")
    index.edit(index.entities[_ON_DEMAND], kind="define", after="() {", body=body)


def jump_without_unwinding(source: Source) -> None:
    """Make `longjmp` restore registers without unwinding, which needs tables that we lack.

    It unwinds only if `setjmp` was given a frame, as its second argument.
    """
    if SYSTEM.has_microsoft_abi and not source.index.entities.keys().isdisjoint(_SETJMP):
        source.index.rewrite("setjmp", _without_frame)


def _without_frame(call: Instruction) -> str:
    if call.callee[1:] not in _SETJMP or len(call.arguments) != 2:
        return call.text
    return call.with_call(call.callee, [call.arguments[0], "ptr null"])


def define_image_base(source: Source) -> None:
    """Give a program the `__ImageBase` from which Windows' type information measures its offsets.

    ELF can hold a difference of two addresses only if the second is in the section that holds it.
    So the base shares a section with all that is measured from it.
    """
    index, base = source.index, source.index.entities.get(IMAGE_BASE)
    if not base or base.is_defined or not base.is_variable:
        return
    index.edit(base, linkage="internal", scope="", after="i8 1")
    users = [e for e in index if e.is_variable and e.is_defined and IMAGE_BASE in e.references]
    for variable in (base, *users):
        # Each is writable, or LLVM would make a second section of that name for the constants.
        index.edit(variable, kind="global", after=variable.with_section(".data.image_relative"))
        if variable.linkage.startswith("linkonce"):  # another module's copy has another base
            index.edit(variable, linkage="internal", scope="")


def refuse_long_doubles(source: Source) -> None:
    """Refuse to pass MinGW's 80-bit `long double` to Windows' C library, where it has 64 bits."""
    if not SYSTEM.has_microsoft_abi:
        return
    index = source.index
    used = {token for e in index.functions() if "x86_fp80" in e.body for token in e.references}
    called = {_long_double_function(index.entities[token]) for token in used}
    if names := sorted(filter(symbols.is_in_c_library, called - {"", *source.unit.not_builtin})):
        raise LinkError(
            f"{', '.join(names)}: this IR's long double has 80 bits, and that of Windows' C "
            "library has 64; compile with -mlong-double-64",
            names,
        )


def _long_double_function(entity: Entity) -> str:
    """The name of the C library's function for a long double, if a use of this may call one."""
    name = entity.name
    if entity.is_special:
        stem = name.split(".")[1]
        return stem + "l" if name.endswith(".f80") and stem not in _NEVER_CALLS else ""
    has_suffix = name.endswith("l") and symbols.is_in_c_library(name[:-1])
    is_for_one = name.endswith("told") or (has_suffix and not name.endswith("toll"))
    return name if is_for_one and entity.kind == "declare" else ""
