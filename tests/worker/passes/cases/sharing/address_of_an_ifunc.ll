; ONLY: x86-64
; RULES OUT: direct
@pick = ifunc i64 (), ptr @choose
@hidden = internal ifunc i64 (), ptr @choose
@handlers = global [2 x ptr] [ptr @pick, ptr @hidden]
define internal i64 @one() { ret i64 1 }
define internal ptr @choose() { ret ptr @one }
define i1 @check() {
  %first = load volatile ptr, ptr @handlers
  %second = load volatile ptr, ptr getelementptr (ptr, ptr @handlers, i64 1)
  %a = icmp eq ptr %first, @pick
  %b = icmp eq ptr %second, @hidden
  %r = and i1 %a, %b
  ret i1 %r
}
