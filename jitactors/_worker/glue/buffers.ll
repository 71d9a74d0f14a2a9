; Routines that turn Python objects into pointers. %view is a Py_buffer.

%view = type { ptr, ptr, i64, i64, i32, i32, ptr, ptr, ptr, ptr, ptr }
%ndarray = type { [$words_before_type x i64], ptr, ptr, i32, ptr, ptr, ptr, ptr, i32 }
%dtype = type { [$words_before_type x i64], ptr, ptr, i8, i8, i8, i8, i32 }
@ndarray.name = private constant [14 x i8] c"numpy.ndarray\00"

; Some exporters ignore what they are asked for, so check what they gave. %order is 'C', 'A', or
; 0 for any strides.
define internal i1 @acquire(ptr %object, ptr %view, i32 %flags, i8 %order) nounwind {
entry:
  %status = call i32 @PyObject_GetBuffer(ptr %object, ptr %view, i32 %flags)
  %acquired = icmp eq i32 %status, 0
  br i1 %acquired, label %check, label %forget
check:
  %contiguous = call i32 @PyBuffer_IsContiguous(ptr %view, i8 %order)
  %readonly.at = getelementptr %view, ptr %view, i64 0, i32 4
  %readonly = load i32, ptr %readonly.at
  %is.readonly = icmp ne i32 %readonly, 0
  %must.write = trunc i32 %flags to i1
  %unwritable = and i1 %is.readonly, %must.write
  %has.gaps = icmp eq i32 %contiguous, 0
  %minds.gaps = icmp ne i8 %order, 0
  %scattered = and i1 %has.gaps, %minds.gaps
  %unfit = or i1 %unwritable, %scattered
  br i1 %unfit, label %release, label %yes
release:
  call void @PyBuffer_Release(ptr %view)
  ret i1 false
yes:
  ret i1 true
forget:
  call void @PyErr_Clear()
  %owner.at = getelementptr %view, ptr %view, i64 0, i32 1
  store ptr null, ptr %owner.at
  ret i1 false
}

; An inferred ptr. A ctypes pointer is also a buffer, of its own box; like every scalar it has no
; dimensions, so those go to Python, which answers with an address, or None to use the buffer.
; With a null view, buffers are refused.
define i1 @jitactors.pointer(ptr %object, ptr %view, ptr %out) nounwind {
entry:
  store i64 0, ptr %out
  %none = icmp eq ptr %object, @_Py_NoneStruct
  br i1 %none, label %yes, label %classify
classify:
  %type = load ptr, ptr %object->type
  %int = icmp eq ptr %type, @PyLong_Type
  %unpinned = icmp eq ptr %view, null
  br i1 %int, label %number, label %maybe.buffer
number:
  %number.value = call i64 @PyLong_AsUnsignedLongLong(ptr %object)
  br label %address
maybe.buffer:
  br i1 %unpinned, label %ask, label %try
try:
  %acquired = call i1 @acquire(ptr %object, ptr %view, i32 152, i8 65) ; PyBUF_ANY_CONTIGUOUS
  br i1 %acquired, label %dimensions, label %ask
dimensions:
  %ndim.at = getelementptr %view, ptr %view, i64 0, i32 5
  %ndim = load i32, ptr %ndim.at
  %scalar = icmp eq i32 %ndim, 0
  br i1 %scalar, label %ask, label %buffer
ask:
  %pinned = phi i1 [false, %maybe.buffer], [false, %try], [true, %dimensions]
  %answer = call ptr @PyObject_CallOneArg(ptr @jitactors.python.address, ptr %object)
  %raised = icmp eq ptr %answer, null
  br i1 %raised, label %no, label %answered
answered:
  %use.buffer = icmp eq ptr %answer, @_Py_NoneStruct
  br i1 %use.buffer, label %declined, label %given
declined:
  call void @Py_DecRef(ptr %answer)
  br i1 %pinned, label %buffer, label %no
given:
  %given.value = call i64 @PyLong_AsUnsignedLongLong(ptr %answer)
  call void @Py_DecRef(ptr %answer)
  br label %address
address:
  %value = phi i64 [%number.value, %number], [%given.value, %given]
  store i64 %value, ptr %out
  %error = call ptr @PyErr_Occurred()
  %valid = icmp eq ptr %error, null
  ret i1 %valid
buffer:
  %data = load ptr, ptr %view
  store ptr %data, ptr %out
  br label %yes
yes:
  ret i1 true
no:
  ret i1 false
}

