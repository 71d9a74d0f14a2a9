; UNIT: {"tiered": True}
; RULES OUT: direct
@kept = global ptr null
declare ptr @memcpy(ptr, ptr, i64)
define i64 @check() {
entry:
  %nocapture = alloca i64
  %seven = alloca i64
  store i64 7, ptr %seven
  %same = call ptr @memcpy(ptr %nocapture, ptr %seven, i64 8) nobuiltin
  store ptr %same, ptr @kept
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, 9
  br i1 %more, label %loop, label %done
done:
  %at = load volatile ptr, ptr @kept
  store i64 42, ptr %at
  %r = load i64, ptr %nocapture
  ret i64 %r
}
