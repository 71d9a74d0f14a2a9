"""Vector routines reach a loop on every route, and only where a call allows them."""

import array
import math

import pytest

import jitactors
from jitactors._link import vector_routines
from jitactors._worker.llvm.binding import Context

from .test_differential import DEAD_CODE

pytestmark = pytest.mark.skipif(not vector_routines.of("sin", "double"), reason="no libmvec")

LOOP = """
declare double @sin(double)
define double @wave(double %x) { %y = call FLAGS double @sin(double %x)  ret double %y }
define void @NAME(ptr %items, i64 %n) {
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %at = getelementptr double, ptr %items, i64 %i
  %x = load double, ptr %at
  %y = call double @wave(double %x)
  store double %y, ptr %at
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, %n
  br i1 %more, label %loop, label %done
done:
  ret void
}
"""
RELAXED = LOOP.replace("FLAGS", "afn").replace("NAME", "f")
INPUTS = [n / 7 for n in range(4096)]


def is_vectorised(function):
    """The routines are right to a few ULP, and differ from the scalar one somewhere."""
    items, exact = array.array("d", INPUTS), [math.sin(each) for each in INPUTS]
    function(items, len(items))
    assert items.tolist() == pytest.approx(exact, rel=1e-15, abs=0)
    return items.tolist() != exact


@pytest.mark.parametrize("padding", ["", DEAD_CODE], ids=["whole", "partitioned"])
def test_from_o2_up_and_after_a_promotion(blocking_jit, padding):
    module = blocking_jit.compile(RELAXED + padding, opt=0)
    assert not is_vectorised(module["f"])
    blocking_jit.reoptimize(module, 2)
    assert is_vectorised(module["f"])
    tiered = blocking_jit.compile(RELAXED + padding, opt="tiered")["f"]
    tiered(array.array("d", [1]) * 3_000_000, 3_000_000)
    blocking_jit.wait_idle()
    assert is_vectorised(tiered)


def test_other_calls_stay_exact(blocking_jit):
    exact = LOOP.replace("FLAGS", "nnan").replace("NAME", "exact").replace("@wave", "@plain")
    module = blocking_jit.compile([RELAXED, exact])
    assert not is_vectorised(module["exact"])
    own = {"sin": jitactors.callback("f64(f64)", math.sin)}
    assert not is_vectorised(blocking_jit.compile(RELAXED, imports=own)["f"])


def test_a_function_that_is_inlined_from_a_library(blocking_jit):
    library, _, loop = RELAXED.partition("define void")
    query = f"declare double @wave(double)\ndefine void{loop}"
    module = blocking_jit.compile(query, inline_from=[blocking_jit.compile(library, opt=0)])
    assert is_vectorised(module["f"])


def test_vectors_wider_than_clang_allowed_for_are_passed_whole(blocking_jit):
    if "avx512f" not in Context().target.host_features:
        pytest.skip("it needs AVX-512")
    attributes = '"min-legal-vector-width"="0" "prefer-vector-width"="256"'
    source = RELAXED.replace(") {", f") {attributes} {{").replace(
        "%done\n", "%done, !llvm.loop !0\n"
    )
    source += '!0 = distinct !{!0, !{!"llvm.loop.vectorize.width", i32 8}}'
    assert is_vectorised(blocking_jit.compile(source)["f"])


def test_an_artifact_that_needs_a_missing_routine_is_rebuilt(blocking_jit, monkeypatch):
    def compiles_to_load():
        before = blocking_jit.statistics().compiles
        assert is_vectorised(blocking_jit.load(artifact)["f"])
        return blocking_jit.statistics().compiles - before

    artifact = blocking_jit.build(RELAXED)
    assert compiles_to_load() == 0
    names = {each.name for each in vector_routines.of("sin", "double")}
    monkeypatch.setattr(vector_routines, "lacking", lambda: names)
    assert compiles_to_load() == 1
