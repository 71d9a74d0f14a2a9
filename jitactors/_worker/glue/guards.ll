; Signal handlers, and the personality that catches what leaves a guarded call.
;
; A handler decides by itself, with walk.ll. Python (_runtime/guards/traps.py) makes the exception
; after the handler has returned. A handler's first argument is the action that it displaced.

@jitactors.python.main_thread = external global ptr
@jitactors.python.on_fault = external global i8
@jitactors.python.on_stop = external global i8
@jitactors.python.on_interrupt = external global i8
@jitactors.python.on_throw = external global i8
@jitactors.python.on_catch = external global i8

@three.words = private constant [4 x i8] c"KKK\00"
@millisecond = private constant [4 x i64] [i64 0, i64 0, i64 0, i64 1000000]

declare i32 @backtrace(ptr, i32)
declare i32 @mprotect(i64, i64, i32)
declare i64 @pthread_self()
declare i32 @pthread_sigmask(i32, ptr, ptr)
declare i32 @pthread_sigqueue(i64, i32, i64)
declare i32 @raise(i32)
declare i32 @sigaltstack(ptr, ptr)
declare i32 @sigfillset(ptr)
declare ptr @signal(i32, ptr)
declare i32 @timer_settime(ptr, i32, ptr, ptr)
declare void @PyErr_SetInterrupt()
declare void @PyErr_SetObject(ptr, ptr)

