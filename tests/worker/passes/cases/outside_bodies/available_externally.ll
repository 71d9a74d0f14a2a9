; UNIT: {"opt": 2, "is_interposable": True}
; RULES OUT: direct
; HAS: noinline.*\ndefine available_externally i64 @g
; LACKS: noinline.*\ndefine available_externally i64 @always
define available_externally i64 @g() { ret i64 1 }
define available_externally i64 @always() alwaysinline { ret i64 1 }
