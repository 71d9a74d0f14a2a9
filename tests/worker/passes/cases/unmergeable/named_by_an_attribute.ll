; RULES OUT: merged
@seen = global i64 0
define internal void @on_trap() {
  store i64 5, ptr @seen
  ret void
}
@llvm.compiler.used = appending global [1 x ptr] [ptr @on_trap], section "llvm.metadata"
define i64 @check() {
  call void @llvm.debugtrap() "trap-func-name"="on_trap"
  %r = load volatile i64, ptr @seen
  ret i64 %r
}
