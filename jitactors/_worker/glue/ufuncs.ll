; The inner loop of every ufunc. NumPy passes a start and a step in bytes for each operand, inputs
; first, and a count. %loop is a `glue.UfuncLoop`, which has two kernels:
;
; - `contiguous` is vectorised. Operands with other steps reach it through buffers, in blocks.
; - `strided` takes an item at a time. It is for a few items, for work so light that copying
;   would cost more, and for `reduce` and `accumulate`, where each item needs the one before.

declare i32 @fetestexcept(i32)
declare i32 @feclearexcept(i32)
declare ptr @PyMem_RawMalloc(i64)
declare void @PyMem_RawFree(ptr)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
@three.sizes = private constant [4 x i8] c"nnn\00"

; To compare a NaN, or to work out both sides of a condition, sets the flag for an invalid
; operation. NumPy would warn of that, so the flag is cleared unless a NaN came of it.
define void @jitactors.ufunc(ptr %starts, ptr %count, ptr %steps, ptr %loop) nounwind {
entry:
  %n = load i64, ptr %count
  %any = icmp sgt i64 %n, 0
  br i1 %any, label %begin, label %done
begin:
  %earlier = call i32 @fetestexcept(i32 $invalid_operation)
  %few = icmp ult i64 %n, 8
  br i1 %few, label %one.by.one, label %check
check:
  %independent = call i1 @are.independent(ptr %starts, ptr %steps, i64 %n, ptr %loop)
  br i1 %independent, label %weigh, label %one.by.one
weigh:
  %light = load i64, ptr %loop->is_light
  %is.light = icmp ne i64 %light, 0
  %gaps = call i1 @has.gaps(ptr %steps, ptr %loop)
  %spares.copies = and i1 %is.light, %gaps
  br i1 %spares.copies, label %one.by.one, label %together
together:
  %worked = call i1 @in.blocks(ptr %starts, ptr %steps, i64 %n, ptr %loop)
  br i1 %worked, label %after, label %one.by.one
one.by.one:
  %strided = load ptr, ptr %loop->strided
  call void @run(ptr %strided, ptr %starts, ptr %steps, i64 %n, ptr %loop)
  br label %after
after:
  %now = call i32 @fetestexcept(i32 $invalid_operation)
  %raised = icmp ne i32 %now, %earlier
  br i1 %raised, label %look, label %done
look:
  %made = call i1 @made.nan(ptr %starts, ptr %steps, i64 %n, ptr %loop)
  br i1 %made, label %done, label %clear
clear:
  call i32 @feclearexcept(i32 $invalid_operation)
  br label %done
done:
  ret void
}

; A kernel that may raise is a Python callable. NumPy finds the exception when the loops are over.
define internal void @run(ptr %kernel, ptr %starts, ptr %steps, i64 %n, ptr %loop) nounwind {
entry:
  %may.raise = load i64, ptr %loop->may_raise
  %is.native = icmp eq i64 %may.raise, 0
  br i1 %is.native, label %native, label %python
native:
  call void %kernel(ptr %starts, ptr %steps, i64 %n)
  ret void
python:
  %state = call i32 @PyGILState_Ensure()
  %error = call ptr @PyErr_Occurred()
  %failed = icmp ne ptr %error, null
  br i1 %failed, label %done, label %call
call:
  %none = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %kernel, ptr @three.sizes, ptr %starts, ptr %steps, i64 %n)
  call void @Py_DecRef(ptr %none)
  br label %done
done:
  call void @PyGILState_Release(i32 %state)
  ret void
}

define internal i64 @word(ptr %words, i64 %k) noinline nounwind {
  %at = getelementptr i64, ptr %words, i64 %k
  %word = load i64, ptr %at
  ret i64 %word
}

; NumPy copies operands that overlap, unless they do so item for item, or it is reducing. Then the
; first input is the output: the same item, or the one before.
define internal i1 @are.independent(ptr %starts, ptr %steps, i64 %n, ptr %loop) nounwind {
  %output = load i64, ptr %loop->inputs
  %in = load i64, ptr %starts
  %out = call i64 @word(ptr %starts, i64 %output)
  %step = call i64 @word(ptr %steps, i64 %output)
  %distance = sub i64 %out, %in
  %accumulates = icmp eq i64 %distance, %step
  %stays = icmp eq i64 %step, 0
  %depends = or i1 %accumulates, %stays
  %result = xor i1 %depends, true
  ret i1 %result
}

