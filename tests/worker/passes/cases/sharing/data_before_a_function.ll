; A stub would have nothing in front of it.
; NOTES: not plan.stubbed
@pointer = global ptr @target
define void @target() !func_sanitize !0 { ret void }
define i32 @check() {
  %function = load volatile ptr, ptr @pointer
  %at = getelementptr i8, ptr %function, i64 -4
  %tag = load i32, ptr %at
  ret i32 %tag
}
!0 = !{i32 -1056584962, i32 123456}
