; REFUSED: check names both a symbol and a section
@placed = global i8 1, section "check"
define i64 @check() { ret i64 1 }
