; LIBRARY: @outside = external global i64, align 8  define i64 @get() { %r = load i64, ptr @outside  ret i64 %r }
; RULES OUT: direct
; HAS: define available_externally i64 @get
; HAS: @jitactors.library0..outside = external global i64, align 8
declare i64 @get()
define i64 @f() {
  %r = call i64 @get()
  ret i64 %r
}
