; NOTES: list(plan.stubbed) == ["taken"] and plan.preemptible == ["soft"]
; HAS: @table = weak_odr hidden constant
; HAS: @soft = weak global
@table = constant ptr @taken
@soft = weak global i64 6
define internal i64 @taken() { ret i64 2 }
define i64 @check() {
  %f = load volatile ptr, ptr @table
  %r = call i64 %f()
  ret i64 %r
}
