"""What a C toolchain links in statically, written as IR: exit handlers and small helpers."""

from collections.abc import Collection

from .._link.host import HOST

# Exit handlers go on a list of the program's own, which runs with its destructors. On the C
# library's list they would run at interpreter exit, or after their code had been freed.
_EXIT_CORE = """
@jitactors.handlers = internal global ptr null
declare ptr @malloc(i64)
declare void @free(ptr)
declare void @__cxa_finalize(ptr)
declare i32 @__register_atfork(ptr, ptr, ptr, ptr)
declare i32 @__cxa_at_quick_exit(ptr, ptr)

define internal i32 @jitactors.push(ptr %function, ptr %first, ptr %second) nounwind {
  %node = call ptr @malloc(i64 32)
  %failed = icmp eq ptr %node, null
  br i1 %failed, label %refuse, label %fill
fill:
  %at1 = getelementptr ptr, ptr %node, i64 1
  %at2 = getelementptr ptr, ptr %node, i64 2
  %at3 = getelementptr ptr, ptr %node, i64 3
  store ptr %function, ptr %at1
  store ptr %first, ptr %at2
  store ptr %second, ptr %at3
  %next = atomicrmw xchg ptr @jitactors.handlers, ptr %node seq_cst
  store ptr %next, ptr %node
  ret i32 0
refuse:
  ret i32 -1
}

define internal void @jitactors.exit() nounwind {
entry:
  br label %look
look:
  %node = load atomic ptr, ptr @jitactors.handlers seq_cst, align 8
  %empty = icmp eq ptr %node, null
  br i1 %empty, label %done, label %run
run:
  %entry4 = load [4 x ptr], ptr %node
  %next = extractvalue [4 x ptr] %entry4, 0
  %function = extractvalue [4 x ptr] %entry4, 1
  %first = extractvalue [4 x ptr] %entry4, 2
  %second = extractvalue [4 x ptr] %entry4, 3
  store atomic ptr %next, ptr @jitactors.handlers seq_cst, align 8
  call void @free(ptr %node)
  call void %function(ptr %first, ptr %second)
  br label %look
done:
  call void @__cxa_finalize(ptr @__dso_handle) ; this removes fork and quick-exit handlers
  ret void
}

; First, as exit() does; and last, for handlers that destructors registered.
@llvm.global_dtors = appending global [2 x { i32, ptr, ptr }] [
  { i32, ptr, ptr } { i32 65535, ptr @jitactors.exit, ptr null },
  { i32, ptr, ptr } { i32 0, ptr @jitactors.exit, ptr null }]
@__dso_handle = linkonce_odr global i8 0
"""

_EXIT_FUNCTIONS = {
    "__cxa_atexit": ("ptr %f, ptr %a, ptr %dso", "@jitactors.push(ptr %f, ptr %a, ptr null)"),
    "atexit": ("ptr %f", "@jitactors.push(ptr %f, ptr null, ptr null)"),
    "on_exit": ("ptr %f, ptr %a", "@jitactors.push(ptr %f, ptr null, ptr %a)"),
    "at_quick_exit": ("ptr %f", "@__cxa_at_quick_exit(ptr %f, ptr @__dso_handle)"),
    "pthread_atfork": (
        "ptr %a, ptr %b, ptr %c",
        "@__register_atfork(ptr %a, ptr %b, ptr %c, ptr @__dso_handle)",
    ),
}
EXIT_NAMES = frozenset([*_EXIT_FUNCTIONS, "__dso_handle"])


def exit_support(names: Collection[str]) -> str:
    """Define these EXIT_NAMES. They are linkonce, so they do not become exports."""
    return _EXIT_CORE + "".join(
        f"define linkonce_odr i32 @{name}({parameters}) nounwind {{\n"
        f"  %result = call i32 {call}\n  ret i32 %result\n}}\n"
        for name, (parameters, call) in _EXIT_FUNCTIONS.items()
        if name in names
    )


_WIDE_FLOATS = {"sf": "float", "df": "double", "xf": "x86_fp80", "tf": "fp128"}


def helper(name: str) -> str | None:
    """The IR of a routine that code generation calls unasked, and that libgcc may lack."""
    if name.startswith("__trunc") and name.endswith("bf2") and name[7:-3] in _WIDE_FLOATS:
        return _to_bfloat(name, _WIDE_FLOATS[name[7:-3]])
    return HOST.helper(name)


def _to_bfloat(name: str, wide: str) -> str:
    # Narrow to float with rounding to odd, so that rounding again to even is still exact.
    if wide == "float":
        narrow = "%bits = bitcast float %x to i32"
    else:
        narrow = f"""%near = fptrunc {wide} %x to float
          %back = fpext float %near to {wide}
          %inexact = fcmp one {wide} %back, %x
          %back.size = call {wide} @llvm.fabs({wide} %back)
          %x.size = call {wide} @llvm.fabs({wide} %x)
          %overshot = fcmp ogt {wide} %back.size, %x.size
          %near.bits = bitcast float %near to i32
          %step = zext i1 %overshot to i32
          %toward.zero = sub i32 %near.bits, %step
          %sticky = zext i1 %inexact to i32
          %bits = or i32 %toward.zero, %sticky"""
    return f"""define bfloat @{name}({wide} %x) nounwind {{
      {narrow}
      %high = lshr i32 %bits, 16
      %odd = and i32 %high, 1
      %bias = add i32 %odd, 32767
      %sum = add i32 %bits, %bias
      %rounded = lshr i32 %sum, 16
      %quiet = or i32 %high, 64
      %nan = fcmp uno {wide} %x, %x
      %chosen = select i1 %nan, i32 %quiet, i32 %rounded
      %short = trunc i32 %chosen to i16
      %result = bitcast i16 %short to bfloat
      ret bfloat %result
    }}"""
