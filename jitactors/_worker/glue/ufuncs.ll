; The inner loop of every ufunc. NumPy passes a start and a step in bytes for each operand, inputs
; first, and a count. %loop is a `glue.UfuncLoop`, which has two kernels:
;
; - `contiguous` is vectorised. Unless it takes any steps, others reach it through buffers.
; - `strided` takes an item at a time. It is for a few items, for work so light that copying
;   would cost more, and for `reduce` and `accumulate`, where each item needs the one before.

declare i32 @fetestexcept(i32)
declare i32 @feclearexcept(i32)
declare ptr @PyMem_RawMalloc(i64)
declare void @PyMem_RawFree(ptr)
@three.sizes = private constant [4 x i8] c"nnn\00"

; Each call has a copy of the record, in which to note an integer's division by zero. That is
; reported last, since no result would explain its flag.
define void @jitactors.ufunc(ptr %starts, ptr %count, ptr %steps, ptr %shared) nounwind {
entry:
  %loop = alloca [$loop_size x i8], align 8
  %spare = alloca double
  call void @llvm.memcpy(ptr %loop, ptr %shared, i64 $loop_size, i1 false)
  call void @run.all(ptr %starts, ptr %count, ptr %steps, ptr %loop)
  %has.divided = load i1, ptr %loop->has_divided_by_zero
  br i1 %has.divided, label %report, label %done
report:
  store volatile double 0.0, ptr %spare
  %zero = load volatile double, ptr %spare
  %infinity = fdiv double 1.0, %zero
  store volatile double %infinity, ptr %spare
  br label %done
done:
  ret void
}

define internal void @run.all(ptr %starts, ptr %count, ptr %steps, ptr %loop) nounwind {
entry:
  %n = load i64, ptr %count
  %any = icmp sgt i64 %n, 0
  br i1 %any, label %begin, label %done
begin:
  %earlier = call i32 @fetestexcept(i32 $float_errors)
  %independent = call i1 @are.independent(ptr %starts, ptr %steps, i64 %n, ptr %loop)
  br i1 %independent, label %check, label %in.order
in.order:
  call void @in.order(i32 %earlier, ptr %starts, ptr %steps, i64 %n, ptr %loop)
  ret void
check:
  %is.staged = call i1 @needs.staging(ptr %starts, ptr %steps, i64 %n, ptr %loop)
  br i1 %is.staged, label %staged, label %weigh
staged:
  %has.run = call i1 @in.blocks(ptr %starts, ptr %steps, i64 %n, ptr %loop, i1 true)
  br i1 %has.run, label %done, label %one.by.one
weigh:
  %few = icmp ult i64 %n, 8
  br i1 %few, label %one.by.one, label %many
many:
  %is.light = load i1, ptr %loop->is_light
  br i1 %is.light, label %light, label %together
light:
  %gaps = call i1 @has.gaps(ptr %steps, ptr %loop)
  br i1 %gaps, label %one.by.one, label %together
together:
  %worked = call i1 @in.blocks(ptr %starts, ptr %steps, i64 %n, ptr %loop, i1 false)
  br i1 %worked, label %after, label %one.by.one
one.by.one:
  %strided = load ptr, ptr %loop->strided
  call i1 @run(ptr %strided, ptr %starts, ptr %steps, i64 %n, ptr %loop)
  br label %after
after:
  call i32 @clear.spurious(i32 %earlier, ptr %starts, ptr %steps, i64 %n, ptr %loop)
  br label %done
done:
  ret void
}

; A reduction overwrites its first input, so that is saved for `clear.spurious`.
define internal void @in.order(i32 %earlier, ptr %starts, ptr %steps, i64 %n, ptr %loop) nounwind {
entry:
  %initial = alloca i128
  %saved = alloca [64 x ptr]
  %first = load ptr, ptr %starts
  %sizes = load ptr, ptr %loop->sizes
  %size = load i64, ptr %sizes
  %operands = load i64, ptr %loop->operands
  %bytes = shl i64 %operands, 3
  call void @llvm.memcpy(ptr %initial, ptr %first, i64 %size, i1 false)
  call void @llvm.memcpy(ptr %saved, ptr %starts, i64 %bytes, i1 false)
  %step = load i64, ptr %steps
  %reduces = icmp eq i64 %step, 0
  %input = select i1 %reduces, ptr %initial, ptr %first
  store ptr %input, ptr %saved
  %strided = load ptr, ptr %loop->strided
  call i1 @run(ptr %strided, ptr %starts, ptr %steps, i64 %n, ptr %loop)
  call i32 @clear.spurious(i32 %earlier, ptr %saved, ptr %steps, i64 %n, ptr %loop)
  ret void
}

