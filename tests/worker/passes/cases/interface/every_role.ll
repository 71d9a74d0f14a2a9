; NOTES: interface.exports == (("chosen", "void(...)"), ("check", "i64()"))
; NOTES: interface.declared == {"unused": "void(i8 signext)"} and interface.unused == ("unused",)
; NOTES: interface.variables == {"count": "global"} and interface.weak == ("count",)
@count = weak global i64 0
declare void @unused(i8 signext)
define internal ptr @choose() { ret ptr @seven }
define internal i64 @seven() { ret i64 7 }
define i64 @check() {
  %r = call i64 @chosen()
  ret i64 %r
}
@chosen = ifunc ptr, ptr @choose
