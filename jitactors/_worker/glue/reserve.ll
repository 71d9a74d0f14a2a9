; A stateless routine calls this before it calls the C library or takes a lock. If the stack is
; nearly full, it then overflows here, where a guard can leave.

define internal void @jitactors.reserve_stack() noinline nounwind {
  %room = alloca [3840 x i8]
  store volatile i8 0, ptr %room
  ret void
}
