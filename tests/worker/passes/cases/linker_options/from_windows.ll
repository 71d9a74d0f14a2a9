; RULES OUT: direct
; LACKS: linker.options
; HAS: llvm.ident
define i32 @f() { ret i32 1 }
!llvm.linker.options = !{!0}
!llvm.ident = !{!0}
!0 = !{!"/DEFAULTLIB:libcmt.lib"}
