; RULES OUT: merged
; NOTES: support.functions == ("atexit",)
declare i32 @atexit(ptr)
define internal void @nothing() { ret void }
define i32 @check() {
  %r = call i32 @atexit(ptr @nothing)
  ret i32 %r
}
