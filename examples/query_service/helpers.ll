; The runtime library. It is compiled once, and each query inlines the helpers that it calls.

; length, nulls, offset, the numbers of buffers and of children, buffers
%ArrowArray = type { i64, i64, i64, i64, i64, ptr }

; A column does not change during a query. Saying so lets LLVM move these loads out of the loop.
!0 = !{}

define internal ptr @buffer(ptr %column, i64 %number) {
  %buffers.at = getelementptr %ArrowArray, ptr %column, i64 0, i32 5
  %buffers = load ptr, ptr %buffers.at, !invariant.load !0
  %buffer.at = getelementptr ptr, ptr %buffers, i64 %number
  %buffer = load ptr, ptr %buffer.at, !invariant.load !0
  ret ptr %buffer
}

; A slice shares its parent's buffers.
define internal i64 @position(ptr %column, i64 %row) {
  %offset.at = getelementptr %ArrowArray, ptr %column, i64 0, i32 2
  %offset = load i64, ptr %offset.at, !invariant.load !0
  %position = add i64 %offset, %row
  ret i64 %position
}

define i1 @is_valid(ptr %column, i64 %row) {
entry:
  %bitmap = call ptr @buffer(ptr %column, i64 0)
  %has.nulls = icmp ne ptr %bitmap, null
  br i1 %has.nulls, label %look, label %yes
look:
  %position = call i64 @position(ptr %column, i64 %row)
  %byte.number = lshr i64 %position, 3
  %byte.at = getelementptr i8, ptr %bitmap, i64 %byte.number
  %byte = load i8, ptr %byte.at
  %low = trunc i64 %position to i8
  %shift = and i8 %low, 7
  %shifted = lshr i8 %byte, %shift
  %bit = trunc i8 %shifted to i1
  ret i1 %bit
yes:
  ret i1 true
}

define i64 @load_i64(ptr %column, i64 %row) {
  %values = call ptr @buffer(ptr %column, i64 1)
  %position = call i64 @position(ptr %column, i64 %row)
  %value.at = getelementptr i64, ptr %values, i64 %position
  %value = load i64, ptr %value.at, align 1
  ret i64 %value
}

define double @load_f64(ptr %column, i64 %row) {
  %bits = call i64 @load_i64(ptr %column, i64 %row)
  %value = bitcast i64 %bits to double
  ret double %value
}

; As NumPy has it. The processor traps on x / 0 and on INT_MIN / -1, and it rounds towards zero.
define i64 @floor_divide(i64 %a, i64 %b) {
entry:
  switch i64 %b, label %divide [i64 0, label %multiply  i64 -1, label %multiply]
multiply:
  %product = mul i64 %a, %b
  ret i64 %product
divide:
  %quotient = sdiv i64 %a, %b
  %remainder = srem i64 %a, %b
  %signs = xor i64 %remainder, %b
  %is.negative = icmp slt i64 %signs, 0
  %is.inexact = icmp ne i64 %remainder, 0
  %rounded.up = and i1 %is.negative, %is.inexact
  %step = sext i1 %rounded.up to i64
  %floor = add i64 %quotient, %step
  ret i64 %floor
}

define i64 @modulo(i64 %a, i64 %b) {
  %quotient = call i64 @floor_divide(i64 %a, i64 %b)
  %multiple = mul i64 %quotient, %b
  %remainder = sub i64 %a, %multiple
  %by.zero = icmp eq i64 %b, 0
  %result = select i1 %by.zero, i64 0, i64 %remainder
  ret i64 %result
}