; Flags of floating-point errors are also set by comparing a NaN, by working out both sides of a
; condition, and within vector routines. NumPy would warn of those. Return the flags that stay.
define internal i32 @clear.spurious(i32 %earlier, ptr %starts, ptr %steps, i64 %n, ptr %loop) nounwind {
entry:
  %now = call i32 @fetestexcept(i32 $float_errors)
  %raised = xor i32 %now, %earlier
  %is.quiet = icmp eq i32 %raised, 0
  br i1 %is.quiet, label %done, label %clear
clear:
  %spurious = call i32 @unexplained(i32 %raised, ptr %starts, ptr %steps, i64 %n, ptr %loop)
  call i32 @feclearexcept(i32 %spurious)
  %left = xor i32 %now, %spurious
  ret i32 %left
done:
  ret i32 %now
}

; A kernel that may raise is a Python callable, and NumPy then holds the GIL. False if it raised.
define internal i1 @run(ptr %kernel, ptr %starts, ptr %steps, i64 %n, ptr %loop) nounwind {
entry:
  %may.raise = load i1, ptr %loop->may_raise
  br i1 %may.raise, label %check, label %native
native:
  %by.zero = call i1 %kernel(ptr %starts, ptr %steps, i64 %n)
  br label %note
note:
  %has.divided = phi i1 [%by.zero, %native], [%is.true, %returned]
  %before = load i1, ptr %loop->has_divided_by_zero
  %either = or i1 %before, %has.divided
  store i1 %either, ptr %loop->has_divided_by_zero
  ret i1 true
check: ; a `reduceat` that casts goes on after an exception
  %error = call ptr @PyErr_Occurred()
  %has.raised = icmp ne ptr %error, null
  br i1 %has.raised, label %skip, label %python
skip:
  ret i1 false
python:
  %result = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %kernel, ptr @three.sizes, ptr %starts, ptr %steps, i64 %n)
  %has.returned = icmp ne ptr %result, null
  br i1 %has.returned, label %returned, label %skip
returned:
  %is.true = icmp eq ptr %result, @_Py_TrueStruct
  call void @Py_DecRef(ptr %result)
  br label %note
}

; Whether results must wait in buffers until their block is done: because it may fail, or because
; they would overwrite floats that `clear.spurious` must see.
define internal i1 @needs.staging(ptr %starts, ptr %steps, i64 %n, ptr %loop) nounwind {
entry:
  %may.raise = load i1, ptr %loop->may_raise
  %inputs = load i64, ptr %loop->inputs
  %operands = load i64, ptr %loop->operands
  %sizes = load ptr, ptr %loop->float_sizes
  br i1 %may.raise, label %done, label %pair
pair:
  %k = phi i64 [0, %entry], [%k.next, %advance]
  %j = phi i64 [%inputs, %entry], [%j.next, %advance]
  %size = call i64 @word(ptr %sizes, i64 %k)
  %is.overwritten = call i1 @is.among(ptr %starts, ptr %steps, i64 %k, i64 %j, i64 %n)
  %is.float = icmp ne i64 %size, 0
  %is.lost = and i1 %is.overwritten, %is.float
  br i1 %is.lost, label %done, label %advance
advance:
  %k.after = add i64 %k, 1
  %wraps = icmp eq i64 %k.after, %inputs
  %k.next = select i1 %wraps, i64 0, i64 %k.after
  %carry = zext i1 %wraps to i64
  %j.next = add i64 %j, %carry
  %more = icmp ult i64 %j.next, %operands
  br i1 %more, label %pair, label %done
done:
  %needs = phi i1 [true, %entry], [true, %pair], [false, %advance]
  ret i1 %needs
}

