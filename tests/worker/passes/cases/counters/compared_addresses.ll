; UNIT: {"tiered": True}
; RULES OUT: direct
@kept = global ptr null
define internal i1 @less(ptr %a, ptr %b) noinline { %r = icmp ult ptr %a, %b  ret i1 %r }
define i64 @check() {
entry:
  %a = alloca i64
  %b = alloca i64
  %c = alloca i64
  store ptr %b, ptr @kept
  %a.first = call i1 @less(ptr %a, ptr %b)
  %c.first = call i1 @less(ptr %c, ptr %b)
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, 9
  br i1 %more, label %loop, label %done
done:
  %a.now = call i1 @less(ptr %a, ptr %b)
  %c.now = call i1 @less(ptr %c, ptr %b)
  %a.changed = xor i1 %a.first, %a.now
  %c.changed = xor i1 %c.first, %c.now
  %changed = or i1 %a.changed, %c.changed
  %r = zext i1 %changed to i64
  ret i64 %r
}
