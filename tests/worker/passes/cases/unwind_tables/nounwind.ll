; RULES OUT: direct
; HAS: nounwind uwtable }
define i64 @check() nounwind { ret i64 1 }
