; Routines for strided parameters, and for the arrays that kernels return.

@jitactors.python.numpy_api = external global ptr
@jitactors.python.load_numpy = external global i8
@jitactors.python.view_of = external global i8

declare ptr @PyCapsule_New(ptr, ptr, ptr)
declare ptr @PyCapsule_GetPointer(ptr, ptr)

; Fill %out with a view's data and then its strides, in items. False if one is no whole number.
define i1 @jitactors.strides(ptr %view, i64 %ndim, i64 %size, ptr %out) nounwind {
entry:
  %data = load ptr, ptr %view
  store ptr %data, ptr %out
  %shape = load ptr, ptr %view->shape
  %strides = load ptr, ptr %view->strides
  %is.packed = icmp eq ptr %strides, null
  %own = alloca i64
  br label %axis
axis:
  %after = phi i64 [%ndim, %entry], [%k, %next]
  %packed = phi i64 [%size, %entry], [%wider, %next]
  store i64 %packed, ptr %own
  %k = sub i64 %after, 1
  %given = getelementptr i64, ptr %strides, i64 %k
  %stride.at = select i1 %is.packed, ptr %own, ptr %given
  %stride = load i64, ptr %stride.at
  %length.at = getelementptr i64, ptr %shape, i64 %k
  %length = load i64, ptr %length.at
  %bits = call i64 @llvm.cttz(i64 %size, i1 true)
  %items = ashr i64 %stride, %bits
  %slot = getelementptr i64, ptr %out, i64 %after
  store i64 %items, ptr %slot
  %again = shl i64 %items, %bits
  %is.whole = icmp eq i64 %again, %stride
  %is.unused = icmp ule i64 %length, 1
  %suits = or i1 %is.whole, %is.unused
  br i1 %suits, label %next, label %done
next:
  %wider = mul i64 %packed, %length
  %more = icmp ne i64 %k, 0
  br i1 %more, label %axis, label %done
done:
  ret i1 %suits
}

; %result has an owner, the data, the lengths, and the strides in bytes. %number is NumPy's for the
; type of its items, or -1 for bytes. Return a new reference, or null.
define ptr @jitactors.box_array(ptr %result, i32 %ndim, i32 %number, ptr %args) nounwind {
entry:
  %block = load ptr, ptr %result
  %data.at = getelementptr ptr, ptr %result, i64 1
  %data = load ptr, ptr %data.at
  %shape = getelementptr i64, ptr %result, i64 2
  %strides = getelementptr i64, ptr %shape, i32 %ndim
  %owner = ptrtoint ptr %block to i64
  %is.new = icmp ugt i64 %owner, $most_arguments
  br i1 %is.new, label %new, label %borrowed
new:
  %known = load ptr, ptr @jitactors.python.numpy_api
  %unknown = icmp eq ptr %known, null
  br i1 %unknown, label %load, label %make
load:
  %none = call ptr @jitactors.call(ptr @jitactors.python.load_numpy, ptr @_Py_NoneStruct, i64 0, i64 0)
  call void @Py_DecRef(ptr %none)
  %failed = icmp eq ptr %none, null
  br i1 %failed, label %fail, label %make
make:
  %array = call ptr @new.array(ptr %block, ptr %data, i32 %ndim, ptr %shape, ptr %strides, i32 %number)
  ret ptr %array
fail:
  ret ptr null
borrowed:
  %is.constant = icmp eq i64 %owner, 0
  br i1 %is.constant, label %ask, label %compare
compare:
  %before = getelementptr ptr, ptr %args, i64 -1
  %argument.at = getelementptr ptr, ptr %before, i64 %owner
  %argument = load ptr, ptr %argument.at
  %is.same = call i1 @is.that.array(ptr %argument, ptr %data, i32 %ndim, ptr %shape, ptr %strides, i32 %number)
  br i1 %is.same, label %same, label %ask
same:
  call void @Py_IncRef(ptr %argument)
  ret ptr %argument
ask:
  %base = phi ptr [@_Py_NoneStruct, %borrowed], [%argument, %compare]
  %address = ptrtoint ptr %data.at to i64
  %high = sext i32 %number to i64
  %low = zext i32 %ndim to i64
  %shifted = shl i64 %high, 8
  %both = or i64 %shifted, %low
  %view = call ptr @jitactors.call(ptr @jitactors.python.view_of, ptr %base, i64 %address, i64 %both)
  ret ptr %view
}

define internal i1 @is.that.array(ptr %object, ptr %data, i32 %ndim, ptr %shape, ptr %strides, i32 %number) nounwind {
entry:
  %type = load ptr, ptr %object->type
  %class = load ptr, ptr @jitactors.python.ndarray
  %is.array = icmp eq ptr %type, %class
  br i1 %is.array, label %look, label %no
look:
  %ndarray = getelementptr i8, ptr %object, i64 0
  %own.data = load ptr, ptr %ndarray->data
  %own.ndim = load i32, ptr %ndarray->ndim
  %dtype = load ptr, ptr %ndarray->dtype
  %own.number = load i32, ptr %dtype->number
  %same.data = icmp eq ptr %own.data, %data
  %same.ndim = icmp eq i32 %own.ndim, %ndim
  %same.type = icmp eq i32 %own.number, %number
  %same.kind = and i1 %same.ndim, %same.type
  %may.be = and i1 %same.data, %same.kind
  br i1 %may.be, label %measure, label %no
measure:
  %count = zext i32 %ndim to i64
  %bytes = shl i64 %count, 3
  %own.shape = load ptr, ptr %ndarray->shape
  %own.strides = load ptr, ptr %ndarray->strides
  %one = call i32 @memcmp(ptr %own.shape, ptr %shape, i64 %bytes)
  %other = call i32 @memcmp(ptr %own.strides, ptr %strides, i64 %bytes)
  %differences = or i32 %one, %other
  %is.same = icmp eq i32 %differences, 0
  ret i1 %is.same
no:
  ret i1 false
}

; The array's base is a capsule, which takes over the result's reference to the block.
define internal ptr @new.array(ptr %block, ptr %data, i32 %ndim, ptr %shape, ptr %strides, i32 %number) nounwind {
entry:
  %api = load ptr, ptr @jitactors.python.numpy_api
  %capsule = call ptr @PyCapsule_New(ptr %block, ptr null, ptr @drop.block)
  %failed = icmp eq ptr %capsule, null
  br i1 %failed, label %fail, label %make
make:
  call void @jitactors.unlink(ptr %block)
  %class = load ptr, ptr %api->array_type
  %new = load ptr, ptr %api->new
  %array = call ptr %new(ptr %class, i32 %ndim, ptr %shape, i32 %number, ptr %strides, ptr %data, i32 0, i32 1024, ptr null) ; writable
  %is.made = icmp ne ptr %array, null
  br i1 %is.made, label %own, label %drop
own:
  %set.base = load ptr, ptr %api->set_base
  call i32 %set.base(ptr %array, ptr %capsule)
  ret ptr %array
drop:
  call void @Py_DecRef(ptr %capsule)
  br label %fail
fail:
  ret ptr null
}

define internal void @drop.block(ptr %capsule) nounwind {
entry:
  %block = call ptr @PyCapsule_GetPointer(ptr %capsule, ptr null)
  %before = atomicrmw sub ptr %block->references, i64 1 acq_rel
  %is.last = icmp eq i64 %before, 1
  br i1 %is.last, label %free, label %done
free:
  call void @free(ptr %block)
  br label %done
done:
  ret void
}
