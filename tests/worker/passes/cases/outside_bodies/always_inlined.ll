; APPLIES: no
; UNIT: {"is_interposable": True}
define available_externally i64 @twice(i64 %x) alwaysinline { %y = add i64 %x, %x  ret i64 %y }
define i64 @check() { %y = call i64 @twice(i64 4)  ret i64 %y }
