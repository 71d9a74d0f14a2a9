; UNIT: {"later": True}
; REFUSED: its assembly defines data of its own
module asm ".data; own: .quad 0"
