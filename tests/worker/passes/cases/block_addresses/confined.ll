; RULES OUT: merged
; NOTES: tables == {"targets": "check"}
; HAS: indirectbr
@targets = internal constant [2 x ptr] [ptr blockaddress(@check, %step), ptr blockaddress(@check, %end)]
define i64 @check() {
entry:
  br label %step
step:
  %i = phi i64 [0, %entry], [%next, %step]
  %next = add i64 %i, 1
  %done = icmp sge i64 %next, 9
  %index = zext i1 %done to i64
  %at = getelementptr ptr, ptr @targets, i64 %index
  %target = load ptr, ptr %at
  indirectbr ptr %target, [label %step, label %end]
end:
  ret i64 %next
}
