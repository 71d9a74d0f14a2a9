; Take a column through Arrow's PyCapsule interface.

; format, name, metadata, flags, the number of children, children, dictionary, release
%ArrowSchema = type { ptr, ptr, ptr, i64, i64, ptr, ptr, ptr }
; length, nulls, offset, the numbers of buffers and children, buffers, children, dictionary, release
%ArrowArray = type { i64, i64, i64, i64, i64, ptr, ptr, ptr, ptr }

@jitactors.python.arrow_method = external global i8
@jitactors.python.take_column = external global i8
@object.and.text = private constant [3 x i8] c"Os\00"
@schema.name = private constant [13 x i8] c"arrow_schema\00"
@array.name = private constant [12 x i8] c"arrow_array\00"

declare ptr @PyCapsule_GetPointer(ptr, ptr)
declare ptr @PyObject_VectorcallMethod(ptr, ptr, i64, ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyLong_AsVoidPtr(ptr)
declare i32 @strncmp(ptr, ptr, i64)

; Return its ArrowArray, or null. Either way, %holder gets whatever the object exported.
; Python takes what is not a plain array: a stream, a decimal or a dictionary.
define ptr @jitactors.arrow(ptr %object, ptr %holder, i64 %letters, i64 %count, ptr %spelling) nounwind {
entry:
  %array = call ptr @plain.array(ptr %object, ptr %holder, i64 %letters, i64 %count)
  %is.other = icmp eq ptr %array, null
  br i1 %is.other, label %ask, label %done
ask:
  call void @PyErr_Clear()
  call void @jitactors.release_arrow(ptr %holder)
  %pair = call ptr (ptr, ptr, ...) @PyObject_CallFunction(
      ptr @jitactors.python.take_column, ptr @object.and.text, ptr %object, ptr %spelling)
  store ptr %pair, ptr %holder
  %failed = icmp eq ptr %pair, null
  br i1 %failed, label %done, label %open
open:
  %first = call ptr @PyTuple_GetItem(ptr %pair, i64 0)
  %address = call ptr @PyLong_AsVoidPtr(ptr %first)
  ret ptr %address
done:
  ret ptr %array
}

; The same, if it has `__arrow_c_array__` and its format starts with these bytes.
define internal ptr @plain.array(ptr %object, ptr %holder, i64 %letters, i64 %count) nounwind {
entry:
  %word = alloca i64
  store ptr %object, ptr %word
  %pair = call ptr @PyObject_VectorcallMethod(
      ptr @jitactors.python.arrow_method, ptr %word, i64 1, ptr null)
  store ptr %pair, ptr %holder
  %failed = icmp eq ptr %pair, null
  br i1 %failed, label %no, label %open
open:
  %second = call ptr @PyTuple_GetItem(ptr %pair, i64 1)
  %short = icmp eq ptr %second, null
  br i1 %short, label %no, label %unwrap
unwrap:
  %first = call ptr @PyTuple_GetItem(ptr %pair, i64 0)
  %schema = call ptr @PyCapsule_GetPointer(ptr %first, ptr @schema.name)
  %array = call ptr @PyCapsule_GetPointer(ptr %second, ptr @array.name)
  %no.schema = icmp eq ptr %schema, null
  %no.array = icmp eq ptr %array, null
  %foreign = or i1 %no.schema, %no.array
  br i1 %foreign, label %no, label %inspect
inspect:
  %schema.fields = load %ArrowSchema, ptr %schema
  %array.fields = load %ArrowArray, ptr %array
  %dictionary = extractvalue %ArrowSchema %schema.fields, 6
  %schema.release = extractvalue %ArrowSchema %schema.fields, 7
  %array.release = extractvalue %ArrowArray %array.fields, 8
  %is.encoded = icmp ne ptr %dictionary, null
  %schema.gone = icmp eq ptr %schema.release, null
  %array.gone = icmp eq ptr %array.release, null
  %is.gone = or i1 %schema.gone, %array.gone
  %unfit = or i1 %is.encoded, %is.gone
  br i1 %unfit, label %no, label %compare
compare:
  store i64 %letters, ptr %word
  %format = extractvalue %ArrowSchema %schema.fields, 0
  %difference = call i32 @strncmp(ptr %format, ptr %word, i64 %count)
  %same = icmp eq i32 %difference, 0
  %result = select i1 %same, ptr %array, ptr null
  ret ptr %result
no:
  ret ptr null
}

; The capsules release their contents. That may run Python, so no exception can be pending.
define void @jitactors.release_arrow(ptr %holder) nounwind {
  %type = alloca ptr
  %value = alloca ptr
  %traceback = alloca ptr
  call void @PyErr_Fetch(ptr %type, ptr %value, ptr %traceback)
  %pair = load ptr, ptr %holder
  call void @Py_DecRef(ptr %pair)
  %t = load ptr, ptr %type
  %v = load ptr, ptr %value
  %b = load ptr, ptr %traceback
  call void @PyErr_Restore(ptr %t, ptr %v, ptr %b)
  ret void
}
