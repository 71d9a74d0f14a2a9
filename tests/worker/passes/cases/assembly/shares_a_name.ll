; ONLY: x86-64
; RULES OUT: merged partitioned
define void @defines() {
  call void asm sideeffect ".set the_answer, 42", ""()
  ret void
}
define i64 @check() {
  %r = call i64 asm "movq $$the_answer, $0", "=r"()
  ret i64 %r
}
