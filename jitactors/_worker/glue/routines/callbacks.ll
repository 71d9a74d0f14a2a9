; A call has reached a namespace's entry that leads to no code. The entry's callback raises, or says
; where to go on. The tail call of a variadic thunk passes on every register that has an argument.
define void @jitactors.resolve(ptr nest %binding, ...) nounwind uwtable "thunk" {
  $KEEP_FLOATS
  %place = getelementptr i8, ptr @jitactors.shared, i64 $REFUSAL
  %callback = load ptr, ptr %place
  %code = call ptr %callback(ptr nest %binding)
  $RESTORE_FLOATS
  musttail call void (ptr, ...) %code(ptr nest %binding, ...)
  ret void
}
