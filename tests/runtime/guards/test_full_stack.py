"""Runaway recursion raises wherever the stack happens to end."""

import pytest

import jitactors

from ...programs import ir_from, needs
from ...support import linux_only, native_only, run_script

pytestmark = linux_only

RECURSION = """
import ctypes, json, threading, jitactors
source = '''
declare ptr @malloc(i64)
declare void @free(ptr)
declare i32 @snprintf(ptr, i64, ptr, ...)
declare void @helper()
@format = constant [3 x i8] c"%f\\\\00"
@pointer = global ptr @snprintf
define i64 @f(i64 %x) {
  %room = alloca [200 x i8]
  STEP
  %y = call i64 @f(i64 %x)
  %z = mul i64 %y, %y
  ret i64 %z
}'''
helper = jitactors.callback("void()", lambda: json.dumps([[[[[1]]]]]))
with jitactors.blocking.open_jit(compilers=1) as jit:
    f = jit.compile(source, opt=0, guard=True, imports={"helper": helper})["f"]

def overflow():
    for call in (f, f.nogil, f):
        try:
            call(1)
        except jitactors.Trap as trap:
            print(trap.kind, trap.frames[0])

overflow()
for size in (1 << 20, 1 << 20, 1 << 18):  # the second thread gets the first one's stack
    threading.stack_size(size)
    (thread := threading.Thread(target=overflow)).start()
    thread.join()
"""
PRINT = "call i32 (ptr, i64, ptr, ...) CALLEE(ptr %room, i64 200, ptr @format, double 1.5)"
STEPS = {
    "callback": "call void @helper()",
    "malloc": "%p = call ptr @malloc(i64 5000)  call void @free(ptr %p)",
    "snprintf": PRINT.replace("CALLEE", "@snprintf"),
    "pointer": "%p = load ptr, ptr @pointer  " + PRINT.replace("CALLEE", "%p"),
}


@native_only
@pytest.mark.parametrize("step", STEPS)
def test_each_frame_calls_out(step):
    assert run_script(RECURSION.replace("STEP", STEPS[step])) == "stack overflow f\n" * 12


@native_only
def test_a_forked_child_reuses_the_stack_of_a_guarded_thread():
    script = RECURSION.replace("STEP", STEPS["callback"]).partition("\noverflow()")[0]
    script += """
import os, warnings
warnings.simplefilter("ignore")
threading.stack_size(1 << 20)
meeting = threading.Barrier(2)
threading.Thread(target=lambda: (overflow(), meeting.wait(), meeting.wait())).start()
meeting.wait()
print(end="", flush=True)
if not os.fork():
    (thread := threading.Thread(target=overflow)).start()
    thread.join()
    print(end="", flush=True)
    os._exit(0)
os.wait()
meeting.wait()
"""
    assert run_script(script) == "stack overflow f\n" * 6


@native_only
@needs("clang")
async def test_each_frame_throws_and_catches(jit):
    text = """extern "C" long f() {
      volatile char room[2000];
      try { throw 1; } catch (int) { room[0] = 1; }
      return f() * room[0];
    }"""
    source = ir_from(text, language="c++")
    module = await jit.compile(source, opt=0, guard=True, libraries=["stdc++"])
    with pytest.raises(jitactors.Trap, match="stack overflow"):
        await module["f"].in_thread()


@native_only
def test_unguarded_code_can_still_use_the_whole_stack():
    script = """
        import threading, jitactors
        source = '''define i64 @f(i64 %n) {
          %room = alloca i8, i64 %n
          store volatile i8 0, ptr %room
          ret i64 %n
        }'''
        with jitactors.blocking.open_jit(compilers=1) as jit:
            guarded, plain = (jit.compile(source, opt=0, guard=e)["f"] for e in (True, False))
        threading.stack_size(4 << 20)
        sizes = [(guarded, 1), (plain, 4_100_000), (guarded, 2)]
        threading.Thread(target=lambda: print([f(n) for f, n in sizes])).start()
    """
    assert run_script(script) == "[1, 4100000, 2]\n"


@pytest.mark.parametrize("name", ["frexp", "frexpf", "modf", "modff"])
async def test_libcs_copy_of_a_mathematical_routine_can_be_left(jit, name):
    kind = "float" if name in ("frexpf", "modff") else "double"
    source = f"""declare {kind} @{name}({kind}, ptr)
    define void @f(ptr %out) {{ call {kind} @{name}({kind} 1.5, ptr %out)  ret void }}"""
    with pytest.raises(jitactors.Trap, match="bad address"):
        (await jit.compile(source, opt=0, guard=True))["f"](8)
