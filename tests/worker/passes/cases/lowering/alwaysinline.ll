; NOTES: needs_passes
define internal i64 @three() alwaysinline { ret i64 3 }
define i64 @check() {
  %r = call i64 @three()
  ret i64 %r
}
