; RULES OUT: direct
; HAS: @jitactors.v0.x_ = private global i64 1
@x = private global i64 1
@jitactors.v0.x = global i64 2
@jitactors.counters = global i64 4
@jitactors.heat = internal global i64 8
define i64 @check() {
  %a = load volatile i64, ptr @x
  %b = load volatile i64, ptr @jitactors.v0.x
  %c = load volatile i64, ptr @jitactors.counters
  %d = load volatile i64, ptr @jitactors.heat
  %ab = add i64 %a, %b
  %cd = add i64 %c, %d
  %r = add i64 %ab, %cd
  ret i64 %r
}
