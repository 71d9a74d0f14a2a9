; Routines that callbacks and guards use.

@jitactors.python.bad_result = external global i8
@jitactors.python.is_main_interpreter = external global i8
@no_call = private constant [79 x i8]
    c"jitactors: a noreturn callback has no enclosing call of a Function to raise in\00"

; Call the binding's function with these new references, any of which may have failed.
define ptr @jitactors.invoke(ptr %binding, ptr %args, i64 %count) nounwind {
entry:
  %error = call ptr @PyErr_Occurred()
  %boxed = icmp eq ptr %error, null
  br i1 %boxed, label %call, label %drop
call:
  %function = call ptr @PyMember_GetOne(ptr %binding, ptr inttoptr (i64 $binding_function_member to ptr))
  %returned = call ptr @PyObject_Vectorcall(ptr %function, ptr %args, i64 %count, ptr null)
  call void @Py_DecRef(ptr %function)
  br label %drop
drop:
  %result = phi ptr [null, %entry], [%returned, %call], [%result, %next]
  %index = phi i64 [0, %entry], [0, %call], [%following, %next]
  %finished = icmp eq i64 %index, %count
  br i1 %finished, label %done, label %next
next:
  %arg.at = getelementptr ptr, ptr %args, i64 %index
  %arg = load ptr, ptr %arg.at
  call void @Py_DecRef(ptr %arg)
  %following = add i64 %index, 1
  br label %drop
done:
  ret ptr %result
}

; Python code may switch stacks (greenlets do), so no frame is current while it runs.
; Return the one that was, or null.
define ptr @jitactors.suspend() nounwind {
entry:
  %frame = call ptr @jitactors.current()
  %absent = icmp eq ptr %frame, null
  br i1 %absent, label %done, label %unlink
unlink:
  %thread = load ptr, ptr %frame->thread
  call void @count.suspended(ptr %frame, i64 1)
  store volatile ptr null, ptr %thread->frame
  call void @jitactors.disarm(ptr %frame)
  br label %done
done:
  ret ptr %frame
}

define void @jitactors.resume(ptr %frame) nounwind {
entry:
  %absent = icmp eq ptr %frame, null
  br i1 %absent, label %done, label %link
link:
  %thread = load ptr, ptr %frame->thread
  store volatile ptr %frame, ptr %thread->frame
  call void @count.suspended(ptr %frame, i64 -1)
  call void @jitactors.poll(ptr %frame)
  br label %done
done:
  ret void
}

define internal void @count.suspended(ptr %frame, i64 %change) nounwind {
  %guard = load ptr, ptr %frame->guard
  %unguarded = icmp eq ptr %guard, null
  %step = select i1 %unguarded, i64 0, i64 %change
  %thread = load ptr, ptr %frame->thread
  %old = load volatile i64, ptr %thread->suspended
  %new = add i64 %old, %step
  store volatile i64 %new, ptr %thread->suspended
  ret void
}

; PyGILState knows only the main interpreter. In any other the only callback is a namespace's
; refusal, and its frame knows whether the call has released the GIL.
define i32 @jitactors.acquire_gil(ptr %frame) nounwind {
entry:
  %is.main = load i1, ptr @jitactors.python.is_main_interpreter
  %absent = icmp eq ptr %frame, null
  %is.usual = or i1 %is.main, %absent
  br i1 %is.usual, label %usual, label %look
usual:
  %gil = call i32 @PyGILState_Ensure()
  ret i32 %gil
look:
  %state = load ptr, ptr %frame->state
  %is.held = icmp eq ptr %state, null
  br i1 %is.held, label %held, label %restore
restore:
  call void @PyEval_RestoreThread(ptr %state)
  ret i32 -1
held:
  ret i32 -2
}

define void @jitactors.release_gil(i32 %gil) nounwind {
entry:
  switch i32 %gil, label %usual [i32 -1, label %save  i32 -2, label %done]
usual:
  call void @PyGILState_Release(i32 %gil)
  ret void
save:
  call ptr @PyEval_SaveThread()
  ret void
done:
  ret void
}

define ptr @jitactors.current() nounwind {
entry:
  %key = load i64, ptr @jitactors.python.thread_key
  %thread = call ptr @pthread_getspecific(i64 %key)
  %absent = icmp eq ptr %thread, null
  br i1 %absent, label %none, label %look
look:
  %frame = load volatile ptr, ptr %thread->frame
  ret ptr %frame
none:
  ret ptr null
}

