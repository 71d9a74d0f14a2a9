; Calls to a Native. _runtime/calls/dispatch.py describes its table.

declare ptr @PyDict_GetItem(ptr, ptr)

; The vectorcall function. %mode is a thunk's.
define ptr @jitactors.dispatch(ptr %native, ptr %args, i64 %flagged, ptr %mode) nounwind {
entry:
  %key = alloca [$longest_key x i64]
  %passed = alloca [$most_passed x ptr]
  %table = call ptr @PyMember_GetOne(ptr %native, ptr inttoptr (i64 $native_table_member to ptr))
  %count = and i64 %flagged, u0x7FFFFFFFFFFFFFFF
  %bits = ptrtoint ptr %mode to i64
  %releases = trunc i64 %bits to i1
  %keywords = select i1 %releases, ptr null, ptr %mode
  %length = call i64 @jitactors.key(ptr %args, i64 %count, ptr %keywords, ptr %key)
  %words.at = getelementptr i8, ptr %table, i64 $tuple_items
  %words = load ptr, ptr %words.at
  %first = getelementptr i8, ptr %words, i64 $bytes_data
  br label %look
look:
  %version = phi ptr [%first, %entry], [%following, %skip]
  %size = load i64, ptr %version->bytes
  %is.end = icmp eq i64 %size, 0
  br i1 %is.end, label %miss, label %measure
measure:
  %own.length = load i64, ptr %version->key_length
  %own.key = getelementptr i8, ptr %version, i64 $version_size
  %is.as.long = icmp eq i64 %own.length, %length
  br i1 %is.as.long, label %compare, label %skip
compare:
  %k = phi i64 [0, %measure], [%k.next, %word]
  %is.equal = icmp eq i64 %k, %length
  br i1 %is.equal, label %check, label %word
word:
  %ours.at = getelementptr i64, ptr %own.key, i64 %k
  %theirs.at = getelementptr i64, ptr %key, i64 %k
  %ours = load i64, ptr %ours.at
  %theirs = load i64, ptr %theirs.at
  %k.next = add i64 %k, 1
  %agrees = icmp eq i64 %ours, %theirs
  br i1 %agrees, label %compare, label %skip
skip:
  %following = getelementptr i8, ptr %version, i64 %size
  br label %look
check:
  %order = getelementptr i64, ptr %own.key, i64 %length
  %wanted = load i64, ptr %version->arguments
  %watches = getelementptr i64, ptr %order, i64 %wanted
  %end = getelementptr i8, ptr %version, i64 %size
  %is.fresh = call i1 @all.hold(ptr %watches, ptr %end)
  br i1 %is.fresh, label %arrange, label %miss
arrange:
  %n = phi i64 [0, %check], [%n.next, %place]
  %is.arranged = icmp eq i64 %n, %wanted
  br i1 %is.arranged, label %call, label %place
place:
  %choice.at = getelementptr i64, ptr %order, i64 %n
  %choice = load i64, ptr %choice.at
  %is.given = icmp ult i64 %choice, $most_passed
  %given.at = getelementptr ptr, ptr %args, i64 %choice
  %from = select i1 %is.given, ptr %given.at, ptr %choice.at
  %object = load ptr, ptr %from
  %slot = getelementptr ptr, ptr %passed, i64 %n
  store ptr %object, ptr %slot
  %n.next = add i64 %n, 1
  br label %arrange
call:
  %function = load ptr, ptr %version->function
  %usual = load ptr, ptr %version->mode
  %chosen = select i1 %releases, ptr %mode, ptr %usual
  %thunk = load ptr, ptr %function->thunk
  %result = call ptr %thunk(ptr %function, ptr %passed, i64 %wanted, ptr %chosen)
  call void @Py_DecRef(ptr %table)
  ret ptr %result
miss:
  call void @Py_DecRef(ptr %table)
  %name = select i1 %releases, ptr @nogil.name, ptr @call.name
  %method = call ptr @PyObject_GetAttrString(ptr %native, ptr %name)
  %is.missing = icmp eq ptr %method, null
  br i1 %is.missing, label %failed, label %slow
slow:
  %answer = call ptr @PyObject_Vectorcall(ptr %method, ptr %args, i64 %count, ptr %keywords)
  call void @Py_DecRef(ptr %method)
  ret ptr %answer
failed:
  ret ptr null
}

@call.name = private constant [13 x i8] c"_call_slowly\00"
@nogil.name = private constant [14 x i8] c"_nogil_slowly\00"

