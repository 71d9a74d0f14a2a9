; UNIT: {"tiered": True}
; RULES OUT: direct
; HAS: profile.call\(.*, ptr %j..c\)
@table = constant [4 x ptr] [ptr @double, ptr @double, ptr @negate, ptr @double]
define internal i64 @double(i64 %x) {
  %r = shl i64 %x, 1
  ret i64 %r
}
define i64 @negate(i64 %x) {
  %r = sub i64 0, %x
  ret i64 %r
}
define i64 @check() {
  br label %1
1:
  %2 = phi i64 [0, %0], [%9, %1]
  %3 = phi i64 [0, %0], [%8, %1]
  %4 = and i64 %2, 3
  %5 = getelementptr ptr, ptr @table, i64 %4
  %j..c = load volatile ptr, ptr %5
  %6 = call i64 %j..c(i64 %2)
  %7 = call i64 %j..c(i64 %6)
  %8 = add i64 %3, %7
  %9 = add i64 %2, 1
  %10 = icmp ult i64 %9, 1000
  br i1 %10, label %1, label %11
11:
  ret i64 %8
}