; Whether some operand is neither contiguous nor a broadcast scalar.
define internal i1 @has.gaps(ptr %steps, ptr %loop) nounwind {
entry:
  %sizes = load ptr, ptr %loop->sizes
  %operands = load i64, ptr %loop->operands
  br label %operand
operand:
  %k = phi i64 [0, %entry], [%next, %operand]
  %step = call i64 @word(ptr %steps, i64 %k)
  %size = call i64 @word(ptr %sizes, i64 %k)
  %moves = icmp ne i64 %step, 0
  %differs = icmp ne i64 %step, %size
  %gaps = and i1 %moves, %differs
  %next = add i64 %k, 1
  %is.last = icmp eq i64 %next, %operands
  %knows = or i1 %gaps, %is.last
  br i1 %knows, label %done, label %operand
done:
  ret i1 %gaps
}

; False if there is no memory for the buffers. Each has room for a block of the widest items.
define internal i1 @in.blocks(ptr %starts, ptr %steps, i64 %n, ptr %loop) nounwind {
entry:
  %items = alloca [64 x ptr]
  %contiguous = load ptr, ptr %loop->contiguous
  %sizes = load ptr, ptr %loop->sizes
  %inputs = load i64, ptr %loop->inputs
  %operands = load i64, ptr %loop->operands
  %bytes = shl i64 %operands, 3
  %differs = call i32 @memcmp(ptr %steps, ptr %sizes, i64 %bytes)
  %is.whole = icmp eq i32 %differs, 0
  br i1 %is.whole, label %whole, label %allocate
whole:
  call void @run(ptr %contiguous, ptr %starts, ptr %steps, i64 %n, ptr %loop)
  ret i1 true
allocate:
  %needed = mul i64 %bytes, $ufunc_block
  %buffers = call ptr @PyMem_RawMalloc(i64 %needed)
  %failed = icmp eq ptr %buffers, null
  br i1 %failed, label %refuse, label %block
refuse:
  ret i1 false
block:
  %first = phi i64 [0, %allocate], [%next, %advance]
  %left = sub i64 %n, %first
  %count = call i64 @llvm.umin.i64(i64 %left, i64 $ufunc_block)
  br label %gather
gather:
  %k = phi i64 [0, %block], [%k.next, %gather]
  %words = mul i64 %k, $ufunc_block
  %buffer = getelementptr i64, ptr %buffers, i64 %words
  %is.input = icmp ult i64 %k, %inputs
  %place = call ptr @transfer(ptr %starts, ptr %steps, ptr %sizes, i64 %k, i64 %first, i64 %count, ptr %buffer, i1 %is.input, i1 false)
  %slot = getelementptr ptr, ptr %items, i64 %k
  store ptr %place, ptr %slot
  %k.next = add i64 %k, 1
  %gathering = icmp ult i64 %k.next, %operands
  br i1 %gathering, label %gather, label %compute
compute:
  call void @run(ptr %contiguous, ptr %items, ptr %sizes, i64 %count, ptr %loop)
  br label %scatter
scatter:
  %j = phi i64 [%inputs, %compute], [%j.next, %scatter]
  %filled.at = getelementptr ptr, ptr %items, i64 %j
  %filled = load ptr, ptr %filled.at
  call ptr @transfer(ptr %starts, ptr %steps, ptr %sizes, i64 %j, i64 %first, i64 %count, ptr %filled, i1 false, i1 true)
  %j.next = add i64 %j, 1
  %scattering = icmp ult i64 %j.next, %operands
  br i1 %scattering, label %scatter, label %advance
advance:
  %next = add i64 %first, %count
  %more = icmp ult i64 %next, %n
  br i1 %more, label %block, label %done
done:
  call void @PyMem_RawFree(ptr %buffers)
  ret i1 true
}
declare i32 @memcmp(ptr, ptr, i64)

