; REFUSED: llvm.init.trampoline
define internal i64 @inner(ptr nest %host) { ret i64 1 }
define i64 @check() {
  %code = alloca [32 x i8], align 16
  call void @llvm.init.trampoline(ptr %code, ptr @inner, ptr null)
  %f = call ptr @llvm.adjust.trampoline(ptr %code)
  %r = call i64 %f()
  ret i64 %r
}
