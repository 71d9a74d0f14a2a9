; Signal handlers, and the personality that catches what leaves a guarded call.
;
; They ask Python (_runtime/guards/traps.py) only where a callback could run too: in generated code, under
; a guarded frame. A handler's first argument is the action that it displaced.

@jitactors.python.code_ranges = external global ptr
@jitactors.python.main_thread = external global ptr
@jitactors.python.on_fault = external global i8
@jitactors.python.on_tick = external global i8
@jitactors.python.on_throw = external global i8
@jitactors.python.on_catch = external global i8

@three.words = private constant [4 x i8] c"KKK\00"
@millisecond = private constant [4 x i64] [i64 0, i64 0, i64 0, i64 1000000]

declare ptr @__errno_location()
declare i32 @backtrace(ptr, i32)
declare i32 @raise(i32)
declare ptr @signal(i32, ptr)
declare i32 @timer_settime(ptr, i32, ptr, ptr)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare void @PyErr_SetInterrupt()
declare void @PyErr_SetObject(ptr, ptr)

define void @jitactors.on_fault(ptr nest %previous, i32 %signal, ptr %info, ptr %context) nounwind {
entry:
  %pc = load ptr, ptr %context->pc
  %code = load i32, ptr %info->code
  %was.sent = icmp sle i32 %code, 0
  br i1 %was.sent, label %pass, label %locate
locate:
  %frame = call ptr @guarded.frame()
  %address = load ptr, ptr %info->address
  %segv = icmp eq i32 %signal, 11
  %bus = icmp eq i32 %signal, 7
  %is.access = or i1 %segv, %bus
  %is.at.pc = icmp eq ptr %address, %pc
  %is.wild.jump = and i1 %is.access, %is.at.pc
  br i1 %is.wild.jump, label %fault, label %classify
classify:
  %generated = call i1 @is.generated(ptr %pc)
  br i1 %generated, label %decode, label %pass
decode:
  %instruction = load i32, ptr %pc, align 1
  %is.checkpoint = icmp eq i32 %instruction, $checkpoint_fault
  br i1 %is.checkpoint, label %checkpoint, label %fault
checkpoint:
  %jump = getelementptr i8, ptr %pc, i64 -$checkpoint_jump_size
  store ptr %jump, ptr %context->pc
  call void @try.to.stop(ptr %frame, ptr %context, i1 false)
  ret void
fault:
  %unguarded = icmp eq ptr %frame, null
  br i1 %unguarded, label %pass, label %judge
judge:
  %caught = call i1 @ask(ptr @jitactors.python.on_fault, ptr %frame, ptr %context, ptr %info)
  br i1 %caught, label %exit, label %pass
exit:
  call void @exit.on.return(ptr %frame, ptr %context)
  ret void
pass:
  %handled = call i1 @pass.on(ptr %previous, i32 %signal, ptr %info, ptr %context)
  br i1 %handled, label %done, label %default
default:
  %handler = load i64, ptr %previous->handler
  %is.ignored = icmp eq i64 %handler, 1
  %is.harmless = and i1 %is.ignored, %was.sent
  br i1 %is.harmless, label %done, label %die
die: ; a fault happens again on return, but a breakpoint or a sent signal does not
  call ptr @signal(i32 %signal, ptr null)
  %is.breakpoint = icmp eq i32 %signal, 5
  %is.over = or i1 %is.breakpoint, %was.sent
  br i1 %is.over, label %repeat, label %done
repeat:
  call i32 @raise(i32 %signal)
  br label %done
done:
  ret void
}

define void @jitactors.on_tick(ptr nest %previous, i32 %signal, ptr %info, ptr %context) nounwind {
entry:
  %code = load i32, ptr %info->code
  %is.ours = icmp eq i32 %code, -2 ; SI_TIMER
  br i1 %is.ours, label %look, label %pass
pass:
  call i1 @pass.on(ptr %previous, i32 %signal, ptr %info, ptr %context)
  ret void
look:
  %frame = call ptr @guarded.frame()
  %unguarded = icmp eq ptr %frame, null
  br i1 %unguarded, label %idle, label %locate
idle:
  call void @deliver.withheld()
  ret void
locate:
  %pc = load ptr, ptr %context->pc
  %generated = call i1 @is.generated(ptr %pc)
  br i1 %generated, label %try, label %wait
try:
  call void @try.to.stop(ptr %frame, ptr %context, i1 true)
  ret void
wait:
  call void @jitactors.poll(ptr %frame)
  ret void
}

