; RULES OUT: direct
; HAS: @__ImageBase = internal global i8 1, section ".data.image_relative"
; HAS: @locator = internal global .*, section ".data.image_relative", align 8
@__ImageBase = external dso_local constant i8
@descriptor = global i64 0
@locator = linkonce_odr constant i32 trunc (i64 sub (
  i64 ptrtoint (ptr @descriptor to i64), i64 ptrtoint (ptr @__ImageBase to i64)) to i32), align 8
