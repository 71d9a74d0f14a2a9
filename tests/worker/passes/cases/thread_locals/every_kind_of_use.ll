; RULES OUT: direct
; LACKS: thread_local |call ptr @llvm.threadlocal
; HAS: @pair = global { i64, i64, i64, ptr, ptr } { i64 0, i64 16, i64 16, ptr @jitactors.initial
@pair = thread_local(localexec) global [2 x i64] [i64 3, i64 4]
@second = thread_local alias i64, getelementptr (i64, ptr @pair, i64 1)
define i64 @check() {
  %j.0 = call ptr @llvm.threadlocal.address.p0(ptr @pair)
  %a = load i64, ptr %j.0
  %b = load i64, ptr getelementptr (i64, ptr @pair, i64 1)
  %at = call ptr @llvm.threadlocal.address.p0(ptr @second)
  %c = load i64, ptr %at
  %ab = mul i64 %a, %b
  %r = add i64 %ab, %c
  ret i64 %r
}