; Whether operand %k starts at one of the items of operand %j. NumPy does not copy an input that
; is ahead of the output, as in f(x[1:], out=x[:-1]).
define internal i1 @is.among(ptr %starts, ptr %steps, i64 %k, i64 %j, i64 %n) nounwind {
  %address.at = getelementptr i64, ptr %starts, i64 %k
  %start.at = getelementptr i64, ptr %starts, i64 %j
  %step.at = getelementptr i64, ptr %steps, i64 %j
  %address = load i64, ptr %address.at
  %start = load i64, ptr %start.at
  %step = load i64, ptr %step.at
  %distance = sub i64 %address, %start
  %stays = icmp eq i64 %step, 0
  %stride = select i1 %stays, i64 1, i64 %step
  %i = sdiv i64 %distance, %stride
  %offset = mul i64 %i, %step
  %is.item = icmp eq i64 %offset, %distance
  %is.within = icmp ult i64 %i, %n
  %result = and i1 %is.item, %is.within
  ret i1 %result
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
  %is.chained = or i1 %accumulates, %stays
  %has.several = icmp ugt i64 %n, 1
  %depends = and i1 %is.chained, %has.several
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
define internal i1 @in.blocks(ptr %starts, ptr %steps, i64 %n, ptr %loop, i1 %is.staged) nounwind {
entry:
  %items = alloca [64 x ptr]
  %contiguous = load ptr, ptr %loop->contiguous
  %sizes = load ptr, ptr %loop->sizes
  %inputs = load i64, ptr %loop->inputs
  %operands = load i64, ptr %loop->operands
  %bytes = shl i64 %operands, 3
  %differs = call i32 @memcmp(ptr %steps, ptr %sizes, i64 %bytes)
  %is.contiguous = icmp eq i32 %differs, 0
  %takes.any = load i1, ptr %loop->takes_any_steps
  %fits = or i1 %is.contiguous, %takes.any
  %is.whole = icmp ugt i1 %fits, %is.staged
  br i1 %is.whole, label %whole, label %allocate
whole:
  call i1 @run(ptr %contiguous, ptr %starts, ptr %steps, i64 %n, ptr %loop)
  ret i1 true
allocate:
  %largest = load i64, ptr %loop->block
  %room = call i64 @llvm.umin.i64(i64 %n, i64 %largest)
  %halves = mul i64 %bytes, %room
  %needed = shl i64 %halves, 1
  %at.first = call i32 @fetestexcept(i32 $float_errors)
  %buffers = call ptr @PyMem_RawMalloc(i64 %needed)
  %failed = icmp eq ptr %buffers, null
  br i1 %failed, label %refuse, label %block
refuse:
  ret i1 false
block:
  %first = phi i64 [0, %allocate], [%next, %advance]
  %earlier = phi i32 [%at.first, %allocate], [%flags, %advance]
  %left = sub i64 %n, %first
  %count = call i64 @llvm.umin.i64(i64 %left, i64 %room)
  br label %gather
gather:
  %k = phi i64 [0, %block], [%k.next, %gather]
  %words = mul i64 %k, %room
  %buffer = getelementptr i128, ptr %buffers, i64 %words
  %is.input = icmp ult i64 %k, %inputs
  %place = call ptr @transfer(ptr %starts, ptr %steps, ptr %sizes, i64 %k, i64 %first, i64 %count, ptr %buffer, i1 %is.input, i1 false)
  %waits = icmp ugt i1 %is.staged, %is.input
  %chosen = select i1 %waits, ptr %buffer, ptr %place
  %slot = getelementptr ptr, ptr %items, i64 %k
  store ptr %chosen, ptr %slot
  %k.next = add i64 %k, 1
  %gathering = icmp ult i64 %k.next, %operands
  br i1 %gathering, label %gather, label %compute
compute:
  %has.returned = call i1 @run(ptr %contiguous, ptr %items, ptr %sizes, i64 %count, ptr %loop)
  br i1 %is.staged, label %judge, label %scatter
judge:
  %kept = call i32 @clear.spurious(i32 %earlier, ptr %items, ptr %sizes, i64 %count, ptr %loop)
  br i1 %has.returned, label %scatter, label %done
scatter:
  %j = phi i64 [%inputs, %compute], [%inputs, %judge], [%j.next, %scatter]
  %flags = phi i32 [%earlier, %compute], [%kept, %judge], [%flags, %scatter]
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
  %has.waited = icmp ne ptr %buffer, %at
  %returns = and i1 %out, %has.waited
  br i1 %returns, label %copy.whole, label %there
copy.whole:
  %bytes = mul i64 %count, %size
  call void @llvm.memcpy(ptr %at, ptr %buffer, i64 %bytes, i1 false)
  br label %there
there:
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
  switch i64 %size, label %eight [i64 1, label %one i64 2, label %two i64 4, label %four
                                 i64 16, label %sixteen]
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
sixteen:
  call void @copy16(ptr %from, i64 %from.step, ptr %to, i64 %to.step, i64 %count)
  ret void
}

; The flags that no result explains. A NaN from inputs that have none explains any flag. An infinity
; from finite inputs explains all but that of an invalid operation. A reduction has one result, which
; comes from all the items.
define internal i32 @unexplained(i32 %raised, ptr %starts, ptr %steps, i64 %n, ptr %loop) nounwind {
entry:
  %inputs = load i64, ptr %loop->inputs
  %operands = load i64, ptr %loop->operands
  br label %search
search:
  %k = phi i64 [%inputs, %entry], [%k, %weigh], [%k.next, %advance]
  %from = phi i64 [0, %entry], [%after, %weigh], [0, %advance]
  %flags = phi i32 [%raised, %entry], [%fewer, %weigh], [%flags, %advance]
  %pair = call {i64, i32} @next.not.finite(ptr %starts, ptr %steps, i64 %k, i64 %from, i64 %n, ptr %loop)
  %i = extractvalue {i64, i32} %pair, 0
  %found = icmp ult i64 %i, %n
  br i1 %found, label %weigh, label %advance
weigh:
  %k.end = add i64 %k, 1
  %step = call i64 @word(ptr %steps, i64 %k)
  %reduces = icmp eq i64 %step, 0
  %following = add i64 %i, 1
  %after = select i1 %reduces, i64 %n, i64 %following
  %made = call i32 @worst(ptr %starts, ptr %steps, i64 %i, i64 %following, i64 %k, i64 %k.end, ptr %loop)
  %given = call i32 @worst(ptr %starts, ptr %steps, i64 %i, i64 %after, i64 0, i64 %inputs, ptr %loop)
  %is.new = icmp sgt i32 %made, %given
  %is.nan = icmp sgt i32 %made, 0
  %left = select i1 %is.nan, i32 0, i32 $invalid_operation
  %kept = select i1 %is.new, i32 %left, i32 -1
  %fewer = and i32 %flags, %kept
  %is.settled = icmp eq i32 %fewer, 0
  br i1 %is.settled, label %done, label %search
advance:
  %k.next = add i64 %k, 1
  %more = icmp ult i64 %k.next, %operands
  br i1 %more, label %search, label %done
done:
  %result = phi i32 [0, %weigh], [%flags, %advance]
  ret i32 %result
}

; The first such item of operand %k from %from on, or else %n. With it, 1 for a NaN and 0 for an
; infinity. The high words of its floats decide: one float twice, or both parts of a complex number.
define internal {i64, i32} @next.not.finite(ptr %starts, ptr %steps, i64 %k, i64 %from, i64 %n, ptr %loop) nounwind {
entry:
  %sizes = load ptr, ptr %loop->float_sizes
  %size = call i64 @word(ptr %sizes, i64 %k)
  %step = call i64 @word(ptr %steps, i64 %k)
  %start.at = getelementptr ptr, ptr %starts, i64 %k
  %start = load ptr, ptr %start.at
  %last = sub i64 %size, 4
  %other = call i64 @llvm.umin.i64(i64 %last, i64 4)
  %is.narrow = icmp eq i64 %size, 4
  %infinity = select i1 %is.narrow, i32 u0x7F800000, i32 u0x7FF00000
  %is.float = icmp ne i64 %size, 0
  %first = select i1 %is.float, i64 %from, i64 %n
  br label %test
test:
  %i = phi i64 [%first, %entry], [%next, %item]
  %more = icmp ult i64 %i, %n
  br i1 %more, label %item, label %done
item:
  %offset = mul i64 %i, %step
  %at = getelementptr i8, ptr %start, i64 %offset
  %one.at = getelementptr i8, ptr %at, i64 %last
  %two.at = getelementptr i8, ptr %at, i64 %other
  %one = load i32, ptr %one.at, align 1
  %two = load i32, ptr %two.at, align 1
  %one.size = and i32 %one, u0x7FFFFFFF
  %two.size = and i32 %two, u0x7FFFFFFF
  %magnitude = call i32 @llvm.umax.i32(i32 %one.size, i32 %two.size)
  %next = add i64 %i, 1
  %is.finite = icmp ult i32 %magnitude, %infinity
  br i1 %is.finite, label %test, label %done
done:
  %found = phi i32 [0, %test], [%magnitude, %item]
  %kind = call i32 @llvm.ucmp.i32.i32(i32 %found, i32 %infinity)
  %half = insertvalue {i64, i32} poison, i64 %i, 0
  %result = insertvalue {i64, i32} %half, i32 %kind, 1
  ret {i64, i32} %result
}

; Of some items in some operands: 1 if one is a NaN, 0 if one is infinite, and otherwise -1.
define internal i32 @worst(ptr %starts, ptr %steps, i64 %first, i64 %end, i64 %from, i64 %to, ptr %loop) nounwind {
entry:
  br label %search
search:
  %k = phi i64 [%from, %entry], [%k, %read], [%k.next, %advance]
  %start = phi i64 [%first, %entry], [%after, %read], [%first, %advance]
  %worst = phi i32 [-1, %entry], [%with, %read], [%worst, %advance]
  %pair = call {i64, i32} @next.not.finite(ptr %starts, ptr %steps, i64 %k, i64 %start, i64 %end, ptr %loop)
  %i = extractvalue {i64, i32} %pair, 0
  %found = icmp ult i64 %i, %end
  br i1 %found, label %read, label %advance
read:
  %kind = extractvalue {i64, i32} %pair, 1
  %with = call i32 @llvm.smax.i32(i32 %worst, i32 %kind)
  %after = add i64 %i, 1
  br label %search
advance:
  %k.next = add i64 %k, 1
  %more = icmp ult i64 %k.next, %to
  br i1 %more, label %search, label %done
done:
  ret i32 %worst
}
