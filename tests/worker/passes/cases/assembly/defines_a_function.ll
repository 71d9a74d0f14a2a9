; ONLY: x86-64
; RULES OUT: merged partitioned
module asm ".globl seven; seven: movl $7, %eax; ret"
declare i64 @seven()
define i64 @check() {
  %r = call i64 @seven()
  ret i64 %r
}