define void @jitactors.on_fault(ptr nest %previous, i32 %signal, ptr %info, ptr %context) nounwind {
entry:
  %code = load i32, ptr %info->code
  %was.sent = icmp sle i32 %code, 0
  br i1 %was.sent, label %pass, label %classify
classify:
  %frame = call ptr @guarded.frame()
  %is.illegal = icmp eq i32 %signal, 4
  br i1 %is.illegal, label %resume, label %fault
resume:
  %is.ours = call i1 @pass.stopping.point(ptr %frame, ptr %context)
  br i1 %is.ours, label %done, label %fault
fault:
  %unguarded = icmp eq ptr %frame, null
  br i1 %unguarded, label %extend, label %judge
judge:
  %caught = call i1 @catch(ptr %frame, i32 %signal, ptr %info, ptr %context)
  br i1 %caught, label %done, label %extend
extend:
  %has.room = call i1 @open.reserve(ptr %frame, i32 %signal, ptr %info, ptr %context)
  br i1 %has.room, label %done, label %pass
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

; The stack is full where no call can be left. Open its reserve, so that this code can go on, and
; stop the guarded call as soon as that returns. A callback's return polls by itself.
define internal i1 @open.reserve(ptr %frame, i32 %signal, ptr %info, ptr %context) nounwind {
entry:
  %key = load i64, ptr @jitactors.python.thread_key
  %thread = call ptr @pthread_getspecific(i64 %key)
  %is.known = icmp ne ptr %thread, null
  %is.segv = icmp eq i32 %signal, 11
  %may.be = and i1 %is.known, %is.segv
  br i1 %may.be, label %locate, label %no
locate:
  %address = load i64, ptr %info->address
  %start = load i64, ptr %thread->reserve
  %size = load i64, ptr %thread->reserve_size
  %offset = sub i64 %address, %start
  %is.within = icmp ult i64 %offset, %size
  br i1 %is.within, label %open, label %no
open:
  %failure = call i32 @mprotect(i64 %start, i64 %size, i32 3) ; PROT_READ | PROT_WRITE
  %is.open = icmp eq i32 %failure, 0
  atomicrmw or ptr %thread->notices, i64 $notice_overflowed seq_cst
  %unguarded = icmp eq ptr %frame, null
  br i1 %unguarded, label %done, label %stop
stop:
  call void @try.to.stop(ptr %frame, ptr %context, i1 true)
  call void @keep.trying(ptr %frame)
  br label %done
done:
  ret i1 %is.open
no:
  ret i1 false
}

; If the call can be left, report the fault and leave it.
define internal i1 @catch(ptr %frame, i32 %signal, ptr %info, ptr %context) nounwind {
entry:
  %code = load i32, ptr %info->code
  %address = load ptr, ptr %info->address
  %reported = load ptr, ptr %context->pc
  %segv = icmp eq i32 %signal, 11
  %bus = icmp eq i32 %signal, 7
  %is.access = or i1 %segv, %bus
  %is.at.pc = icmp eq ptr %address, %reported
  %has.jumped = and i1 %is.access, %is.at.pc
  %is.breakpoint = icmp eq i32 %signal, 5
  %overrun = select i1 %is.breakpoint, i64 -$breakpoint_overrun, i64 0
  %pc = getelementptr i8, ptr %reported, i64 %overrun
  %left = call i1 @leave.with.trap(
      ptr %frame, ptr %context, ptr %pc, i1 %has.jumped, i1 false, i32 %signal, i32 %code, ptr %address)
  ret i1 %left
}

define internal i1 @leave.with.trap(ptr %frame, ptr %context, ptr %pc, i1 %has.jumped, i1 %diverts,
    i32 %signal, i32 %code, ptr %address) nounwind {
entry:
  %thread = load ptr, ptr %frame->thread
  %report = load ptr, ptr %thread->report
  %is.busy = load volatile i1, ptr %report->is_wanted ; a tick may interrupt a fault's walk
  br i1 %is.busy, label %no, label %walk
walk:
  store volatile i64 1, ptr %report->is_wanted
  store i64 0, ptr %report->count
  %can = call i1 @can.leave(ptr %frame, ptr %context, ptr %pc, i1 %has.jumped, i1 %diverts)
  br i1 %can, label %leave, label %stay
leave:
  %sp = load ptr, ptr %context->sp
  %number = zext i32 %signal to i64
  %cause = zext i32 %code to i64
  store i64 %number, ptr %report->number
  store i64 %cause, ptr %report->code
  store ptr %address, ptr %report->address
  store ptr %sp, ptr %report->sp
  store ptr null, ptr %frame->diverted
  call void @exit.on.return(ptr %frame, ptr %context, ptr @after.fault)
  ret i1 true
stay:
  store volatile i64 0, ptr %report->is_wanted
  br label %no
no:
  ret i1 false
}

; A checkpoint and the landing of a diverted return are illegal instructions. If the thread is at
; one, put it where it was going, and try to stop it there.
define internal i1 @pass.stopping.point(ptr %frame, ptr %context) nounwind {
entry:
  %pc = load ptr, ptr %context->pc
  %is.at.landing = icmp eq ptr %pc, getelementptr (i8, ptr @landing, i64 4)
  %is.guarded = icmp ne ptr %frame, null
  %has.landed = and i1 %is.at.landing, %is.guarded
  br i1 %has.landed, label %landing, label %locate
landing:
  %return = load ptr, ptr %frame->diverted
  store ptr null, ptr %frame->diverted
  br label %try
locate:
  %range = call ptr @range.with(ptr @jitactors.python.code_ranges, ptr %pc)
  %is.outside = icmp eq ptr %range, null
  br i1 %is.outside, label %no, label %decode
decode:
  %instruction = load i32, ptr %pc, align 1
  %is.checkpoint = icmp eq i32 %instruction, $checkpoint_fault
  %jump = getelementptr i8, ptr %pc, i64 -$checkpoint_jump_size
  br i1 %is.checkpoint, label %try, label %no
try:
  %next = phi ptr [%return, %landing], [%jump, %decode]
  store ptr %next, ptr %context->pc
  %wanted = call i1 @jitactors.should_stop(ptr %frame)
  br i1 %wanted, label %stop, label %yes
stop: ; if it cannot, checkpoints stay off until the next tick, so that the code gets on
  call void @jitactors.disarm(ptr %frame)
  call void @try.to.stop(ptr %frame, ptr %context, i1 true)
  br label %yes
yes:
  ret i1 true
no:
  ret i1 false
}

define void @jitactors.on_tick(ptr nest %previous, i32 %signal, ptr %info, ptr %context) nounwind {
entry:
  %code = load i32, ptr %info->code
  %value = load i64, ptr %info->value
  %has.value = icmp slt i32 %code, 0
  %is.marked = icmp eq i64 %value, $tick_value
  %is.ours = and i1 %has.value, %is.marked
  br i1 %is.ours, label %look, label %pass
pass:
  call i1 @pass.on(ptr %previous, i32 %signal, ptr %info, ptr %context)
  ret void
look:
  %frame = call ptr @guarded.frame()
  %unguarded = icmp eq ptr %frame, null
  br i1 %unguarded, label %idle, label %check
idle:
  call void @deliver.withheld()
  ret void
check:
  %wanted = call i1 @jitactors.should_stop(ptr %frame)
  br i1 %wanted, label %try, label %done
try: ; a return is diverted only once a checkpoint has had its chance
  %is.armed = load i1, ptr %frame->is_armed
  call void @try.to.stop(ptr %frame, ptr %context, i1 %is.armed)
  call void @keep.trying(ptr %frame)
  br label %done
done:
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

; Return false if there was no handler. Ours has its mask and flags, apart from SA_RESETHAND.
define internal i1 @pass.on(ptr %previous, i32 %signal, ptr %info, ptr %context) nounwind {
entry:
  %handler = load ptr, ptr %previous->handler
  %exists = icmp ugt ptr %handler, inttoptr (i64 1 to ptr)
  br i1 %exists, label %check, label %done
check:
  %flags = load i32, ptr %previous->flags
  %runs.once = icmp slt i32 %flags, 0 ; SA_RESETHAND
  br i1 %runs.once, label %spend, label %call
spend:
  store ptr null, ptr %previous->handler
  %is.ctrl.c = icmp eq i32 %signal, 2
  br i1 %is.ctrl.c, label %reset, label %call
reset: ; the next one ends the process, which needs no guard
  call ptr @signal(i32 %signal, ptr null)
  br label %call
call:
  call void %handler(i32 %signal, ptr %info, ptr %context)
  br label %done
done:
  ret i1 %exists
}

; Glue has found that the frame should stop. The first tick comes at once, since a loop of
; callbacks would be back in Python before the timer's.
define void @jitactors.arm(ptr %frame) nounwind {
  store volatile i64 1, ptr %frame->is_armed
  %self = call i64 @pthread_self()
  call i32 @pthread_sigqueue(i64 %self, i32 $tick_signal, i64 $tick_value)
  ret void
}

; Stop the thread at its next checkpoint, or at the next tick that can.
define internal void @keep.trying(ptr %frame) nounwind {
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

; After Ctrl-C, a handler in Python decides, unless the stack has no room for one.
define internal void @try.to.stop(ptr %frame, ptr %context, i1 %diverts) nounwind {
entry:
  %pc = load ptr, ptr %context->pc
  %sp = load ptr, ptr %context->sp
  %thread = load ptr, ptr %frame->thread
  %notices = load volatile i64, ptr %thread->notices
  %overflowed = and i64 %notices, $notice_overflowed
  %has.room = icmp eq i64 %overflowed, 0
  br i1 %has.room, label %walk, label %overflow
overflow: ; as a SIGSEGV at the stack pointer
  call i1 @leave.with.trap(ptr %frame, ptr %context, ptr %pc, i1 false, i1 %diverts, i32 11, i32 2, ptr %sp)
  ret void
walk:
  %can = call i1 @can.leave(ptr %frame, ptr %context, ptr %pc, i1 false, i1 %diverts)
  br i1 %can, label %decide, label %done
decide:
  store ptr null, ptr %frame->diverted ; a longjmp may have skipped the landing
  %withheld = and i64 %notices, $notice_withheld
  %cancelled = load volatile i64, ptr %thread->is_cancelled
  %must = load i64, ptr %frame->must_stop
  %asked = or i64 %withheld, %cancelled
  %any = or i64 %asked, %must
  %is.certain = icmp ne i64 %any, 0
  %floor = load ptr, ptr %thread->python_floor
  %is.cramped = icmp ult ptr %sp, %floor
  %leaves = or i1 %is.certain, %is.cramped
  br i1 %leaves, label %exit, label %pause
pause:
  call void @pause(ptr %frame, ptr %context)
  %has.raised = load i1, ptr %frame->must_stop
  br i1 %has.raised, label %exit, label %done
exit:
  call void @exit.on.return(ptr %frame, ptr %context, ptr @after.stop)
  br label %done
done:
  ret void
}

; Run Python's handlers of signals as if the code had called them, since it goes on unless one
; raises. Python needs the thread's own stack, and the alloca moves there.
define internal void @pause(ptr %frame, ptr %context) noinline nounwind {
entry:
  %stack = alloca [$stack_size x i8], align 8
  %all = alloca [16 x i64]
  %before = alloca [16 x i64]
  call i32 @sigfillset(ptr %all)
  call i32 @pthread_sigmask(i32 2, ptr %all, ptr %before) ; SIG_SETMASK
  call i32 @sigaltstack(ptr null, ptr %stack)
  br label %move
move:
  %is.on.it = load i32, ptr %stack->flags
  %moves = trunc i32 %is.on.it to i1 ; SS_ONSTACK
  %start = load i64, ptr %stack
  %length = load i64, ptr %stack->length
  %end = add i64 %start, %length
  %here = call ptr @llvm.stacksave()
  %here.bits = ptrtoint ptr %here to i64
  %sp = load i64, ptr %context->sp
  %own = sub i64 %sp, 128 ; the red zone
  %distance = sub i64 %here.bits, %own
  %in.use = sub i64 %end, %here.bits
  %gap = select i1 %moves, i64 %distance, i64 0
  %size = select i1 %moves, i64 %in.use, i64 0
  %moved = alloca i8, i64 %gap
  call void asm sideeffect "", "r"(ptr %moved)
  call void @run.handlers(ptr %frame, ptr %context->mask, ptr %all, ptr %here, i64 %size)
  call void @llvm.stackrestore(ptr %here)
  call i32 @pthread_sigmask(i32 2, ptr %before, ptr null)
  ret void
}

; Meanwhile another signal would overwrite the part of the alternate stack that is in use.
define internal void @run.handlers(ptr %frame, ptr %mask, ptr %all, ptr %in.use, i64 %size) noinline nounwind {
  %blocked = alloca [16 x i64]
  %copy = alloca i8, i64 %size
  call void @llvm.memcpy(ptr %blocked, ptr %all, i64 128, i1 false)
  call void @llvm.memcpy(ptr %copy, ptr %in.use, i64 %size, i1 false)
  call i32 @pthread_sigmask(i32 2, ptr %mask, ptr null)
  call void @ask(ptr @jitactors.python.on_interrupt, ptr %frame, ptr null, ptr null)
  call i32 @pthread_sigmask(i32 2, ptr %blocked, ptr null)
  call void @llvm.memcpy(ptr %in.use, ptr %copy, i64 %size, i1 false)
  ret void
}

; Have the handler return into routine(frame), in place of the abandoned frames. To return
; restores the signal mask. A walk from there ends at the null return address.
define internal void @exit.on.return(ptr %frame, ptr %context, ptr %routine) nounwind {
  %exit = load ptr, ptr %frame->exit_sp
  %below = getelementptr i8, ptr %exit, i64 -128
  %aligned = call ptr @llvm.ptrmask(ptr %below, i64 -16)
  %sp = getelementptr i8, ptr %aligned, i64 -$pushed_size
  store ptr null, ptr %sp
  store ptr null, ptr %context->link
  store ptr %sp, ptr %context->sp
  store ptr %routine, ptr %context->pc
  store ptr %frame, ptr %context->argument
  ret void
}

; The report is copied, since any Python code might make a call that faults too.
define internal void @after.fault(ptr %frame) nounwind {
  %copy = alloca [$report_size x i8], align 8
  call void asm sideeffect "$reset_modes", "r,~{$scratch},~{memory}"(ptr %frame->exit_sp)
  %thread = load ptr, ptr %frame->thread
  %report = load ptr, ptr %thread->report
  call void @llvm.memcpy(ptr %copy, ptr %report, i64 $report_size, i1 false)
  store volatile i64 0, ptr %report->is_wanted
  call void @ask(ptr @jitactors.python.on_fault, ptr %frame, ptr %copy, ptr null)
  call void @jitactors.abandon(ptr %frame)
  unreachable
}

define internal void @after.stop(ptr %frame) nounwind {
  call void asm sideeffect "$reset_modes", "r,~{$scratch},~{memory}"(ptr %frame->exit_sp)
  call void @ask(ptr @jitactors.python.on_stop, ptr %frame, ptr null, ptr null)
  call void @jitactors.abandon(ptr %frame)
  unreachable
}

; Call judge(frame, first, second). An answer other than None is an exception for the frame. If it
; raises, a signal's handler has: keep that, and retry. It may go past the recursion limit.
define internal void @ask(ptr %judge, ptr %frame, ptr %first, ptr %second) nounwind {
entry:
  %errno.at = call ptr @__errno_location()
  %errno = load i32, ptr %errno.at
  call ptr @jitactors.suspend()
  %gil = call i32 @PyGILState_Ensure()
  call void @allow.calls(ptr %frame, i32 50)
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
  call void @Py_DecRef(ptr %answer)
  call void @allow.calls(ptr %frame, i32 -50)
  call void @PyGILState_Release(i32 %gil)
  call void @jitactors.resume(ptr %frame)
  store i32 %errno, ptr %errno.at
  ret void
}

define internal void @allow.calls(ptr %frame, i32 %more) nounwind {
  %thread = load ptr, ptr %frame->thread
  %remaining.at = load ptr, ptr %thread->depth
  %remaining = load i32, ptr %remaining.at
  %new = add i32 %remaining, %more
  store i32 %new, ptr %remaining.at
  ret void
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

; In the unwinder's first phase the stack is whole. By the second, destructors have run.
; An exception cannot pass a diverted return, so the call stops there.
; It names itself as a personality only to be among the tables that the unwinder is given.
define i32 @jitactors.personality(
    i32 %version, i32 %actions, i64 %class, ptr %exception, ptr %context) nounwind {
entry:
  call void asm sideeffect ".cfi_personality 0x1b, personality", ""()
  %trace = alloca [201 x ptr]
  %frame = call ptr @guarded.frame()
  %encloses = call i1 @jitactors.encloses(ptr %frame)
  br i1 %encloses, label %classify, label %pass
classify:
  %diverted = load ptr, ptr %frame->diverted
  %is.whole = icmp eq ptr %diverted, null
  br i1 %is.whole, label %escaping, label %stopping
stopping:
  switch i32 %actions, label %pass [i32 1, label %found  i32 2, label %stop  i32 6, label %stop]
stop:
  call void @ask(ptr @jitactors.python.on_catch, ptr %frame, ptr %exception, ptr null)
  call void @after.stop(ptr %frame)
  unreachable
escaping:
  switch i32 %actions, label %pass [i32 1, label %search  i32 6, label %catch]
search:
  %count = call i32 @backtrace(ptr %trace, i32 200)
  %end = getelementptr ptr, ptr %trace, i32 %count
  store ptr null, ptr %end
  call void @ask(ptr @jitactors.python.on_throw, ptr %frame, ptr %exception, ptr %trace)
  br label %found
found:
  ret i32 6 ; _URC_HANDLER_FOUND
catch:
  call void @ask(ptr @jitactors.python.on_catch, ptr %frame, ptr %exception, ptr null)
  call void @jitactors.abandon(ptr %frame)
  unreachable
pass:
  ret i32 8 ; _URC_CONTINUE_UNWIND
}
