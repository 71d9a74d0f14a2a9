; ONLY: x86-64
; RULES OUT: direct
; LACKS: musttail
define internal tailcc i64 @last(i64 %a, i64 %b, i64 %c, i64 %d, i64 %e, i64 %f, i64 %n) noinline {
  ret i64 %n
}
define internal tailcc i64 @step(i64 %a, i64 %b, i64 %c, i64 %d, i64 %e, i64 %f, i64 %n) noinline {
  %more = add i64 %n, 100
  %r = musttail call tailcc i64 @last(i64 %a, i64 %b, i64 %c, i64 %d, i64 %e, i64 %f, i64 %more)
  ret i64 %r
}
define i64 @check() {
  %r = call tailcc i64 @step(i64 1, i64 1, i64 1, i64 1, i64 1, i64 1, i64 1)
  %is.right = icmp eq i64 %r, 101
  br i1 %is.right, label %done, label %wrong
wrong:
  call void @llvm.trap()
  unreachable
done:
  ret i64 %r
}