; Ctrl-C, on any thread. asyncio's handler would cancel the task as well as stop the call, so the
; first press during a call is withheld from it. A second is not, in case the call cannot stop.
define void @jitactors.on_interrupt(
    ptr nest %previous, i32 %signal, ptr %info, ptr %context) nounwind {
entry:
  %thread = load volatile ptr, ptr @jitactors.python.main_thread
  %unknown = icmp eq ptr %thread, null
  br i1 %unknown, label %pass, label %look
look:
  %frame = load volatile ptr, ptr %thread->frame
  %suspended = load volatile i64, ptr %thread->suspended
  %in.code = icmp ne ptr %frame, null
  %in.callback = icmp ne i64 %suspended, 0
  %in.call = or i1 %in.code, %in.callback
  %notices = load volatile i64, ptr %thread->notices
  %earlier = and i64 %notices, $notice_withheld
  %is.first = icmp eq i64 %earlier, 0
  %withholds = load i1, ptr %previous->withholds
  %may.withhold = and i1 %withholds, %is.first
  %is.withheld = and i1 %in.call, %may.withhold
  br i1 %is.withheld, label %notify, label %pass
pass:
  call i1 @pass.on(ptr %previous, i32 %signal, ptr %info, ptr %context)
  br i1 %unknown, label %done, label %notify
notify:
  %notice = phi i64 [$notice_withheld, %look], [$notice_signalled, %pass]
  atomicrmw or ptr %thread->notices, i64 %notice seq_cst
  call void @tick.soon(ptr %thread)
  br label %done
done:
  ret void
}

; The call ended before a withheld Ctrl-C could stop it. One in a callback stops when that returns.
define internal void @deliver.withheld() nounwind {
entry:
  %key = load i64, ptr @jitactors.python.thread_key
  %thread = call ptr @pthread_getspecific(i64 %key)
  %unknown = icmp eq ptr %thread, null
  br i1 %unknown, label %done, label %check
check:
  %suspended = load volatile i64, ptr %thread->suspended
  %in.callback = icmp ne i64 %suspended, 0
  br i1 %in.callback, label %done, label %look
look:
  %others = xor i64 $notice_withheld, -1
  %notices = atomicrmw and ptr %thread->notices, i64 %others seq_cst
  %withheld = and i64 %notices, $notice_withheld
  %none = icmp eq i64 %withheld, 0
  br i1 %none, label %done, label %deliver
deliver:
  atomicrmw or ptr %thread->notices, i64 $notice_signalled seq_cst
  call void @PyErr_SetInterrupt()
  br label %done
done:
  ret void
}

; Return false if there was no handler.
define internal i1 @pass.on(ptr %previous, i32 %signal, ptr %info, ptr %context) nounwind {
entry:
  %handler = load ptr, ptr %previous->handler
  %exists = icmp ugt ptr %handler, inttoptr (i64 1 to ptr)
  br i1 %exists, label %check, label %done
check:
  %flags = load i32, ptr %previous->flags
  %runs.once = icmp slt i32 %flags, 0 ; SA_RESETHAND
  br i1 %runs.once, label %reset, label %call
reset:
  call ptr @signal(i32 %signal, ptr null)
  br label %call
call:
  call void %handler(i32 %signal, ptr %info, ptr %context)
  br label %done
done:
  ret i1 %exists
}

; Stop the thread at its next checkpoint, or at the next tick that finds it in generated code.
define void @jitactors.arm(ptr %frame) nounwind {
  %checkpoint = load ptr, ptr %frame->guard
  %pointer = call ptr @llvm.thread.pointer()
  store volatile i64 1, ptr %frame->is_armed
  store volatile ptr %pointer, ptr %checkpoint
  %thread = load ptr, ptr %frame->thread
  call void @tick.soon(ptr %thread)
  ret void
}

define internal void @tick.soon(ptr %thread) nounwind {
  %errno.at = call ptr @__errno_location()
  %errno = load i32, ptr %errno.at
  %timer = load ptr, ptr %thread->timer
  call i32 @timer_settime(ptr %timer, i32 0, ptr @millisecond, ptr null)
  store i32 %errno, ptr %errno.at
  ret void
}

; If it cannot stop yet, checkpoints stay off until the next tick, so that the code gets on.
define internal void @try.to.stop(ptr %frame, ptr %context, i1 %is.tick) nounwind {
entry:
  %wanted = call i1 @jitactors.should_stop(ptr %frame)
  br i1 %wanted, label %judge, label %done
judge:
  %stops = call i1 @ask(ptr @jitactors.python.on_tick, ptr %frame, ptr %context, ptr null)
  br i1 %stops, label %exit, label %later
exit:
  call void @exit.on.return(ptr %frame, ptr %context)
  ret void
later:
  br i1 %is.tick, label %done, label %pause
pause:
  call void @jitactors.disarm(ptr %frame)
  br label %done
done:
  ret void
}

