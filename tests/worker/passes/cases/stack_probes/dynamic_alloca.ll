; RULES OUT: direct
; HAS: "probe-stack"
define void @f(i64 %n) {
  %x = alloca i8, i64 %n
  ret void
}
