; UNIT: {"tiered": True}
; RULES OUT: direct
; A cycle that can be entered at either block, within a loop, in a function that calls itself.
define internal i64 @run(i64 %depth) {
entry:
  br label %outer
outer:
  %round = phi i64 [0, %entry], [%following, %latch]
  %x = phi i64 [%depth, %entry], [%total, %latch]
  %odd = trunc i64 %round to i1
  br i1 %odd, label %left, label %right
left:
  %l = phi i64 [%x, %outer], [%r2, %right]
  %l2 = add i64 %l, 3
  %low = and i64 %l2, 7
  switch i64 %low, label %right [i64 0, label %after  i64 1, label %after]
right:
  %r = phi i64 [%x, %outer], [%l2, %left]
  %r2 = add i64 %r, 2
  br label %left
after:
  %y = phi i64 [%l2, %left], [%l2, %left]
  %deeper = icmp ne i64 %depth, 0
  br i1 %deeper, label %recurse, label %latch
recurse:
  %less = sub i64 %depth, 1
  %inner = call i64 @run(i64 %less)
  br label %latch
latch:
  %extra = phi i64 [1, %after], [%inner, %recurse]
  %total = add i64 %y, %extra
  %following = add i64 %round, 1
  %more = icmp ult i64 %following, 5
  br i1 %more, label %outer, label %done
done:
  ret i64 %total
}
define i64 @check() {
  %r = call i64 @run(i64 2)
  ret i64 %r
}
