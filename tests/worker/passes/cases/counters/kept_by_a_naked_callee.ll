; ONLY: x86-64
; UNIT: {"tiered": True}
; RULES OUT: direct
define internal ptr @same(ptr %p) naked noinline {
  call void asm sideeffect "mov %rdi, %rax; ret", ""()
  unreachable
}
define i64 @check() {
entry:
  %x = alloca i64
  store i64 0, ptr %x
  %at = call ptr @same(ptr %x)
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, 9
  br i1 %more, label %loop, label %done
done:
  store i64 42, ptr %at
  %r = load i64, ptr %x
  ret i64 %r
}
