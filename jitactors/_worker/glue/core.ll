; Routines that every thunk uses.
;
; A thunk is a vectorcall function. Its last argument is the tuple of keyword names, or else, with
; the low bit set, asks it to release the GIL and holds the address of the cancel byte.
;
; _runtime/guards/frames.py describes a frame, and a thread's record.

@refuse.name = private constant [8 x i8] c"_refuse\00"

; Let Python work out what is wrong with a call, and raise it.
define ptr @jitactors.refuse(ptr %fn, ptr %args, i64 %flagged, ptr %mode) nounwind {
entry:
  call void @PyErr_Clear()
  %count = and i64 %flagged, u0x7FFFFFFFFFFFFFFF
  %bits = ptrtoint ptr %mode to i64
  %released = trunc i64 %bits to i1
  %keywords = select i1 %released, ptr null, ptr %mode
  %none = icmp eq ptr %keywords, null
  br i1 %none, label %explain, label %measure
measure:
  %size.at = getelementptr i8, ptr %keywords, i64 $object_size
  %size = load i64, ptr %size.at
  %empty = icmp eq i64 %size, 0
  br i1 %empty, label %again, label %explain
again:
  %retried = call ptr @PyObject_Vectorcall(ptr %fn, ptr %args, i64 %count, ptr null)
  ret ptr %retried
explain:
  %method = call ptr @PyObject_GetAttrString(ptr %fn, ptr @refuse.name)
  %missing = icmp eq ptr %method, null
  br i1 %missing, label %failed, label %raise
raise:
  %raised = call ptr @PyObject_Vectorcall(ptr %method, ptr %args, i64 %count, ptr %keywords)
  call void @Py_DecRef(ptr %method)
  ret ptr %raised
failed:
  ret ptr null
}

; Call function(object, first, second). Glue has no variable arguments, whose ABI differs on macOS.
define ptr @jitactors.call(ptr %function, ptr %object, i64 %first, i64 %second) nounwind {
entry:
  %args = alloca [3 x ptr]
  %one = call ptr @PyLong_FromUnsignedLong(i64 %first)
  %two = call ptr @PyLong_FromUnsignedLong(i64 %second)
  %a = insertvalue [3 x ptr] poison, ptr %object, 0
  %b = insertvalue [3 x ptr] %a, ptr %one, 1
  %c = insertvalue [3 x ptr] %b, ptr %two, 2
  store [3 x ptr] %c, ptr %args
  %error = call ptr @PyErr_Occurred()
  %boxed = icmp eq ptr %error, null
  br i1 %boxed, label %call, label %done
call:
  %returned = call ptr @PyObject_Vectorcall(ptr %function, ptr %args, i64 3, ptr null)
  br label %done
done:
  %result = phi ptr [null, %entry], [%returned, %call]
  call void @Py_DecRef(ptr %one)
  call void @Py_DecRef(ptr %two)
  ret ptr %result
}

; The builtin released(function, arguments, cancel_address).
define ptr @jitactors.released(ptr %self, ptr %args, i64 %three) nounwind {
  %all = load [3 x ptr], ptr %args
  %fn = extractvalue [3 x ptr] %all, 0
  %tuple = extractvalue [3 x ptr] %all, 1
  %cancel = extractvalue [3 x ptr] %all, 2
  %address = call i64 @PyLong_AsUnsignedLongLong(ptr %cancel)
  %bits = or i64 %address, 1
  %mode = inttoptr i64 %bits to ptr
  %count.at = getelementptr i8, ptr %tuple, i64 $object_size
  %count = load i64, ptr %count.at
  %items = getelementptr i8, ptr %tuple, i64 $tuple_items
  %thunk = call ptr @PyVectorcall_Function(ptr %fn)
  %result = call ptr %thunk(ptr %fn, ptr %items, i64 %count, ptr %mode)
  ret ptr %result
}

