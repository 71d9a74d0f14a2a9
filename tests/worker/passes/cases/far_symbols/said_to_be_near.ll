; RULES OUT: direct
; LACKS: dso_local|code_model
@own = global i64 -5, code_model "large", align 8
declare dso_local i64 @labs(i64)
define i64 @check() {
  %x = load i64, ptr @own
  %r = call i64 @labs(i64 %x)
  ret i64 %r
}
