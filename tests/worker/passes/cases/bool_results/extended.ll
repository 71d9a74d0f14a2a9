; RULES OUT: direct
; HAS: define zeroext i1 @check
; HAS: define i1 @forwards
; HAS: define i1 @forwarded
define i1 @check() { ret i1 true }
define i1 @forwarded() { ret i1 true }
define i1 @forwards() {
  %r = musttail call i1 @forwarded()
  ret i1 %r
}
