; UNIT: {"tiered": True}
; RULES OUT: direct
@first = global ptr null
define i64 @check() {
entry:
  %x = alloca i64
  store ptr null, ptr @first
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  call void @llvm.lifetime.start.p0(ptr %x)
  %before = load ptr, ptr @first
  %is.first = icmp eq ptr %before, null
  %at = select i1 %is.first, ptr %x, ptr %before
  store volatile ptr %at, ptr @first
  store i64 0, ptr %x
  store i64 42, ptr %at
  %r = load i64, ptr %x
  call void @llvm.lifetime.end.p0(ptr %x)
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, 9
  br i1 %more, label %loop, label %done
done:
  ret i64 %r
}
