; Routines for tuples, for complex numbers, and for integers of over 64 bits.

@PyComplex_Type = external global i8
@jitactors.python.as_complex = external global i8
@jitactors.python.wide_integer = external global i8

declare ptr @PyTuple_New(i64) nonlazybind
declare ptr @PyBytes_AsString(ptr)
declare ptr @PyComplex_FromDoubles(double, double)
declare ptr @_PyLong_FromByteArray(ptr, i64, i32, i32)

; Whether it is a tuple of this length.
define i1 @jitactors.is_tuple(ptr %object, i64 %count) nounwind {
entry:
  %type = load ptr, ptr %object->type
  %exact = icmp eq ptr %type, @PyTuple_Type
  br i1 %exact, label %measure, label %ask
ask:
  %subtype = call i32 @PyType_IsSubtype(ptr %type, ptr @PyTuple_Type)
  %other = icmp eq i32 %subtype, 0
  br i1 %other, label %no, label %measure
measure:
  %size = load i64, ptr %object->size
  %fits = icmp eq i64 %size, %count
  ret i1 %fits
no:
  ret i1 false
}

; A tuple of these new references. Null if it, or any of them, could not be made.
define ptr @jitactors.tuple(ptr %items, i64 %count) nounwind {
entry:
  %tuple = call ptr @PyTuple_New(i64 %count)
  %is.made = icmp ne ptr %tuple, null
  br label %next
next:
  %index = phi i64 [0, %entry], [%following, %store], [%following, %drop]
  %is.whole = phi i1 [true, %entry], [%is.still.whole, %store], [false, %drop]
  %finished = icmp eq i64 %index, %count
  br i1 %finished, label %check, label %take
take:
  %item.at = getelementptr ptr, ptr %items, i64 %index
  %item = load ptr, ptr %item.at
  %following = add i64 %index, 1
  br i1 %is.made, label %store, label %drop, !prof !0
store:
  %field = getelementptr ptr, ptr %tuple->items, i64 %index
  store ptr %item, ptr %field
  %exists = icmp ne ptr %item, null
  %is.still.whole = and i1 %is.whole, %exists
  br label %next
drop:
  call void @Py_DecRef(ptr %item)
  br label %next
check:
  br i1 %is.whole, label %done, label %fail, !prof !0
done:
  ret ptr %tuple
fail:
  call void @Py_DecRef(ptr %tuple)
  ret ptr null
}

; Store an integer's bytes. %kind is 0 for either sign, 1 for signed and 2 for unsigned.
define i1 @jitactors.wide_integer(ptr %object, i64 %bits, i64 %kind, ptr %out) nounwind {
entry:
  %bytes = call ptr @jitactors.call(
      ptr @jitactors.python.wide_integer, ptr %object, i64 %bits, i64 %kind)
  %fits = icmp ne ptr %bytes, null
  br i1 %fits, label %copy, label %done
copy:
  %data = call ptr @PyBytes_AsString(ptr %bytes)
  %size.at = getelementptr i8, ptr %bytes, i64 $object_size
  %size = load i64, ptr %size.at
  call void @llvm.memcpy(ptr %out, ptr %data, i64 %size, i1 false)
  call void @Py_DecRef(ptr %bytes)
  br label %done
done:
  ret i1 %fits
}

define ptr @jitactors.box_wide_integer(ptr %data, i64 %size, i32 %is.signed) nounwind {
  %object = call ptr @_PyLong_FromByteArray(ptr %data, i64 %size, i32 1, i32 %is.signed)
  ret ptr %object
}

; Store a number's two parts.
define i1 @jitactors.complex(ptr %object, ptr %out) nounwind {
entry:
  %type = load ptr, ptr %object->type
  %is.exact = icmp eq ptr %type, @PyComplex_Type
  br i1 %is.exact, label %keep, label %convert
keep:
  call void @Py_IncRef(ptr %object)
  br label %read
convert:
  %converted = call ptr @PyObject_CallOneArg(ptr @jitactors.python.as_complex, ptr %object)
  %failed = icmp eq ptr %converted, null
  br i1 %failed, label %no, label %read
read:
  %number = phi ptr [%object, %keep], [%converted, %convert]
  %parts = getelementptr i8, ptr %number, i64 $object_size
  call void @llvm.memcpy(ptr %out, ptr %parts, i64 16, i1 false)
  call void @Py_DecRef(ptr %number)
  ret i1 true
no:
  ret i1 false
}

define ptr @jitactors.box_complex(double %real, double %imaginary) nounwind {
  %object = call ptr @PyComplex_FromDoubles(double %real, double %imaginary)
  ret ptr %object
}
