; SYSTEM: Windows
; RULES OUT: direct
; LACKS: probe
define void @f() "probe-stack"="inline-asm" "no-stack-arg-probe" {
  %buffer = alloca [5000 x i8]
  ret void
}
