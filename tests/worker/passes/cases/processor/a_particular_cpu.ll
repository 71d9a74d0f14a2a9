; ONLY: x86-64
; RULES OUT: direct
; NOTES: interface.features == ("sse2",)
define i64 @check() "target-cpu"="znver4" "target-features"="+sse2" { ret i64 1 }
