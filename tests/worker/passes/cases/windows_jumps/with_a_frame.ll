; SYSTEM: Windows
; RULES OUT: direct
; HAS: call i32 @_setjmp\(ptr %buffer, ptr null\)
declare i32 @_setjmp(ptr, ptr) returns_twice
define i32 @f(ptr %buffer, ptr %frame) {
  %again = call i32 @_setjmp(ptr %buffer, ptr %frame)
  ret i32 %again
}
