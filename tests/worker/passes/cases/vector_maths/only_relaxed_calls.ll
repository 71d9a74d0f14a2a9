; ONLY: x86-64
; UNIT: {"opt": 2}
; RULES OUT: direct
; HAS: call afn double @llvm.exp.f64\(double %x\) #\d+
; HAS: call double @exp\(double %y\)\n
declare double @exp(double)
define double @f(double %x) {
  %y = call afn double @exp(double %x)
  %z = call double @exp(double %y)
  ret double %z
}
