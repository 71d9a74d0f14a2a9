; RULES OUT: direct
; HAS: "probe-stack"="inline-asm" "stack-probe-size"="4096"
; LACKS: no-stack-arg-probe
define i8 @check() "probe-stack"="absent" "stack-probe-size"="100000000" "no-stack-arg-probe" {
  %x = alloca [50000 x i8]
  store volatile i8 1, ptr %x
  %r = load volatile i8, ptr %x
  ret i8 %r
}
