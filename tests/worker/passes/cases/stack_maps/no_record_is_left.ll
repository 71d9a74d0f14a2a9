; RULES OUT: direct merged partitioned
@__LLVM_StackMaps = external global i8
define i8 @check() {
  br i1 true, label %fast, label %exit
exit:
  call void (i64, i32, ...) @llvm.experimental.stackmap(i64 7, i32 0)
  br label %fast
fast:
  %version = load i8, ptr @__LLVM_StackMaps
  ret i8 %version
}
