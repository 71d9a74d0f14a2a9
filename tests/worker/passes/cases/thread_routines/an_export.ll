; RULES OUT: direct
; HAS: ptr null, ptr @jitactors.routine.\d+, ptr @routine\)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
define ptr @routine(ptr %argument) { ret ptr null }
define void @start(ptr %thread) {
  call i32 @pthread_create(ptr %thread, ptr null, ptr noundef @routine, ptr @routine)
  ret void
}