; Whether there is a frame, with no Python code between it and here. ctypes can put some there.
define i1 @jitactors.encloses(ptr %frame) nounwind {
entry:
  %absent = icmp eq ptr %frame, null
  br i1 %absent, label %no, label %compare
compare:
  %thread = load ptr, ptr %frame->thread
  %depth.at = load ptr, ptr %thread->depth
  %now = load i32, ptr %depth.at
  %then = load i32, ptr %frame->depth
  %same = icmp eq i32 %now, %then
  ret i1 %same
no:
  ret i1 false
}

; Move the pending exception to a frame. The first one stays, unless this is no Exception: a
; KeyboardInterrupt or a SystemExit must not be lost, and stops a guarded call.
define void @jitactors.keep(ptr %frame) nounwind {
entry:
  %base = load ptr, ptr @PyExc_Exception
  %matches = call i32 @PyErr_ExceptionMatches(ptr %base)
  %ordinary = icmp ne i32 %matches, 0
  %earlier = load ptr, ptr %frame->type
  %first = icmp eq ptr %earlier, null
  br i1 %ordinary, label %yield, label %insist
yield:
  br i1 %first, label %fetch, label %discard
insist:
  store i64 1, ptr %frame->must_stop
  br i1 %first, label %fetch, label %displace
displace:
  %value = load ptr, ptr %frame->value
  %traceback = load ptr, ptr %frame->traceback
  call void @PyErr_Fetch(ptr %frame->type, ptr %frame->value, ptr %frame->traceback)
  call void @Py_DecRef(ptr %earlier)
  call void @Py_DecRef(ptr %value)
  call void @Py_DecRef(ptr %traceback)
  ret void
fetch:
  call void @PyErr_Fetch(ptr %frame->type, ptr %frame->value, ptr %frame->traceback)
  ret void
discard:
  call void @PyErr_Clear()
  ret void
}

; Abandon every native frame down to the thunk's, which then raises the frame's exception.
define void @jitactors.abandon(ptr %frame) nounwind {
  call void asm sideeffect "$reset_modes", "r,~{$scratch},~{memory}"(ptr %frame->exit_sp)
  call void asm sideeffect "$take_exit", "r,~{$scratch},~{memory}"(ptr %frame->exit_sp)
  unreachable
}

; The callback raised (null result), or returned something unfit. Keep the exception for the
; enclosing call; with no such call, report it as unraisable. Then leave Python.
define void @jitactors.fail(ptr %binding, ptr %result, ptr %frame, i32 %gil) nounwind {
entry:
  %raised = icmp eq ptr %result, null
  br i1 %raised, label %route, label %explain
explain:
  call void @PyErr_Clear()
  %args = alloca [2 x ptr]
  %second = getelementptr ptr, ptr %args, i64 1
  store ptr %binding, ptr %args
  store ptr %result, ptr %second
  call ptr @PyObject_Vectorcall(ptr @jitactors.python.bad_result, ptr %args, i64 2, ptr null)
  br label %route
route:
  %exits = load i1, ptr %binding->exits
  %encloses = call i1 @jitactors.encloses(ptr %frame)
  %exists = icmp ne ptr %frame, null
  %can.raise = select i1 %exits, i1 %encloses, i1 %exists
  br i1 %can.raise, label %keep, label %report
keep:
  call void @jitactors.keep(ptr %frame)
  br label %leave
report:
  call void @PyErr_WriteUnraisable(ptr %binding)
  br i1 %exits, label %die, label %leave
die:
  call void @Py_FatalError(ptr @no_call)
  unreachable
leave:
  call void @Py_DecRef(ptr %result)
  call void @jitactors.release_gil(i32 %gil)
  call void @jitactors.resume(ptr %frame)
  br i1 %exits, label %exit, label %done
exit:
  call void @jitactors.abandon(ptr %frame)
  unreachable
done:
  ret void
}

@jitactors.python.refusal = external global ptr

; A call has reached a namespace's entry that leads to no code. The entry's callback raises, or says
; where to go on. The tail call of a variadic thunk passes on every register that has an argument.
define void @jitactors.resolve(ptr nest %binding, ...) nounwind "thunk" {
  $keep_floats
  %callback = load ptr, ptr @jitactors.python.refusal
  %address = call i64 %callback(ptr nest %binding)
  %code = inttoptr i64 %address to ptr
  $restore_floats
  musttail call void (ptr, ...) %code(ptr nest %binding, ...)
  ret void
}