; Returning from the handler restores the signal mask and the floating-point modes.
define internal void @exit.on.return(ptr %frame, ptr %context) nounwind {
  store ptr @jitactors.abandon, ptr %context->pc
  store ptr %frame, ptr %context->argument
  ret void
}

; Call judge(frame, first, second), and return whether its answer was other than None. An answer
; that is an exception goes to the frame. If it raises, a signal's handler has: keep that, and retry.
define internal i1 @ask(ptr %judge, ptr %frame, ptr %first, ptr %second) nounwind {
entry:
  %errno.at = call ptr @__errno_location()
  %errno = load i32, ptr %errno.at
  call ptr @jitactors.suspend()
  %gil = call i32 @PyGILState_Ensure()
  br label %call
call:
  %attempt = phi i64 [0, %entry], [%next, %raised]
  %answer = call ptr (ptr, ptr, ...) @PyObject_CallFunction(
      ptr %judge, ptr @three.words, ptr %frame, ptr %first, ptr %second)
  %failed = icmp eq ptr %answer, null
  br i1 %failed, label %raised, label %answered
raised:
  call void @jitactors.keep(ptr %frame)
  store i64 1, ptr %frame->must_stop
  %next = add i64 %attempt, 1
  %is.hopeless = icmp eq i64 %next, 100
  br i1 %is.hopeless, label %leave, label %call
answered:
  %is.none = icmp eq ptr %answer, @_Py_NoneStruct
  br i1 %is.none, label %leave, label %keep
keep:
  %type.at = getelementptr i8, ptr %answer, i64 $object_type
  %type = load ptr, ptr %type.at
  call void @PyErr_SetObject(ptr %type, ptr %answer)
  call void @jitactors.keep(ptr %frame)
  br label %leave
leave:
  %result = phi i1 [false, %raised], [false, %answered], [true, %keep]
  call void @Py_DecRef(ptr %answer)
  call void @PyGILState_Release(i32 %gil)
  call void @jitactors.resume(ptr %frame)
  store i32 %errno, ptr %errno.at
  ret i1 %result
}

define internal ptr @guarded.frame() nounwind {
entry:
  %frame = call ptr @jitactors.current()
  %absent = icmp eq ptr %frame, null
  br i1 %absent, label %no, label %check
check:
  %guard = load ptr, ptr %frame->guard
  %unguarded = icmp eq ptr %guard, null
  br i1 %unguarded, label %no, label %yes
yes:
  ret ptr %frame
no:
  ret ptr null
}

; Glue does not count: it may hold a lock, or be halfway into Python.
define internal i1 @is.generated(ptr %pc) nounwind {
entry:
  %address = ptrtoint ptr %pc to i64
  %first = load volatile ptr, ptr @jitactors.python.code_ranges
  br label %look
look:
  %range = phi ptr [%first, %entry], [%next, %compare]
  %end = icmp eq ptr %range, null
  br i1 %end, label %no, label %compare
compare:
  %next = load ptr, ptr %range->next
  %start = load i64, ptr %range->start
  %length = load i64, ptr %range->length
  %offset = sub i64 %address, %start
  %within = icmp ult i64 %offset, %length
  br i1 %within, label %found, label %look
found:
  %is.glue = load i1, ptr %range->is_glue
  %generated = xor i1 %is.glue, true
  ret i1 %generated
no:
  ret i1 false
}

; In the unwinder's first phase the stack is whole. By the second, destructors have run.
; It names itself as a personality only to be among the tables that the unwinder is given.
define i32 @jitactors.personality(
    i32 %version, i32 %actions, i64 %class, ptr %exception, ptr %context) nounwind {
entry:
  call void asm sideeffect ".cfi_personality 0x1b, personality", ""()
  %trace = alloca [201 x ptr]
  %frame = call ptr @guarded.frame()
  %encloses = call i1 @jitactors.encloses(ptr %frame)
  %phase = select i1 %encloses, i32 %actions, i32 0
  switch i32 %phase, label %pass [i32 1, label %search  i32 6, label %catch]
search:
  %count = call i32 @backtrace(ptr %trace, i32 200)
  %end = getelementptr ptr, ptr %trace, i32 %count
  store ptr null, ptr %end
  call i1 @ask(ptr @jitactors.python.on_throw, ptr %frame, ptr %exception, ptr %trace)
  ret i32 6 ; _URC_HANDLER_FOUND
catch:
  call i1 @ask(ptr @jitactors.python.on_catch, ptr %frame, ptr %exception, ptr null)
  call void @jitactors.abandon(ptr %frame)
  unreachable
pass:
  ret i32 8 ; _URC_CONTINUE_UNWIND
}
