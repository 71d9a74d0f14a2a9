; UNIT: {"tiered": True}
; RULES OUT: direct
@memory = internal global [16 x i64] zeroinitializer
define internal ptr @counter(ptr %count) presplitcoroutine {
  %id = call token @llvm.coro.id(i32 0, ptr null, ptr null, ptr null)
  %handle = call ptr @llvm.coro.begin(token %id, ptr @memory)
  %how = call i8 @llvm.coro.suspend(token none, i1 false)
  switch i8 %how, label %leave [i8 0, label %step]
step:
  store i64 1, ptr %count
  br label %leave
leave:
  call void @llvm.coro.end(ptr %handle, i1 false, token none)
  ret ptr %handle
}
define internal void @resume(ptr %h) { call void @llvm.coro.resume(ptr %h)  ret void }
define i64 @check() {
entry:
  %count = alloca i64
  store i64 0, ptr %count
  %handle = call ptr @counter(ptr %count)
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, 9
  br i1 %more, label %loop, label %done
done:
  call void @resume(ptr %handle)
  %r = load i64, ptr %count
  ret i64 %r
}
