; Every function gets the list, so it has only the names that LLVM could invent.
; UNIT: {"not_builtin": ("_Z3onev", "_Znwm")}
; RULES OUT: direct
; HAS: "no-builtin-_Znwm"
; LACKS: no-builtin-_Z3onev
declare void @_Z3onev()
define void @f() { ret void }
