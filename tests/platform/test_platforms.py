"""What is checked before any code runs, and what a system that lacks a feature says."""

import pytest

import jitactors
from jitactors._platform import objects

from ..support import linux_only, python, run_script


class Shifted(objects.Object):
    """Each of its fields is a word away from where CPython has it."""

    __annotations__ = {"digit": "UInt32", "tag": "int", "real": "float", "size": "int"}


@pytest.mark.parametrize(
    ("name", "value"),
    [("Int", Shifted), ("Number", Shifted), ("TUPLE_ITEMS", objects.TUPLE_ITEMS - 8)],
)
async def test_an_unknown_layout_is_refused(name, value, monkeypatch):
    monkeypatch.setattr(objects, name, value)
    with pytest.raises(jitactors.JitError, match="does not know its layout of"):
        async with jitactors.open_jit():
            pass


def test_a_missing_function_of_llvmlite_is_named():
    finished = python("-c", "from jitactors._worker.llvm import api; api._entry('Gone', None)")
    assert finished.returncode == 1
    assert "has no LLVMPY_Gone, which jitactors calls" in finished.stderr


IMITATING = """
        import os
        os.environ["JITACTORS_TEST_IMITATE"] = "posix"
        import jitactors
        from jitactors._api import self_test
        from tests.support import constant

        def attempt(source=constant(1), guard=False, **options):
            try:
                with jitactors.blocking.open_jit(compilers=1, **options) as jit:
                    print(jit.compile(source, guard=guard)["f"]())
            except jitactors.JitError as error:
                print(error)
"""


@linux_only
def test_absent_features_say_so():
    *lacking, works = run_script(f"""{IMITATING}
        attempt(guard=True)
        attempt(debug=True)
        attempt(perf_map=True)
        attempt("declare void @__cxa_throw(ptr, ptr, ptr)")
        attempt()
    """).splitlines()
    features = [each.partition(" is not available on ")[0] for each in lacking]
    assert (features, works) == (["guard", "debug", "perf_map", "C++ exception handling"], "1")


@linux_only
def test_a_self_test_that_fails_or_crashes_stops_open_jit():
    wrong, crashed, works = run_script(f"""{IMITATING}
        real = self_test._PROGRAM
        for self_test._PROGRAM in (real.replace("sum(values)", "1"), "import os; os.abort()", real):
            attempt()
    """).splitlines()
    assert "self-test ended with status 1. generated code gave [(1, 0, 1)" in wrong
    assert ("self-test ended with status -6" in crashed, works) == (True, "1")


@pytest.mark.parametrize("opt", [0, 2])
def test_arithmetic_that_needs_a_helper(blocking_jit, opt):
    def function(name, parameters, instruction, result="i128"):
        return f"define {result} @{name}({parameters}) {{ %r = {instruction}  ret {result} %r }}"

    divisions = {"sdiv": -(2**90) - 1, "srem": -5, "udiv": 2**118 - 2**90 - 2, "urem": 1019}
    source = [function(e, "i128 %a, i128 %b", f"{e} i128 %a, %b") for e in divisions]
    source += [function("real", "i128 %a", "sitofp i128 %a to double", "double")]
    source += [function("whole", "double %x", "fptosi double %x to i128")]
    module = blocking_jit.compile(source, opt=opt)
    assert {e: module[e](-(2**100) - 1029, 1024) for e in divisions} == divisions
    assert (module["real"](-(2**100)), module["whole"](-(2.0**100))) == (-(2.0**100), -(2**100))
