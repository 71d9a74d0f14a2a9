"""IR that goes wrong in every way that a guard catches."""

from .support import IS_X86 as IS_X86

FAULTS = """
declare void @llvm.trap()
declare void @llvm.debugtrap()
define i64 @read(ptr %p) noinline {
  %value = load volatile i64, ptr %p
  ret i64 %value
}
define i64 @outer(ptr %p) noinline {
  %value = call i64 @read(ptr %p)
  %more = add i64 %value, 1
  ret i64 %more
}
define void @write_to_code() {
  store volatile i8 0, ptr @read
  ret void
}
define i64 @jump(ptr %p) {
  %value = notail call i64 %p()
  ret i64 %value
}
define i64 @divide(i64 %a, i64 %b) {
  %quotient = sdiv i64 %a, %b
  ret i64 %quotient
}
define void @trap() {
  call void @llvm.trap()
  ret void
}
define void @pause() {
  call void @llvm.debugtrap()
  ret void
}
define i64 @recurse(i64 %n) noinline {
  %slot = alloca [16 x i64]
  call void asm sideeffect "", "r"(ptr %slot)
  store volatile i64 %n, ptr %slot
  %next = add i64 %n, 1
  %inner = call i64 @recurse(i64 %next)
  %own = load volatile i64, ptr %slot
  %sum = xor i64 %inner, %own
  ret i64 %sum
}
define void @huge_frame() {
  %buffer = alloca [1000000000 x i8]
  call void asm sideeffect "", "r"(ptr %buffer)
  store volatile i8 1, ptr %buffer
  ret void
}
"""

# Each sets `started`, and then never returns.
LOOPS = """
@started = global i64 0
declare i32 @usleep(i32)
declare ptr @malloc(i64) nobuiltin
declare void @free(ptr) nobuiltin
define void @spin() {
entry:
  br label %loop
loop:
  store volatile i64 1, ptr @started
  br label %loop
}
define void @spin_over(ptr %data, i64 %n) {
  call void @spin()
  ret void
}
define void @nap() {
entry:
  br label %loop
loop:
  store volatile i64 1, ptr @started
  call i32 @usleep(i32 5000)
  br label %loop
}
define void @allocate() {
entry:
  br label %loop
loop:
  store volatile i64 1, ptr @started
  %block = call ptr @malloc(i64 5000)
  call void @free(ptr %block)
  br label %loop
}
"""

CHECKED = """
declare void @out_of_range(i64) noreturn nounwind
define i64 @get(ptr %items, i64 %n, i64 %i) nounwind {
entry:
  %fits = icmp ult i64 %i, %n
  br i1 %fits, label %read, label %fail
read:
  %at = getelementptr i64, ptr %items, i64 %i
  %item = load i64, ptr %at
  ret i64 %item
fail:
  call void @out_of_range(i64 %i)
  unreachable
}
"""
GET = {"get": "i64(i64[n], n: i64, i64)"}


def out_of_range(index):
    raise IndexError(index)
