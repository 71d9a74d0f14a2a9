; UNIT: {"opt": 2}
; RULES OUT: direct
; HAS: @llvm.compiler.used = .*@on_trap
@trapped = global i64 0
define internal void @on_trap() noinline {
  store volatile i64 1, ptr @trapped
  ret void
}
define i64 @check() {
  call void @llvm.debugtrap() "trap-func-name"="on_trap"
  %trapped = load volatile i64, ptr @trapped
  ret i64 %trapped
}
