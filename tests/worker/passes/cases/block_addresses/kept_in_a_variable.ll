; RULES OUT: merged direct
; LACKS: blockaddress|indirectbr
@resume = global ptr blockaddress(@check, %first)
define i64 @check() {
  %target = load ptr, ptr @resume
  indirectbr ptr %target, [label %first, label %later, label %later]
first:
  store ptr blockaddress(@check, %later), ptr @resume
  ret i64 1
later:
  ret i64 2
}
