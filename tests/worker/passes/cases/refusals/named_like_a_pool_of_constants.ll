; REFUSED: .rodata.cst8 names both a symbol and a section
@.rodata.cst8 = global double 1.5
define double @check() {
  %x = load double, ptr @.rodata.cst8
  %r = fmul double %x, 1.25
  ret double %r
}
