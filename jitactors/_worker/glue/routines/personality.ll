; An unwind table can name only a personality that is near it. Guards supply the real one.
define internal i32 @personality(
    i32 %version, i32 %actions, i64 %class, ptr %exception, ptr %context) nounwind uwtable {
  %place = getelementptr i8, ptr @jitactors.shared, i64 $PERSONALITY
  %real = load ptr, ptr %place
  %absent = icmp eq ptr %real, null
  br i1 %absent, label %pass, label %forward
forward:
  %result = musttail call i32 %real(
      i32 %version, i32 %actions, i64 %class, ptr %exception, ptr %context)
  ret i32 %result
pass:
  ret i32 8 ; _URC_CONTINUE_UNWIND
}
