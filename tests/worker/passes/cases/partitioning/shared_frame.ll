; RULES OUT: partitioned
define i64 @check() noinline {
  %slot = alloca i64
  call void (...) @llvm.localescape(ptr %slot)
  store i64 7, ptr %slot
  %frame = call ptr @llvm.localaddress()
  %value = call i64 @recover(ptr %frame)
  ret i64 %value
}
define internal i64 @recover(ptr %frame) noinline {
  %slot = call ptr @llvm.localrecover(ptr @check, ptr %frame, i32 0)
  %value = load i64, ptr %slot
  ret i64 %value
}
