; UNIT: {"opt": 2}
; LACKS: optnone|noinline|-cpu
define i64 @check() noinline optnone "target-cpu"="generic" "tune-cpu"="generic" { ret i64 1 }
