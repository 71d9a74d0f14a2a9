; What glue may use. Names under jitactors.python are objects and cells that the application
; supplies; the rest is found in the process.

@_Py_NoneStruct = external global i8
@_Py_TrueStruct = external global i8
@_Py_FalseStruct = external global i8
@PyLong_Type = external global i8
@PyTuple_Type = external global i8
@PyFloat_Type = external global i8
@PyExc_Exception = external global ptr
@jitactors.python.thread_key = external global i64
@jitactors.python.live_callbacks = external global i64 ; two more than their number, or any more
@jitactors.python.ndarray = external global ptr
@jitactors.python.truth = external global i8
@jitactors.python.address = external global i8
@jitactors.python.pointer_target = external global i8
@jitactors.python.is_complex = external global i8
@jitactors.python.doorbell = external global i32
@jitactors.python.ending_threads = external global i64
@jitactors.python.take = external global i8
@jitactors.python.prepare = external global i8
@jitactors.python.arm = external global ptr
@jitactors.python.personality = external global ptr
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare void @Py_FatalError(ptr)
declare i32 @Py_IsInitialized()
declare ptr @PyBool_FromLong(i64)
declare i32 @PyBuffer_IsContiguous(ptr, i8)
declare void @PyBuffer_Release(ptr) nonlazybind
declare void @PyErr_Clear()
declare i32 @PyErr_ExceptionMatches(ptr)
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare ptr @PyErr_Occurred()
declare void @PyErr_Restore(ptr, ptr, ptr)
declare void @PyErr_WriteUnraisable(ptr)
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyEval_SaveThread()
declare double @PyFloat_AsDouble(ptr)
declare ptr @PyFloat_FromDouble(double) nonlazybind
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare i64 @PyLong_AsUnsignedLongLong(ptr)
declare ptr @PyLong_FromLong(i64) nonlazybind
declare ptr @PyLong_FromUnsignedLong(i64) nonlazybind
declare ptr @PyMember_GetOne(ptr, ptr) nonlazybind
declare ptr @PyNumber_Index(ptr)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare ptr @PyObject_CallOneArg(ptr, ptr)
declare ptr @PyObject_GetAttrString(ptr, ptr)
declare i32 @PyObject_GetBuffer(ptr, ptr, i32)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare ptr @PyVectorcall_Function(ptr)
declare ptr @PyType_GetSlot(ptr, i32)
declare i32 @PyType_IsSubtype(ptr, ptr)
declare ptr @__errno_location()
declare ptr @pthread_getspecific(i64) nonlazybind
declare i32 @pthread_setspecific(i64, ptr)
declare void @free(ptr)
declare i32 @memcmp(ptr, ptr, i64)
declare i32 @strcmp(ptr, ptr)
declare i64 @write(i32, ptr, i64)
