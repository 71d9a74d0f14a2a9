; A call would go to the section.
; REFUSED: labs names both a symbol and a section
@placed = global i8 1, section "labs"
declare i64 @labs(i64)
define i64 @check() {
  %r = call i64 @labs(i64 -1)
  ret i64 %r
}
