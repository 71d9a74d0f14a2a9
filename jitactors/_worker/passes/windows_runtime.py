"""Link in what Microsoft's toolchain links into each program statically, and no DLL exports."""

from ..._platform.host import SYSTEM
from ..ir import instructions, lexer
from ..ir.index import Index
from .source import Source

_DELETE = '@"??3@YAXPEAX@Z"'
_ON_DEMAND = "__dyn_tls_on_demand_init"
_THREAD_INITIALISERS = ".CRT$XDU"
_DONE = -(2**31)  # a static's guard is 0 at first, and -1 while some thread initialises it


def _forward(name: str, parameters: str, callee: str, arguments: str) -> str:
    return f"""declare void {callee}({arguments})
    define weak void @{lexer.token_for(name)}({parameters}) nounwind {{
      call void {callee}({arguments})
      ret void
    }}"""


_DEFINITIONS = {
    # Only a type_info's address and name are ever used.
    "??_7type_info@@6B@": '@"??_7type_info@@6B@" = weak constant ptr null',
    "??3@YAXPEAX_K@Z": _forward("??3@YAXPEAX_K@Z", "ptr %p, i64 %size", _DELETE, "ptr %p"),
    "??_V@YAXPEAX_K@Z": _forward(
        "??_V@YAXPEAX_K@Z", "ptr %p, i64 %size", '@"??_V@YAXPEAX@Z"', "ptr %p"
    ),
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


def applies(source: Source) -> bool:
    if not SYSTEM.has_microsoft_abi:
        return False
    return bool(_lacking(source)) or _is_protected(source.index)


def run(source: Source) -> None:
    lacking = _lacking(source)
    texts = [_DEFINITIONS[name] for name in lacking if name != _ON_DEMAND]
    source.link_in(texts + [_PROTECTOR] * _is_protected(source.index))
    index = source.index
    if _ON_DEMAND in lacking:
        _define_thread_initialiser(index)
    for entity in source.visible:
        if entity.name in lacking:
            index.edit(entity, linkage="internal", scope="")
    source.visible = [each for each in source.visible if not each.is_local]


def _lacking(source: Source) -> list[str]:
    declared = [each.name for each in source.visible if not each.is_defined]
    return [name for name in declared if name in _DEFINITIONS or name == _ON_DEMAND]


def _is_protected(index: Index) -> bool:
    return any(map(index.has_attribute, ("ssp", "sspstrong", "sspreq")))


def _define_thread_initialiser(index: Index) -> None:
    """A thread calls it before its first use of a thread-local that has a constructor."""
    lines = ["store i8 1, ptr @__tls_guard"]
    for pointer in index.entities.values():
        if pointer.section == _THREAD_INITIALISERS:
            lines += [f"call void @{token}()" for token in pointer.references]
            index.edit(pointer, after=pointer.with_section(".data.thread_initialisers"))
    body = instructions.joined(*lines, "ret void")
    index.edit(index.entities[_ON_DEMAND], kind="define", after="() {", body=body)
