; UNIT: {"opt": 0, "tiered": True}
; RULES OUT: direct
; ONLY: x86-64
; An invoke's result leaves the outer loop, and a landing pad heads another.
declare i32 @__gcc_personality_v0(...)
define internal i64 @twice(i64 %x) noinline {
  %r = shl i64 %x, 1
  ret i64 %r
}
define i64 @check() personality ptr @__gcc_personality_v0 {
entry:
  br label %outer
outer:
  br label %inner
inner:
  %i = phi i64 [0, %outer], [%next, %inner]
  %next = add i64 %i, 1
  %goes.on = icmp ult i64 %next, 20
  br i1 %goes.on, label %inner, label %try
try:
  %first = invoke i64 @twice(i64 %next) to label %out unwind label %retry
retry:
  %caught = landingpad { ptr, i32 } cleanup
  br label %outer
out:
  %second = invoke i64 @twice(i64 %first) to label %done unwind label %again
again:
  %repeated = landingpad { ptr, i32 } cleanup
  %third = invoke i64 @twice(i64 %first) to label %done unwind label %again
done:
  %r = phi i64 [%second, %out], [%third, %again]
  ret i64 %r
}