; The buffer for a byval or sret parameter. Return its data, or null if it does not suit.
define ptr @jitactors.memory(
    ptr %object, ptr %view, i32 %writable, i64 %size, i64 %alignment) nounwind {
entry:
  %flags = or i32 %writable, 152
  %acquired = call i1 @acquire(ptr %object, ptr %view, i32 %flags, i8 65)
  br i1 %acquired, label %measure, label %no
measure:
  %fields = load %view, ptr %view
  %data = extractvalue %view %fields, 0
  %length = extractvalue %view %fields, 2
  %address = ptrtoint ptr %data to i64
  %excess = urem i64 %address, %alignment
  %is.aligned = icmp eq i64 %excess, 0
  %is.enough = icmp uge i64 %length, %size
  %suits = and i1 %is.aligned, %is.enough
  %ndim = extractvalue %view %fields, 5
  %is.scalar = icmp eq i32 %ndim, 0
  %may.point = and i1 %suits, %is.scalar
  %result = select i1 %suits, ptr %data, ptr null
  br i1 %may.point, label %ask, label %done
ask: ; a ctypes pointer is a buffer too, of its own box
  %target = call ptr @PyObject_CallOneArg(ptr @jitactors.python.pointer_target, ptr %object)
  call void @Py_DecRef(ptr %target)
  %is.plain = icmp eq ptr %target, @_Py_NoneStruct
  br i1 %is.plain, label %done, label %no
done:
  ret ptr %result
no:
  ret ptr null
}

; A declared array. In a set of format codes, bit (c - '?') stands for the code c: %letters has
; those of the right kind and native size, and %standard those of the right kind.
; On success the view has its data, shape and strides, and keeps the object alive.
define i1 @jitactors.array(ptr %object, ptr %view, i32 %writable, i1 %is.packed, i32 %ndim,
    i64 %size, i64 %alignment, i64 %letters, i64 %standard) nounwind {
entry:
  %type = load ptr, ptr %object->type
  %ndarray = load ptr, ptr @jitactors.python.ndarray
  %known = icmp eq ptr %type, %ndarray
  br i1 %known, label %numpy, label %general
numpy: ; its buffer export costs more than the rest of the call, so read its fields
  %array = load %ndarray, ptr %object
  %dtype.at = extractvalue %ndarray %array, 7
  %dtype = load %dtype, ptr %dtype.at
  %letter = extractvalue %dtype %dtype, 4
  %order = extractvalue %dtype %dtype, 5
  %number = extractvalue %dtype %dtype, 7
  %builtin = icmp ult i32 %number, 24
  %native = icmp ne i8 %order, 62
  %wide.letter = zext i8 %letter to i64
  %bit = sub i64 %wide.letter, 63
  %shift = and i64 %bit, 63
  %shifted = lshr i64 %letters, %shift
  %listed = trunc i64 %shifted to i1
  %array.ndim = extractvalue %ndarray %array, 3
  %ranked = icmp eq i32 %array.ndim, %ndim
  %flags = extractvalue %ndarray %array, 8
  %write = shl i32 %writable, 10
  %layout = select i1 %is.packed, i32 257, i32 256 ; aligned, and perhaps C-contiguous
  %needed = or i32 %write, %layout
  %watched = or i32 %needed, u0x80000000 ; and not marked to warn when written
  %present = and i32 %flags, %watched
  %flagged = icmp eq i32 %present, %needed
  %fast1 = and i1 %builtin, %native
  %fast2 = and i1 %fast1, %listed
  %fast3 = and i1 %fast2, %ranked
  %fast = and i1 %fast3, %flagged
  br i1 %fast, label %borrow, label %general
borrow:
  br i1 $is_free_threaded, label %retain, label %count
retain:
  call void @Py_IncRef(ptr %object)
  br label %describe
count:
  %references = load i64, ptr %object
  %more = add i64 %references, 1
  store i64 %more, ptr %object
  br label %describe
describe:
  %data = extractvalue %ndarray %array, 2
  %shape = extractvalue %ndarray %array, 4
  %owner.at = getelementptr %view, ptr %view, i64 0, i32 1
  %shape.at = getelementptr %view, ptr %view, i64 0, i32 7
  store ptr %data, ptr %view
  store ptr %object, ptr %owner.at
  store ptr %shape, ptr %shape.at
  %strides = extractvalue %ndarray %array, 5
  store ptr %strides, ptr %view->strides
  ret i1 true
general:
  %suits = call i1 @export(
      ptr %object, ptr %view, i32 %writable, i1 %is.packed, i32 %ndim, i64 %size, i64 %alignment, i64 %standard)
  ret i1 %suits
}

