; Routines that every thunk uses. A dollar sign marks an offset in the running interpreter.
;
; A thunk is a vectorcall function. Its last argument is the tuple of keyword names, or else, with
; the low bit set, asks it to release the GIL and holds the address of the cancel byte.
;
; A frame is five words: an exception from a callback (type, value, traceback), the enclosing
; frame, and the saved thread state.

@refuse.name = private constant [8 x i8] c"_refuse\00"
@first_use.name = private constant [10 x i8] c"first_use\00"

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
  %size.at = getelementptr i8, ptr %keywords, i64 16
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

; The builtin released(function, arguments, cancel_address).
define ptr @jitactors.released(ptr %self, ptr %args, i64 %three) nounwind {
  %all = load [3 x ptr], ptr %args
  %fn = extractvalue [3 x ptr] %all, 0
  %tuple = extractvalue [3 x ptr] %all, 1
  %cancel = extractvalue [3 x ptr] %all, 2
  %address = call i64 @PyLong_AsUnsignedLongLong(ptr %cancel)
  %bits = or i64 %address, 1
  %mode = inttoptr i64 %bits to ptr
  %count.at = getelementptr i8, ptr %tuple, i64 16
  %count = load i64, ptr %count.at
  %items = getelementptr i8, ptr %tuple, i64 $tuple_items
  %thunk.at = getelementptr i8, ptr %fn, i64 $function_thunk
  %thunk = load ptr, ptr %thunk.at
  %result = call ptr %thunk(ptr %fn, ptr %items, i64 %count, ptr %mode)
  ret ptr %result
}

define void @jitactors.enter(ptr %frame, ptr %module, ptr %mode, i64 %calls) nounwind {
entry:
  store [5 x ptr] zeroinitializer, ptr %frame
  %first = icmp eq i64 %calls, 0
  br i1 %first, label %report, label %link
report:
  %reported = call ptr (ptr, ptr, ptr, ...)
      @PyObject_CallMethod(ptr %module, ptr @first_use.name, ptr null)
  call void @Py_DecRef(ptr %reported)
  %value = getelementptr ptr, ptr %frame, i64 1
  %traceback = getelementptr ptr, ptr %frame, i64 2
  call void @PyErr_Fetch(ptr %frame, ptr %value, ptr %traceback) ; a KeyboardInterrupt, say
  br label %link
link:
  %key = load i32, ptr @jitactors.python.thread_key
  %outer = call ptr @pthread_getspecific(i32 %key)
  %outer.at = getelementptr ptr, ptr %frame, i64 3
  store ptr %outer, ptr %outer.at
  call i32 @pthread_setspecific(i32 %key, ptr %frame)
  %keep = icmp eq ptr %mode, null
  br i1 %keep, label %done, label %release
release:
  %state = call ptr @PyEval_SaveThread()
  %state.at = getelementptr ptr, ptr %frame, i64 4
  store ptr %state, ptr %state.at
  br label %done
done:
  ret void
}

; Return false, with the exception set, if a callback raised.
define i1 @jitactors.leave(ptr %frame) nounwind {
entry:
  %all = load [5 x ptr], ptr %frame
  %outer = extractvalue [5 x ptr] %all, 3
  %key = load i32, ptr @jitactors.python.thread_key
  call i32 @pthread_setspecific(i32 %key, ptr %outer)
  %state = extractvalue [5 x ptr] %all, 4
  %kept = icmp eq ptr %state, null
  br i1 %kept, label %check, label %acquire
acquire:
  call void @PyEval_RestoreThread(ptr %state)
  br label %check
check:
  %type = extractvalue [5 x ptr] %all, 0
  %clean = icmp eq ptr %type, null
  br i1 %clean, label %done, label %raise
raise:
  %value = extractvalue [5 x ptr] %all, 1
  %traceback = extractvalue [5 x ptr] %all, 2
  call void @PyErr_Restore(ptr %type, ptr %value, ptr %traceback)
  br label %done
done:
  ret i1 %clean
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
  %type.at = getelementptr i8, ptr %object, i64 8
  %type = load ptr, ptr %type.at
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
