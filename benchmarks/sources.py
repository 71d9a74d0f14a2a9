"""The IR that the benchmarks compile. Every number gives a different source."""


def tiny(number: int, name: str = "f") -> str:
    """f(1, 1) is 2 * number."""
    return f"""
define i64 @{name}(i64 %a, i64 %b) {{
  %sum = add i64 %a, %b
  %product = mul i64 %sum, {number}
  ret i64 %product
}}
"""


def kernel(number: int) -> str:
    """A filtered sum over an array, with its variables in memory, as a front end writes it."""
    return f"""
define i64 @f(ptr %data, i64 %n) {{
entry:
  %i = alloca i64
  %total = alloca i64
  store i64 0, ptr %i
  store i64 0, ptr %total
  br label %test
test:
  %index = load i64, ptr %i
  %more = icmp slt i64 %index, %n
  br i1 %more, label %body, label %done
body:
  %at = getelementptr inbounds i64, ptr %data, i64 %index
  %value = load i64, ptr %at
  %wanted = icmp sgt i64 %value, {number}
  br i1 %wanted, label %add, label %step
add:
  %scaled = mul i64 %value, 3
  %before = load i64, ptr %total
  %after = add i64 %before, %scaled
  store i64 %after, ptr %total
  br label %step
step:
  %next = add nsw i64 %index, 1
  store i64 %next, ptr %i
  br label %test
done:
  %result = load i64, ptr %total
  ret i64 %result
}}
"""


def table(rows: int) -> str:
    row = "[128 x [2 x i8]] [" + ", ".join(['[2 x i8] c"ab"'] * 128) + "]"
    return f"@table = internal global [{rows} x [128 x [2 x i8]]] [{', '.join([row] * rows)}]"


IMPORTER = """
declare i64 @g(i64, i64)
define i64 @f(i64 %a, i64 %b) {
  %result = call i64 @g(i64 %a, i64 %b)
  ret i64 %result
}
"""


ADD = "define i64 @add(i64 %a, i64 %b) {\n  %sum = add i64 %a, %b\n  ret i64 %sum\n}"

AXPY_SIGNATURE = "void(f64[n], mut f64[n], n: i64)"
AXPY = """
define void @axpy(ptr %x, ptr %y, i64 %n) {
entry:
  %any = icmp sgt i64 %n, 0
  br i1 %any, label %loop, label %done
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %x.at = getelementptr inbounds double, ptr %x, i64 %i
  %y.at = getelementptr inbounds double, ptr %y, i64 %i
  %x.i = load double, ptr %x.at
  %y.i = load double, ptr %y.at
  %scaled = fmul double %x.i, 2.5
  %sum = fadd double %scaled, %y.i
  store double %sum, ptr %y.at
  %next = add nsw i64 %i, 1
  %more = icmp slt i64 %next, %n
  br i1 %more, label %loop, label %done
done:
  ret void
}
"""

SPIN = """
define i64 @spin(i64 %n) {
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %x = phi i64 [1, %entry], [%mixed, %loop]
  %product = mul i64 %x, 6364136223846793005
  %mixed = xor i64 %product, %i
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, %n
  br i1 %more, label %loop, label %done
done:
  ret i64 %mixed
}
"""

# LLVM takes many minutes over this.
HANG = """
define void @f(ptr %p, ptr %q) {
  %a = load i65536, ptr %p
  %b = load i65536, ptr %q
  %c = mul i65536 %a, %b
  store i65536 %c, ptr %p
  ret void
}
"""

# Enough to be split, or profiled. count(n) returns n.
_STEPS = "".join(f"  %v{n + 1} = xor i64 %v{n}, {n}\n" for n in range(2000))
LARGE = SPIN.replace("@spin", "@count").replace("ret i64 %mixed", "ret i64 %next") + "".join(
    f"define i64 @pad{n}(i64 %v0) {{\n{_STEPS}  ret i64 %v2000\n}}\n" for n in range(8)
)


PAIR = """
define { i64, i64 } @pair(i64 %a, i64 %b) {
  %sum = add i64 %a, %b
  %difference = sub i64 %a, %b
  %half = insertvalue { i64, i64 } poison, i64 %sum, 0
  %pair = insertvalue { i64, i64 } %half, i64 %difference, 1
  ret { i64, i64 } %pair
}
"""


def calling_loop(callees: list[str]) -> str:
    """f(n, x) passes x through each callee(i, x) in turn, for each i below n."""
    calls = "".join(
        f"  %x{n + 1} = call i64 @{name}(i64 %i, i64 %x{n})\n" for n, name in enumerate(callees)
    )
    return (
        "".join(f"declare i64 @{name}(i64, i64)\n" for name in callees)
        + f"""
define i64 @f(i64 %n, i64 %x) {{
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %x0 = phi i64 [%x, %entry], [%x{len(callees)}, %loop]
{calls}  %next = add i64 %i, 1
  %more = icmp slt i64 %next, %n
  br i1 %more, label %loop, label %done
done:
  ret i64 %x{len(callees)}
}}
"""
    )


def helpers(count: int) -> str:
    return "".join(tiny(2 * number + 3, f"helper{number}") for number in range(count))


def query(number: int, name: str = "f") -> str:
    """A constant table, a call to libm and a piece of metadata. f(0, 0) is 0."""
    return f"""
@weights = private constant [4 x double] [double 0.0, double 0.5, double 1.5, double {number}.0]
declare double @exp(double)
define i64 @{name}(i64 %a, i64 %b) {{
  %index = and i64 %a, 3
  %at = getelementptr [4 x double], ptr @weights, i64 0, i64 %index
  %weight = load double, ptr %at, !invariant.load !0
  %x = sitofp i64 %b to double
  %grown = call double @exp(double %x)
  %score = fmul double %grown, %weight
  %result = fptosi double %score to i64
  ret i64 %result
}}
!0 = !{{}}
"""


def from_numba(number: int) -> str:
    from . import numba_ir  # which takes seconds to import

    return numba_ir.source(number)


# Each one's f(0, 0) reads nothing, and returns 0.
MAKERS = {"tiny": tiny, "query": query, "numba": from_numba, "kernel": kernel}