; Return where the kernel finds one operand's block. If that is the buffer, copy it in or out.
define internal ptr @transfer(ptr %starts, ptr %steps, ptr %sizes, i64 %k, i64 %first, i64 %count, ptr %buffer, i1 %in, i1 %out) noinline nounwind {
entry:
  %start.at = getelementptr ptr, ptr %starts, i64 %k
  %start = load ptr, ptr %start.at
  %step = call i64 @word(ptr %steps, i64 %k)
  %size = call i64 @word(ptr %sizes, i64 %k)
  %offset = mul i64 %first, %step
  %at = getelementptr i8, ptr %start, i64 %offset
  %is.contiguous = icmp eq i64 %step, %size
  br i1 %is.contiguous, label %in.place, label %buffered
in.place:
  ret ptr %at
buffered: ; a broadcast scalar fills its buffer once
  %is.later = icmp ne i64 %first, 0
  %is.scalar = icmp eq i64 %step, 0
  %is.filled = and i1 %is.later, %is.scalar
  %fills = icmp ugt i1 %in, %is.filled
  %copies = or i1 %fills, %out
  br i1 %copies, label %copy, label %done
copy:
  %from = select i1 %out, ptr %buffer, ptr %at
  %from.step = select i1 %out, i64 %size, i64 %step
  %to = select i1 %out, ptr %at, ptr %buffer
  %to.step = select i1 %out, i64 %step, i64 %size
  call void @copy(ptr %from, i64 %from.step, ptr %to, i64 %to.step, i64 %count, i64 %size)
  br label %done
done:
  ret ptr %buffer
}

define internal void @copy(ptr %from, i64 %from.step, ptr %to, i64 %to.step, i64 %count, i64 %size) nounwind {
entry:
  switch i64 %size, label %eight [i64 1, label %one i64 2, label %two i64 4, label %four]
one:
  call void @copy1(ptr %from, i64 %from.step, ptr %to, i64 %to.step, i64 %count)
  ret void
two:
  call void @copy2(ptr %from, i64 %from.step, ptr %to, i64 %to.step, i64 %count)
  ret void
four:
  call void @copy4(ptr %from, i64 %from.step, ptr %to, i64 %to.step, i64 %count)
  ret void
eight:
  call void @copy8(ptr %from, i64 %from.step, ptr %to, i64 %to.step, i64 %count)
  ret void
}

; Whether some item has a NaN among its outputs, and none among its inputs.
define internal i1 @made.nan(ptr %starts, ptr %steps, i64 %n, ptr %loop) nounwind {
entry:
  %inputs = load i64, ptr %loop->inputs
  %operands = load i64, ptr %loop->operands
  br label %item
item:
  %i = phi i64 [0, %entry], [%next, %advance]
  %has = call i1 @any.nan(ptr %starts, ptr %steps, i64 %i, i64 %inputs, i64 %operands, ptr %loop)
  br i1 %has, label %cause, label %advance
cause:
  %had = call i1 @any.nan(ptr %starts, ptr %steps, i64 %i, i64 0, i64 %inputs, ptr %loop)
  br i1 %had, label %advance, label %done
advance:
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, %n
  br i1 %more, label %item, label %done
done:
  %result = phi i1 [true, %cause], [false, %advance]
  ret i1 %result
}

; Of item %i in some operands. An input that the output has overwritten counts as none.
define internal i1 @any.nan(ptr %starts, ptr %steps, i64 %i, i64 %from, i64 %to, ptr %loop) nounwind {
entry:
  %output = load i64, ptr %loop->inputs
  %out.at = getelementptr ptr, ptr %starts, i64 %output
  %out = load ptr, ptr %out.at
  %sizes = load ptr, ptr %loop->float_sizes
  br label %operand
operand:
  %k = phi i64 [%from, %entry], [%next, %advance]
  %start.at = getelementptr ptr, ptr %starts, i64 %k
  %start = load ptr, ptr %start.at
  %step.at = getelementptr i64, ptr %steps, i64 %k
  %step = load i64, ptr %step.at
  %offset = mul i64 %i, %step
  %at = getelementptr i8, ptr %start, i64 %offset
  %size.at = getelementptr i64, ptr %sizes, i64 %k
  %size = load i64, ptr %size.at
  %is.input = icmp ult i64 %k, %output
  %is.output = icmp eq ptr %start, %out
  %is.lost = and i1 %is.input, %is.output
  %kind = select i1 %is.lost, i64 0, i64 %size
  switch i64 %kind, label %advance [i64 4, label %float i64 8, label %double]
float:
  %narrow = load float, ptr %at, align 1
  %narrow.nan = fcmp uno float %narrow, 0.0
  br i1 %narrow.nan, label %found, label %advance
double:
  %wide = load double, ptr %at, align 1
  %wide.nan = fcmp uno double %wide, 0.0
  br i1 %wide.nan, label %found, label %advance
advance:
  %next = add i64 %k, 1
  %more = icmp ult i64 %next, %to
  br i1 %more, label %operand, label %none
found:
  ret i1 true
none:
  ret i1 false
}
