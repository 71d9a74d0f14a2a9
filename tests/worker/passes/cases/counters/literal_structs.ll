; UNIT: {"tiered": True}
; RULES OUT: direct
; HAS: br i1 .*\n(.*\n)*.*notail call
define i64 @check() {
entry:
  %pair = alloca { ptr, i64 }
  %packed = alloca <{ i8, i32 }>
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, 9
  br i1 %more, label %loop, label %done
done:
  ret i64 %next
}
