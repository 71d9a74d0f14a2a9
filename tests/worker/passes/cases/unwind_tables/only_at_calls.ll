; UNIT: {"opt": 2}
; RULES OUT: direct
; HAS: { uwtable }
; LACKS: sync
define i64 @check() uwtable(sync) { ret i64 1 }
