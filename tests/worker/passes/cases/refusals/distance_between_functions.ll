; REFUSED: initial value of distance subtracts the address of a function
@distance = global i64 sub (i64 ptrtoint (ptr @check to i64), i64 ptrtoint (ptr @other to i64))
define void @other() { ret void }
define i64 @check() {
  %r = load i64, ptr @distance
  ret i64 %r
}
