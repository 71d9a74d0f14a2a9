; APPLIES: no
define i64 @check() {
  %x = alloca i64
  store i64 1, ptr %x
  %r = load i64, ptr %x
  ret i64 %r
}
