; UNIT: {"is_interposable": True}
; RULES OUT: direct
; HAS: @table = .*ptr @jitactors.address.f, ptr @jitactors.address.inline, ptr @local
; HAS: call void @f\(ptr @jitactors.address.f\)
; HAS: blockaddress\(@f,
; NOTES: interface.inline_functions == {"inline": "void()"}
@table = constant [3 x ptr] [ptr @alias, ptr @inline, ptr @local]
@alias = internal alias void (ptr), ptr @f
define linkonce_odr void @inline() { ret void }
define linkonce_odr void @only.called() { ret void }
define internal void @local() { call void @only.called()  ret void }
define void @f(ptr %p) {
  call void @f(ptr @f)
  indirectbr ptr blockaddress(@f, %end), [label %end]
end:
  ret void
}