; A watch is a dict, a key and its value; or else null, an address and the word there.
define internal i1 @all.hold(ptr %first, ptr %end) nounwind {
entry:
  br label %next
next:
  %watch = phi ptr [%first, %entry], [%following, %compare]
  %is.done = icmp eq ptr %watch, %end
  br i1 %is.done, label %done, label %read
read:
  %fields = load [3 x ptr], ptr %watch
  %dict = extractvalue [3 x ptr] %fields, 0
  %key = extractvalue [3 x ptr] %fields, 1
  %is.word = icmp eq ptr %dict, null
  br i1 %is.word, label %word, label %item
word:
  %there = load ptr, ptr %key
  br label %compare
item:
  %value = call ptr @PyDict_GetItem(ptr %dict, ptr %key)
  br label %compare
compare:
  %found = phi ptr [%there, %word], [%value, %item]
  %expected = extractvalue [3 x ptr] %fields, 2
  %following = getelementptr [3 x ptr], ptr %watch, i64 1
  %holds = icmp eq ptr %found, %expected
  br i1 %holds, label %next, label %done
done:
  ret i1 %is.done
}

; Describe a call's keywords, and its arguments' types and layouts. Return the number of words,
; or -1 if there are too many.
define i64 @jitactors.key(ptr %args, i64 %count, ptr %keywords, ptr %key) nounwind {
entry:
  %is.plain = icmp eq ptr %keywords, null
  br i1 %is.plain, label %arguments, label %names
names:
  %size.at = getelementptr i8, ptr %keywords, i64 $object_size
  %size = load i64, ptr %size.at
  %fits = icmp ult i64 %size, $longest_key
  br i1 %fits, label %copy, label %too.long
copy:
  %items = getelementptr i8, ptr %keywords, i64 $tuple_items
  %bytes = shl i64 %size, 3
  call void @llvm.memcpy(ptr %key, ptr %items, i64 %bytes, i1 false)
  br label %arguments
arguments:
  %named = phi i64 [0, %entry], [%size, %copy]
  %all = add i64 %count, %named
  %length = call i64 @describe(ptr %args, i64 %all, ptr %key, i64 %named)
  ret i64 %length
too.long:
  ret i64 -1
}

define internal i64 @describe(ptr %objects, i64 %count, ptr %key, i64 %start) nounwind {
entry:
  br label %next
next:
  %n = phi i64 [0, %entry], [%n.next, %other], [%n.next, %array], [%n.next, %tuple]
  %at = phi i64 [%start, %entry], [%after, %other], [%after, %array], [%past, %tuple]
  %is.done = icmp eq i64 %n, %count
  br i1 %is.done, label %done, label %measure
measure:
  %has.room = icmp ult i64 %at, $longest_key
  br i1 %has.room, label %read, label %too.long
read:
  %object.at = getelementptr ptr, ptr %objects, i64 %n
  %object = load ptr, ptr %object.at
  %type = load ptr, ptr %object->type
  %slot = getelementptr i64, ptr %key, i64 %at
  %n.next = add i64 %n, 1
  %after = add i64 %at, 1
  %class = load ptr, ptr @jitactors.python.ndarray
  %is.array = icmp eq ptr %type, %class
  br i1 %is.array, label %array, label %classify
classify:
  %is.tuple = icmp eq ptr %type, @PyTuple_Type
  br i1 %is.tuple, label %tuple, label %other
other:
  store ptr %type, ptr %slot
  br label %next
tuple: ; like an array's, its word is odd, which no address is
  %size = load i64, ptr %object->size
  %shifted = shl i64 %size, 2
  %tagged = or i64 %shifted, 3
  store i64 %tagged, ptr %slot
  %items = getelementptr i8, ptr %object, i64 $tuple_items
  %past = call i64 @describe(ptr %items, i64 %size, ptr %key, i64 %after)
  br label %next
array:
  %ndarray = getelementptr i8, ptr %object, i64 0
  %dtype = load ptr, ptr %ndarray->dtype
  %number = load i16, ptr %dtype->number
  %ndim = load i16, ptr %ndarray->ndim
  %flags = load i16, ptr %ndarray->flags
  %layout = and i16 %flags, 1025 ; C-contiguous, and writable
  %one = insertelement <4 x i16> <i16 1, i16 0, i16 0, i16 0>, i16 %number, i32 1
  %two = insertelement <4 x i16> %one, i16 %ndim, i32 2
  %word = insertelement <4 x i16> %two, i16 %layout, i32 3
  store <4 x i16> %word, ptr %slot
  br label %next
done:
  ret i64 %at
too.long:
  ret i64 -1
}
