; RULES OUT: direct
; HAS: define internal i64 @jitactors.f0.own\(
; HAS: define internal i64 @plain\(
@placed = global i8 1, section "own"
define internal i64 @own() noinline { ret i64 3 }
define internal i64 @plain() noinline { ret i64 4 }
define i64 @check() {
  %a = call i64 @own()
  %b = call i64 @plain()
  %r = mul i64 %a, %b
  ret i64 %r
}
