; RULES OUT: direct
; HAS: @llvm_gc_root_chain = weak global ptr null
define void @f() gc "shadow-stack" { ret void }
