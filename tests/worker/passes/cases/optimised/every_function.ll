; UNIT: {"opt": 2}
; NOTES: not needs_passes
define i64 @f(i64 %x) "jitactors.optimised" { ret i64 %x }
