; ONLY: x86-64
; RULES OUT: merged
module asm ".macro twice r"
module asm "addq \\r, \\r"
module asm ".endm"
define internal i64 @double(i64 %x) noinline {
  %r = call i64 asm "twice $0", "=r,0"(i64 %x)
  ret i64 %r
}
define i64 @check() {
  %a = call i64 @double(i64 3)
  %r = call i64 asm "twice $0", "=r,0"(i64 %a)
  ret i64 %r
}
