
; A ufunc has one of these for each SIZE of item.
define internal void @copySIZE(ptr %from, i64 %from.step, ptr %to, i64 %to.step, i64 %count) nounwind {
entry:
  br label %loop
loop:
  %left = phi i64 [%count, %entry], [%fewer, %loop]
  %source = phi ptr [%from, %entry], [%next.source, %loop]
  %target = phi ptr [%to, %entry], [%next.target, %loop]
  call void @llvm.memcpy.inline.p0.p0.i64(ptr %target, ptr %source, i64 SIZE, i1 false)
  %next.source = getelementptr i8, ptr %source, i64 %from.step
  %next.target = getelementptr i8, ptr %target, i64 %to.step
  %fewer = sub i64 %left, 1
  %more = icmp ne i64 %fewer, 0
  br i1 %more, label %loop, label %done
done:
  ret void
}
