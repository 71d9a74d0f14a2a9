; UNIT: {"opt": 0, "tiered": True}
; RULES OUT: direct
; The variable is dead at the header, but a pointer into it is live there.
define i64 @check() {
entry:
  %pair = alloca [2 x i64], align 1024
  call void @llvm.lifetime.start.p0(i64 16, ptr %pair)
  %second = getelementptr i64, ptr %pair, i64 1
  call void @llvm.lifetime.end.p0(i64 16, ptr %pair)
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %sum = phi i64 [0, %entry], [%more, %loop]
  call void @llvm.lifetime.start.p0(i64 16, ptr %pair)
  store [2 x i64] zeroinitializer, ptr %pair
  store i64 %i, ptr %second
  %again = getelementptr i64, ptr %pair, i64 1
  %read = load i64, ptr %again
  call void @llvm.lifetime.end.p0(i64 16, ptr %pair)
  %more = add i64 %sum, %read
  %next = add i64 %i, 1
  %goes.on = icmp ult i64 %next, 20
  br i1 %goes.on, label %loop, label %done
done:
  ret i64 %more
}
declare void @llvm.lifetime.start.p0(i64, ptr)
declare void @llvm.lifetime.end.p0(i64, ptr)
