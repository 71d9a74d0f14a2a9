; RULES OUT: direct
; LACKS: __chkstk_darwin
define i32 @add(i32 %a, i32 %b) "probe-stack"="__chkstk_darwin" {
  %sum = add i32 %a, %b
  ret i32 %sum
}
