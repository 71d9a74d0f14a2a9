; UNIT: {"tiered": True}
; RULES OUT: direct
; HAS: profile.turn\(.*, ptr null\)
; LACKS: notail
define i64 @check() {
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %last = phi ptr [null, %entry], [%node, %loop]
  %node = alloca ptr
  store volatile ptr %last, ptr %node
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, 9
  br i1 %more, label %loop, label %done
done:
  ret i64 %next
}
