; SYSTEM: Windows
; REFUSED: ^cbrtl, roundl: this IR's long double has 80 bits
declare void @cbrtl(ptr sret(x86_fp80), ptr)
declare i64 @strtoll(ptr, ptr, i32)
define void @f(ptr %p, x86_fp80 %x) {
  call void @cbrtl(ptr sret(x86_fp80) %p, ptr %p)
  call i64 @strtoll(ptr %p, ptr null, i32 10)
  %size = call x86_fp80 @llvm.fabs.f80(x86_fp80 %x)
  %whole = call x86_fp80 @llvm.round.f80(x86_fp80 %size)
  ret void
}
