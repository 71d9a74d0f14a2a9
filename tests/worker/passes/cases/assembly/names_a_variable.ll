; ONLY: x86-64
; RULES OUT: merged partitioned direct
@hidden_count = internal global i64 5
define i64 @check() {
  %r = call i64 asm sideeffect "movq hidden_count(%rip), $0", "=r"()
  ret i64 %r
}
