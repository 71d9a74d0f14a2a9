"""Arrow columns, from two producers."""

import pytest

import jitactors

pa = pytest.importorskip("pyarrow")
na = pytest.importorskip("nanoarrow")

COLUMNS = """
%ArrowArray = type { i64, i64, i64, i64, i64, ptr }
declare void @during()

define i64 @length(ptr %column, i64 %n) { call void @during()  ret i64 %n }

; Whether a row has a value, and the value.
define { i1, double } @row(ptr %column, i64 %row) {
entry:
  %array = load %ArrowArray, ptr %column
  %offset = extractvalue %ArrowArray %array, 2
  %buffers.at = extractvalue %ArrowArray %array, 5
  %buffers = load [2 x ptr], ptr %buffers.at
  %validity = extractvalue [2 x ptr] %buffers, 0
  %values = extractvalue [2 x ptr] %buffers, 1
  %i = add i64 %offset, %row
  %byte.number = lshr i64 %i, 3
  %byte.at = getelementptr i8, ptr %validity, i64 %byte.number
  %byte = load i8, ptr %byte.at
  %low = trunc i64 %i to i8
  %shift = and i8 %low, 7
  %shifted = lshr i8 %byte, %shift
  %is.valid = trunc i8 %shifted to i1
  %value.at = getelementptr double, ptr %values, i64 %i
  %value = load double, ptr %value.at
  %half = insertvalue { i1, double } poison, i1 %is.valid, 0
  %pair = insertvalue { i1, double } %half, double %value, 1
  ret { i1, double } %pair
}
"""
TYPES = {
    **{f"i{bits}": getattr(pa, f"int{bits}")() for bits in (8, 16, 32, 64)},
    **{f"u{bits}": getattr(pa, f"uint{bits}")() for bits in (8, 16, 32, 64)},
    **{f"f{bits}": getattr(pa, f"float{bits}")() for bits in (16, 32, 64)},
    **{e: getattr(pa, e)() for e in ("utf8", "large_utf8", "binary", "large_binary", "date32")},
    "bool": pa.bool_(),
    "date64": pa.date64(),
    **{f"timestamp_{unit}": pa.timestamp(unit) for unit in ("s", "ms", "ns")},
    "timestamp_us": pa.timestamp("us", "Europe/Oslo"),
    "utf8_view": pa.string_view(),
    "binary_view": pa.binary_view(),
    "decimal128_2": pa.decimal128(15, 2),
    "decimal128_0": pa.decimal128(38, 0),
    "dictionary_i32_utf8": pa.dictionary(pa.int32(), pa.string()),
    "dictionary_u8_utf8": pa.dictionary(pa.uint8(), pa.string()),
    "dictionary_i32_decimal128_2": pa.dictionary(pa.int32(), pa.decimal128(9, 2)),
}


def compiled(jit, column="f64[n]", during=lambda: None):
    signatures = {"length": f"i64(arrow {column}, n: i64)", "row": "(bool, f64)(arrow f64[n], i64)"}
    imports = {"during": jitactors.callback("void()", during)}
    return jit.compile(COLUMNS, signatures=signatures, imports=imports)


@pytest.mark.parametrize("name", TYPES)
def test_each_type_takes_only_its_own(blocking_jit, name):
    length = compiled(blocking_jit, f"{name}[n]")["length"]
    for other, kind in TYPES.items():
        if other == name:
            assert length(pa.nulls(5, kind)[2:]) == length(na.c_array(pa.nulls(3, kind))) == 3
            assert length(pa.chunked_array([pa.nulls(n, kind) for n in (0, 4, 0)])) == 4
            assert length(pa.chunked_array([], kind)) == 0
        else:
            with pytest.raises(TypeError, match=f"argument 1 has items of type {other}, but the"):
                length(pa.nulls(1, kind))


async def test_nulls_and_slices(jit):
    row, values = (await compiled(jit))["row"], [None if n % 3 else float(n) for n in range(20)]
    for column in (pa.array(values)[7:], na.c_array(values, na.float64())[7:]):
        for n, expected in enumerate(values[7:]):
            for is_valid, value in (row(column, n), await row.in_thread(column, n)):
                assert (value if is_valid else None) == expected


def test_a_column_is_held_during_the_call_and_then_released(blocking_jit):
    class Temporary:
        def __arrow_c_array__(self, requested_schema=None):
            return pa.array([1.0] * 1000).__arrow_c_array__()

    def during():
        raise KeyError(pa.total_allocated_bytes() - before)

    before = pa.total_allocated_bytes()
    with pytest.raises(KeyError) as caught:
        compiled(blocking_jit, during=during)["length"](Temporary())
    with pytest.raises(TypeError):
        compiled(blocking_jit)["row"](Temporary(), None)
    assert caught.value.args[0] >= 8000 and pa.total_allocated_bytes() == before


@pytest.mark.parametrize("package", ["polars", "pandas"])
async def test_a_series_is_a_stream_of_one_chunk(jit, package):
    row, column = (await compiled(jit))["row"], pytest.importorskip(package).Series([None, 2.5])
    before = pa.total_allocated_bytes()
    assert (row(column, 0)[0], await row.in_thread(column, 1)) == (False, (True, 2.5))
    assert pa.total_allocated_bytes() == before


class Malformed:
    def __init__(self, result):
        self.__arrow_c_array__ = lambda: result


def released():
    capsules = pa.array([1.0]).__arrow_c_array__()
    pa.Array._import_from_c_capsule(*capsules)
    return Malformed(capsules)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pa.chunked_array([[1], [2]], pa.int32()), "several chunks; join them"),
        (lambda: pa.table({"a": [1]}).to_reader(), "a table is one, so pass its columns"),
        (lambda: pa.record_batch({"a": [1]}), "a table is one, so pass its columns"),
        (lambda: pa.array([1]).dictionary_encode(), "type dictionary_i32_i64"),
        (lambda: pa.array([1], pa.decimal256(9, 2)), "type decimal256_2"),
        (lambda: pa.array([1], pa.duration("s")), "items of type 'tDs'"),
        (lambda: [1], "must be an Arrow array"),
        (lambda: None, "not NoneType"),
        (lambda: Malformed(1), "two capsules"),
        (lambda: Malformed((1, 2)), "PyCapsule"),
        (released, "has been released"),
    ],
)
def test_what_is_no_column(blocking_jit, make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        compiled(blocking_jit, "i32[n]")["length"](make())


def test_an_optional_column(blocking_jit):
    length = compiled(blocking_jit, "f64[n]?")["length"]
    assert (length(None), length(pa.array([1.0]))) == (0, 1)
