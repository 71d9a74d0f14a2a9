; UNIT: {"tiered": True}
; RULES OUT: direct
; HAS: store i64 %a, ptr
; HAS: notail call i64 %
define i64 @check() {
entry:
  br label %loop
loop:
  %a = phi i64 [1, %entry], [%b, %loop]
  %b = phi i64 [2, %entry], [%a, %loop]
  %sum = phi i64 [0, %entry], [%total, %loop]
  %shifted = mul i64 %sum, 3
  %total = add i64 %shifted, %a
  %more = icmp ult i64 %total, 1000000
  br i1 %more, label %loop, label %done
done:
  %r = add i64 %sum, %b
  ret i64 %r
}