; Return false, with an exception set, if the call must not start.
define i1 @jitactors.enter(ptr %frame, ptr %module, ptr %lease, ptr %mode, i64 %calls) nounwind {
entry:
  %key = load i64, ptr @jitactors.python.thread_key
  %known = call ptr @pthread_getspecific(i64 %key)
  %guard = load i64, ptr %lease->guard
  %guarded = icmp ne i64 %guard, 0
  %is.known = icmp ne ptr %known, null
  %is.used = icmp ne i64 %calls, 0
  %usual = and i1 %is.known, %is.used
  br i1 %usual, label %check, label %prepare, !prof !0
check:
  %notices.at = getelementptr i8, ptr %known, i64 $thread_notices
  %notices = load i64, ptr %notices.at
  %noticed = icmp ne i64 %notices, 0
  %due = and i1 %noticed, %guarded
  br i1 %due, label %prepare, label %link
prepare:
  %address = ptrtoint ptr %frame to i64
  %guarded.at = select i1 %guarded, i64 %address, i64 0
  %prepared = call ptr @jitactors.call(ptr @jitactors.python.prepare, ptr %module, i64 %calls, i64 %guarded.at)
  call void @Py_DecRef(ptr %prepared)
  %made = call ptr @pthread_getspecific(i64 %key)
  %failed = icmp eq ptr %prepared, null
  br i1 %failed, label %refuse, label %link
refuse:
  ret i1 false
link:
  %thread = phi ptr [%known, %check], [%made, %prepare]
  %outer = load ptr, ptr %thread->frame
  %depth.at = load ptr, ptr %thread->depth
  %depth = load i32, ptr %depth.at
  %bits = ptrtoint ptr %mode to i64
  store ptr null, ptr %frame->type
  store ptr null, ptr %frame->state
  store i64 0, ptr %frame->must_stop
  store i64 0, ptr %frame->is_armed
  store ptr %outer, ptr %frame->outer
  store ptr %thread, ptr %frame->thread
  store i64 %guard, ptr %frame->guard
  store ptr null, ptr %frame->diverted
  store ptr null, ptr %frame->blocks
  store i32 %depth, ptr %frame->depth
  ; Only this thread's signal handlers need the order. A seq_cst store would be an exchange on x86.
  fence syncscope("singlethread") seq_cst
  store volatile ptr %frame, ptr %thread->frame
  %since = load volatile i64, ptr %thread->notices
  %cancelled = load volatile i64, ptr %thread->is_cancelled
  %reasons = or i64 %since, %cancelled
  %unusual = or i64 %bits, %reasons
  %plain = icmp eq i64 %unusual, 0
  br i1 %plain, label %done, label %poll, !prof !0
poll:
  call void @jitactors.poll(ptr %frame)
  %keep = icmp eq ptr %mode, null
  br i1 %keep, label %done, label %release
release:
  %state = call ptr @PyEval_SaveThread()
  store ptr %state, ptr %frame->state
  br label %done
done:
  ret i1 true
}

; Return false, with the exception set, if the frame has one.
define i1 @jitactors.leave(ptr %frame) nounwind {
entry:
  %thread = load ptr, ptr %frame->thread
  %outer = load ptr, ptr %frame->outer
  store volatile ptr %outer, ptr %thread->frame
  fence syncscope("singlethread") seq_cst
  %type = load i64, ptr %frame->type
  %state = load i64, ptr %frame->state
  %is.armed = load i64, ptr %frame->is_armed
  %outer.bits = ptrtoint ptr %outer to i64
  %any1 = or i64 %type, %state
  %any2 = or i64 %is.armed, %outer.bits
  %any = or i64 %any1, %any2
  %plain = icmp eq i64 %any, 0
  br i1 %plain, label %done, label %unusual, !prof !0
unusual:
  call void @jitactors.disarm(ptr %frame)
  call void @jitactors.poll(ptr %outer)
  %kept = icmp eq i64 %state, 0
  br i1 %kept, label %check, label %acquire
acquire:
  %state.pointer = inttoptr i64 %state to ptr
  call void @PyEval_RestoreThread(ptr %state.pointer)
  br label %check
check:
  %clean = icmp eq i64 %type, 0
  br i1 %clean, label %done, label %raise
raise:
  %type.pointer = inttoptr i64 %type to ptr
  %value = load ptr, ptr %frame->value
  %traceback = load ptr, ptr %frame->traceback
  call void @PyErr_Restore(ptr %type.pointer, ptr %value, ptr %traceback)
  ret i1 false
done:
  ret i1 true
}

; Take a kernel's block off its list, if it is on one.
define void @jitactors.unlink(ptr %block) nounwind {
entry:
  %link = load ptr, ptr %block->link
  %next = load ptr, ptr %block->next
  %is.off = icmp eq ptr %link, null
  br i1 %is.off, label %done, label %bypass
bypass:
  store ptr %next, ptr %link
  store ptr null, ptr %block->link
  %is.last = icmp eq ptr %next, null
  br i1 %is.last, label %done, label %follow
follow:
  store ptr %link, ptr %next->link
  br label %done
done:
  ret void
}