define internal i1 @export(ptr %object, ptr %view, i32 %writable, i1 %is.packed, i32 %ndim,
    i64 %size, i64 %alignment, i64 %standard) nounwind {
entry:
  %wanted = select i1 %is.packed, i32 60, i32 28 ; PyBUF_FORMAT, and C_CONTIGUOUS or STRIDES
  %order = select i1 %is.packed, i8 67, i8 0
  %flags = or i32 %writable, %wanted
  %acquired = call i1 @acquire(ptr %object, ptr %view, i32 %flags, i8 %order)
  br i1 %acquired, label %inspect, label %no
inspect:
  %fields = load %view, ptr %view
  %format = extractvalue %view %fields, 6
  %unformatted = icmp eq ptr %format, null
  br i1 %unformatted, label %judge, label %prefix
prefix:
  %first = load i8, ptr %format
  %second = getelementptr i8, ptr %format, i64 1
  switch i8 %first, label %code [i8 64, label %skip  i8 61, label %skip  i8 60, label %skip]
skip: ; '@', '=' or '<'
  br label %code
code:
  %start = phi ptr [%format, %prefix], [%second, %skip]
  %leading = load i8, ptr %start
  %is.complex = icmp eq i8 %leading, 90 ; 'Zd' is what the struct module calls 'D'
  %skipped = zext i1 %is.complex to i64
  %code.at = getelementptr i8, ptr %start, i64 %skipped
  %written = load i8, ptr %code.at
  %capital = sub i8 %written, 32
  %found = select i1 %is.complex, i8 %capital, i8 %written
  %blank = icmp eq i8 %written, 0
  br i1 %blank, label %no, label %rest
rest:
  %next.at = getelementptr i8, ptr %code.at, i64 1
  %next = load i8, ptr %next.at
  %single = icmp eq i8 %next, 0
  br i1 %single, label %judge, label %no
judge:
  %letter = phi i8 [66, %inspect], [%found, %rest] ; no format means 'B'
  %wide.letter = zext i8 %letter to i64
  %bit = sub i64 %wide.letter, 63
  %in.range = icmp ult i64 %bit, 64
  %shift = and i64 %bit, 63
  %shifted = lshr i64 %standard, %shift
  %listed = trunc i64 %shifted to i1
  %item.size = extractvalue %view %fields, 3
  %sized = icmp eq i64 %item.size, %size
  %view.ndim = extractvalue %view %fields, 5
  %ranked = icmp eq i32 %view.ndim, %ndim
  %data = extractvalue %view %fields, 0
  %address = ptrtoint ptr %data to i64
  %mask = sub i64 %alignment, 1
  %excess = and i64 %address, %mask
  %aligned = icmp eq i64 %excess, 0
  %length = extractvalue %view %fields, 2
  %empty = icmp eq i64 %length, 0
  %placed = or i1 %aligned, %empty
  %good1 = and i1 %in.range, %listed
  %good2 = and i1 %good1, %sized
  %good3 = and i1 %good2, %ranked
  %good = and i1 %good3, %placed
  br i1 %good, label %yes, label %no
yes:
  call void @recognise(ptr %object, ptr %data, i32 %ndim)
  ret i1 true
no:
  ret i1 false
}

; Remember NumPy's array type, once an array has shown that its fields lie where we expect.
define internal void @recognise(ptr %object, ptr %data, i32 %ndim) nounwind {
entry:
  %known = load ptr, ptr @jitactors.python.ndarray
  %unknown = icmp eq ptr %known, null
  br i1 %unknown, label %name, label %done
name:
  %type = load ptr, ptr %object->type
  %text = load ptr, ptr %type->name
  %difference = call i32 @strcmp(ptr %text, ptr @ndarray.name)
  %named = icmp eq i32 %difference, 0
  br i1 %named, label %compare, label %done
compare:
  %array = load %ndarray, ptr %object
  %array.data = extractvalue %ndarray %array, 2
  %array.ndim = extractvalue %ndarray %array, 3
  %release = call ptr @PyType_GetSlot(ptr %type, i32 2) ; Py_bf_releasebuffer
  %same.data = icmp eq ptr %array.data, %data
  %same.ndim = icmp eq i32 %array.ndim, %ndim
  %plain = icmp eq ptr %release, null
  %same = and i1 %same.data, %same.ndim
  %trusted = and i1 %same, %plain
  br i1 %trusted, label %remember, label %done
remember:
  call void @Py_IncRef(ptr %type)
  store ptr %type, ptr @jitactors.python.ndarray
  br label %done
done:
  ret void
}
