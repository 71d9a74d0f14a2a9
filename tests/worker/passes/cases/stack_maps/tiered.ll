; UNIT: {"tiered": True}
; RULES OUT: merged direct
; NOTES: unit.opt == 3 and not unit.tiered
; NOTES: "__LLVM_StackMaps" not in [each.name for each in visible()]
@__LLVM_StackMaps = external global i8
define void @record() {
  call void (i64, i32, ...) @llvm.experimental.stackmap(i64 7, i32 0)
  ret void
}
define i32 @check() {
  %at = getelementptr i32, ptr @__LLVM_StackMaps, i64 3
  %records = load i32, ptr %at
  ret i32 %records
}