define void @jitactors.free_blocks(ptr %head) nounwind {
entry:
  br label %next
next:
  %block = load ptr, ptr %head
  %is.empty = icmp eq ptr %block, null
  br i1 %is.empty, label %done, label %free
free:
  call void @jitactors.unlink(ptr %block)
  call void @free(ptr %block)
  br label %next
done:
  ret void
}

; Whether a frame, which may be null, is guarded and has a reason to stop.
define i1 @jitactors.should_stop(ptr %frame) nounwind {
entry:
  %absent = icmp eq ptr %frame, null
  br i1 %absent, label %no, label %check
check:
  %guard = load ptr, ptr %frame->guard
  %unguarded = icmp eq ptr %guard, null
  br i1 %unguarded, label %no, label %look
look:
  %thread = load ptr, ptr %frame->thread
  %notices = load volatile i64, ptr %thread->notices
  %must = load i64, ptr %frame->must_stop
  %cancelled = load volatile i64, ptr %thread->is_cancelled
  %signals = and i64 %notices, $notice_stops
  %any1 = or i64 %signals, %must
  %any = or i64 %any1, %cancelled
  %stops = icmp ne i64 %any, 0
  ret i1 %stops
no:
  ret i1 false
}

; If a frame should stop, have the guards try soon.
define void @jitactors.poll(ptr %frame) nounwind {
entry:
  %stops = call i1 @jitactors.should_stop(ptr %frame)
  br i1 %stops, label %arm, label %done
arm:
  %routine = load ptr, ptr @jitactors.python.arm
  call void %routine(ptr %frame)
  br label %done
done:
  ret void
}

; Let the thread pass checkpoints again.
define void @jitactors.disarm(ptr %frame) nounwind {
entry:
  %is.armed = load i1, ptr %frame->is_armed
  br i1 %is.armed, label %clear, label %done
clear:
  %checkpoint = load ptr, ptr %frame->guard
  store volatile ptr null, ptr %checkpoint
  store i64 0, ptr %frame->is_armed
  br label %done
done:
  ret void
}

; Return 0 for a signed 64-bit value, 1 for an unsigned one above that, and 2 for anything else.
define i32 @jitactors.integer(ptr %object, ptr %out) nounwind {
entry:
  %overflow.at = alloca i32
  %value = call i64 @PyLong_AsLongLongAndOverflow(ptr %object, ptr %overflow.at)
  store i64 %value, ptr %out
  %overflow = load i32, ptr %overflow.at
  %fits = icmp eq i32 %overflow, 0
  br i1 %fits, label %check, label %wide
wide:
  %index = call ptr @PyNumber_Index(ptr %object)
  %missing = icmp eq ptr %index, null
  br i1 %missing, label %check, label %unsigned
unsigned:
  %large = call i64 @PyLong_AsUnsignedLongLong(ptr %index)
  store i64 %large, ptr %out
  call void @Py_DecRef(ptr %index)
  br label %check
check:
  %error = call ptr @PyErr_Occurred()
  %failed = icmp ne ptr %error, null
  %class = select i1 %fits, i32 0, i32 1
  %status = select i1 %failed, i32 2, i32 %class
  ret i32 %status
}

; Convert anything but an exact float. NumPy's complex numbers would convert, and lose a part.
define i1 @jitactors.real(ptr %object, ptr %out) nounwind {
entry:
  %type = load ptr, ptr %object->type
  %int = icmp eq ptr %type, @PyLong_Type
  br i1 %int, label %convert, label %classify
classify:
  %float = call i32 @PyType_IsSubtype(ptr %type, ptr @PyFloat_Type)
  %other = icmp eq i32 %float, 0
  br i1 %other, label %ask, label %convert
ask:
  %complex = call ptr @PyObject_CallOneArg(ptr @jitactors.python.is_complex, ptr %object)
  call void @Py_DecRef(ptr %complex)
  %real = icmp eq ptr %complex, @_Py_FalseStruct
  br i1 %real, label %convert, label %no
convert:
  %value = call double @PyFloat_AsDouble(ptr %object)
  store double %value, ptr %out
  %error = call ptr @PyErr_Occurred()
  %valid = icmp eq ptr %error, null
  ret i1 %valid
no:
  ret i1 false
}
