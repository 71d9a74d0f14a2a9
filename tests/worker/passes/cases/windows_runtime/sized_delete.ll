; SYSTEM: Windows
; RULES OUT: direct
; HAS: define internal void @"\?\?3@YAXPEAX_K@Z"
; HAS: define linkonce hidden void @__security_check_cookie
declare void @"??3@YAXPEAX_K@Z"(ptr, i64)
define void @f(ptr %p) sspreq { call void @"??3@YAXPEAX_K@Z"(ptr %p, i64 8)  ret void }
