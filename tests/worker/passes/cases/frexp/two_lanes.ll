; RULES OUT: direct
; LACKS: call .*@llvm.frexp.v2
@input = global <2 x double> <double 8.0, double 0.75>
define i64 @check() {
  %x = load <2 x double>, ptr @input
  %both = call { <2 x double>, <2 x i32> } @llvm.frexp.v2f64.v2i32(<2 x double> %x)
  %exponents = extractvalue { <2 x double>, <2 x i32> } %both, 1
  %r = bitcast <2 x i32> %exponents to i64
  ret i64 %r
}
