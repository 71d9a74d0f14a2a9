; UNIT: {"opt": 2}
; RULES OUT: direct
; HAS: \.read = internal constant
; HAS: \.written = internal global
; HAS: \.escapes = internal global
@read = internal global [2 x i64] [i64 1, i64 2]
@written = internal global i64 1
@escapes = internal global i64 1
@pointer = global ptr @escapes
define i64 @check() {
  %at = getelementptr i64, ptr @read, i64 1
  %step = load i64, ptr %at
  %r = atomicrmw add ptr @written, i64 %step monotonic
  ret i64 %r
}
