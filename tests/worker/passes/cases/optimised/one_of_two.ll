; UNIT: {"opt": 2}
; APPLIES: no
define i64 @f(i64 %x) "jitactors.optimised" { ret i64 %x }
define i64 @g(i64 %x) { ret i64 %x }
