; UNIT: {"opt": 2}
; LACKS: _ZGV
declare double @exp(double, double)
define double @f(double %x) {
  %y = call afn double @exp(double %x, double %x)
  ret double %y
}
