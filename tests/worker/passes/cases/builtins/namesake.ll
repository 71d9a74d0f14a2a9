; RULES OUT: direct
; HAS: nobuiltin .*"no-builtin-labs"
define i64 @labs(i64 %x) { ret i64 99 }
define i64 @check() {
  %r = call i64 @labs(i64 -1)
  ret i64 %r
}
