"""A signature's glue lasts as long as something can call it."""

from ...support import gil_only, run_script

SCRIPT = """
import itertools, jitactors
from jitactors._runtime.calls import glue
from jitactors._runtime.loading import exports, signature_keys

def source(kinds):
    listed = ", ".join(kinds)
    return f'''declare i64 @g({listed})
        define i64 @f({listed}) {{
          %r = call i64 @g({", ".join(f"{e} %{n}" for n, e in enumerate(kinds))})  ret i64 %r }}'''

def make(kinds):
    imports = {"g": jitactors.callback(f"i64({', '.join(kinds)})", lambda *numbers: sum(numbers))}
    return jit.compile(source(kinds), opt=0, imports=imports)["f"]

def forget_recent():
    for each in (signature_keys.thunk_key, signature_keys.callback_key, exports._bind_shared):
        each.cache_clear()
    jit.wait_idle()

with jitactors.blocking.open_jit(compilers=1) as jit:
    kept, sizes = make(["i64"] * 3), []
    for kinds in itertools.product(["i16", "i32"], repeat=3):
        assert make(kinds)(1, 2, 3) == 6
        sizes.append(len(glue._loaded))
        forget_recent()
    print(len(set(sizes)), kept(1, 2, 3), make(["i16"] * 3)(4, 5, 6))
"""


def test_unused_thunks_and_callbacks_are_freed_and_can_be_made_again():
    assert run_script(SCRIPT).split() == ["1", "6", "15"]


HOT = """
import time, jitactors
from jitactors._runtime.calls import glue
from tests.support import ADD

def run_until_improved(function, *arguments):
    first, end = function._thunk, time.monotonic() + 30
    while function._thunk == first and time.monotonic() < end:
        assert {function(*arguments) for _ in range(20_000)} == {5}
    return function._thunk != first and function(*arguments) == 5

with jitactors.blocking.open_jit(compilers=1) as jit:
    module = jit.compile(ADD)
    early, late, loads = module["add"], module["add"], len(glue._loaded)
    assert {early(2, 3) for _ in range(1000)} == {5}
    jit.wait_idle()
    print(len(glue._loaded) == loads)
first = early._thunk
print({early(2, 3) for _ in range(50_000)}, early._thunk == first)  # no Jit is open
with jitactors.blocking.open_jit(compilers=1) as jit:
    print(run_until_improved(early, 2, 3), module["add"]._thunk == early._thunk)
print(run_until_improved(late, 2, 3), len(glue._loaded) - loads)
"""


@gil_only
def test_a_thunk_is_optimised_only_once_it_is_called_a_lot():
    assert run_script(HOT).split() == ["True", "{5}", "True", "True", "True", "True", "1"]


def test_a_finalizer_can_call_a_lot_as_python_exits():
    script = """
        import os, jitactors
        with jitactors.blocking.open_jit(compilers=1) as jit:
            f = jit.compile("define i64 @f() { ret i64 1 }")["f"]
        f()
        class Late:
            def __del__(self, f=f, write=os.write, range=range, sum=sum):
                write(1, b"%d" % sum([f() for _ in range(40_000)]))
        os.late = Late()
    """
    assert run_script(script) == "40000"
