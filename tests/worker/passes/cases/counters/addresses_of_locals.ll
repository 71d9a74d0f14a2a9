; UNIT: {"tiered": True}
; RULES OUT: direct
; One address is in a global, one in a local, one in a live value, and one only in a callee.
@kept = global ptr null
define internal ptr @step(ptr %this) noinline {
  %this.addr = alloca ptr
  store ptr %this, ptr %this.addr
  %again = load ptr, ptr %this.addr
  %old = load i64, ptr %again
  %new = add i64 %old, 1
  store i64 %new, ptr %again
  ret ptr %again
}
define internal i64 @run(ptr byval({ i64, i64, i64 }) %copy) {
entry:
  %global = alloca i64
  %local = alloca i64
  %holder = alloca ptr
  %array = alloca i64, i32 2
  %i = alloca i64
  store i64 1, ptr %global
  store i64 2, ptr %local
  store i64 0, ptr %i
  store [2 x i64] [i64 3, i64 4], ptr %array
  store ptr %global, ptr @kept
  store ptr %local, ptr %holder
  %second = getelementptr i64, ptr %array, i64 1
  br label %loop
loop:
  %a = load ptr, ptr @kept
  %b = load ptr, ptr %holder
  call ptr @step(ptr %a)
  call ptr @step(ptr %b)
  call ptr @step(ptr %second)
  call ptr @step(ptr %copy)
  %same = call ptr @step(ptr %i)
  %n = load i64, ptr %same
  %more = icmp ult i64 %n, 7
  br i1 %more, label %loop, label %done
done:
  %w = load i64, ptr %global
  %x = load i64, ptr %local
  %last = getelementptr i64, ptr %array, i64 1
  %y = load i64, ptr %last
  %z = load i64, ptr %copy
  %is.same = icmp eq ptr %a, %global
  %wx = mul i64 %w, %x
  %yz = mul i64 %y, %z
  %all = mul i64 %wx, %yz
  %r = select i1 %is.same, i64 %all, i64 -1
  ret i64 %r
}
@start = global { i64, i64, i64 } { i64 6, i64 0, i64 0 }
define i64 @check() {
  %r = call i64 @run(ptr byval({ i64, i64, i64 }) @start)
  ret i64 %r
}
