; UNIT: {"opt": 0, "tiered": True}
; RULES OUT: direct
; ONLY: x86-64
; Two copies of the buffer would not fit on a stack of 8 MiB.
define i64 @check() {
entry:
  %buffer = alloca [5000000 x i8]
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  call void @llvm.lifetime.start.p0(i64 5000000, ptr %buffer)
  %at = getelementptr i8, ptr %buffer, i64 %i
  store volatile i8 1, ptr %at
  call void @llvm.lifetime.end.p0(i64 5000000, ptr %buffer)
  %next = add i64 %i, 1
  %goes.on = icmp ult i64 %next, 20
  br i1 %goes.on, label %loop, label %done
done:
  ret i64 %next
}
declare void @llvm.lifetime.start.p0(i64, ptr)
declare void @llvm.lifetime.end.p0(i64, ptr)
