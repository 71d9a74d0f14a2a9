; A ufunc has one of these for each SIZE of item. Four items a turn make it quicker.
define internal void @copySIZE(ptr %from, i64 %from.step, ptr %to, i64 %to.step, i64 %count) nounwind {
entry:
  %from.two = shl i64 %from.step, 1
  %to.two = shl i64 %to.step, 1
  %many = icmp uge i64 %count, 4
  br i1 %many, label %four, label %rest
four:
  %left = phi i64 [%count, %entry], [%fewer, %four]
  %from0 = phi ptr [%from, %entry], [%from4, %four]
  %to0 = phi ptr [%to, %entry], [%to4, %four]
  %from1 = getelementptr i8, ptr %from0, i64 %from.step
  %from2 = getelementptr i8, ptr %from0, i64 %from.two
  %from3 = getelementptr i8, ptr %from2, i64 %from.step
  %from4 = getelementptr i8, ptr %from2, i64 %from.two
  %to1 = getelementptr i8, ptr %to0, i64 %to.step
  %to2 = getelementptr i8, ptr %to0, i64 %to.two
  %to3 = getelementptr i8, ptr %to2, i64 %to.step
  %to4 = getelementptr i8, ptr %to2, i64 %to.two
  call void @llvm.memcpy.inline.p0.p0.i64(ptr %to0, ptr %from0, i64 SIZE, i1 false)
  call void @llvm.memcpy.inline.p0.p0.i64(ptr %to1, ptr %from1, i64 SIZE, i1 false)
  call void @llvm.memcpy.inline.p0.p0.i64(ptr %to2, ptr %from2, i64 SIZE, i1 false)
  call void @llvm.memcpy.inline.p0.p0.i64(ptr %to3, ptr %from3, i64 SIZE, i1 false)
  %fewer = sub i64 %left, 4
  %more = icmp uge i64 %fewer, 4
  br i1 %more, label %four, label %rest
rest:
  %remaining = phi i64 [%count, %entry], [%fewer, %four], [%last, %one]
  %source = phi ptr [%from, %entry], [%from4, %four], [%next.source, %one]
  %target = phi ptr [%to, %entry], [%to4, %four], [%next.target, %one]
  %any = icmp ne i64 %remaining, 0
  br i1 %any, label %one, label %done
one:
  call void @llvm.memcpy.inline.p0.p0.i64(ptr %target, ptr %source, i64 SIZE, i1 false)
  %next.source = getelementptr i8, ptr %source, i64 %from.step
  %next.target = getelementptr i8, ptr %target, i64 %to.step
  %last = sub i64 %remaining, 1
  br label %rest
done:
  ret void
}
