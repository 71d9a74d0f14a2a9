; RULES OUT: merged
; NOTES: not assembly.has_code
module asm ".globl _ZSt21ios_base_library_initv"
module asm ".section .note.GNU-stack,\22\22,%progbits; .previous"
define i64 @check() { ret i64 1 }
