; Routines that callbacks use.

@bad_result.name = private constant [11 x i8] c"bad_result\00"
@one_object = private constant [4 x i8] c"(O)\00"

; Call the binding's function with these new references, any of which may have failed.
define ptr @jitactors.invoke(ptr %binding, ptr %args, i64 %count) nounwind {
entry:
  %error = call ptr @PyErr_Occurred()
  %boxed = icmp eq ptr %error, null
  br i1 %boxed, label %call, label %drop
call:
  %function.at = getelementptr i8, ptr %binding, i64 $binding_function
  %function = load ptr, ptr %function.at
  call void @Py_IncRef(ptr %function)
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

; The callback raised (null result), or returned something unfit. Keep the first exception for the
; enclosing call; with no such call, report it as unraisable.
define void @jitactors.defer(ptr %binding, ptr %result, ptr %frame) nounwind {
entry:
  %raised = icmp eq ptr %result, null
  br i1 %raised, label %route, label %explain
explain:
  call void @PyErr_Clear()
  call ptr (ptr, ptr, ptr, ...)
      @PyObject_CallMethod(ptr %binding, ptr @bad_result.name, ptr @one_object, ptr %result)
  br label %route
route:
  %alone = icmp eq ptr %frame, null
  br i1 %alone, label %report, label %enclosed
report:
  call void @PyErr_WriteUnraisable(ptr %binding)
  ret void
enclosed:
  %earlier = load ptr, ptr %frame
  %first = icmp eq ptr %earlier, null
  br i1 %first, label %keep, label %discard
keep:
  %value = getelementptr ptr, ptr %frame, i64 1
  %traceback = getelementptr ptr, ptr %frame, i64 2
  call void @PyErr_Fetch(ptr %frame, ptr %value, ptr %traceback)
  ret void
discard:
  call void @PyErr_Clear()
  ret void
}
