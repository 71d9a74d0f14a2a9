; RULES OUT: direct
; HAS: call void @jitactors.probe.\d+\(\)\n.*call i8 @first
@bytes = global [50000 x i8] zeroinitializer
define internal i8 @first(ptr byval([50000 x i8]) %copy) noinline {
  %r = load i8, ptr %copy
  ret i8 %r
}
define i8 @check() {
  %r = call i8 @first(ptr byval([50000 x i8]) @bytes)
  ret i8 %r
}
