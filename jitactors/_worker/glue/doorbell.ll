; Ring _runtime/doorbell.py. Generated code does so unasked, so errno stays as it was.
define internal void @jitactors.ring(ptr %word) nounwind {
  %message = alloca ptr
  %errno.at = call ptr @__errno_location()
  %errno = load i32, ptr %errno.at
  store ptr %word, ptr %message
  %pipe = load i32, ptr @jitactors.python.doorbell
  call i64 @write(i32 %pipe, ptr %message, i64 8)
  store i32 %errno, ptr %errno.at
  ret void
}
