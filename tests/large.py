"""Sources that are large enough to be split or profiled, and still quick to compile."""

import functools


@functools.cache
def padding(instructions=16_000, functions=8):
    """`pad0(x)` and the rest return x plus their number. LLVM folds each to one addition."""
    steps = instructions // functions
    body = "".join(f"  %v{n + 1} = xor i64 %v{n}, {n // 2}\n" for n in range(steps))
    return "".join(
        f"define i64 @pad{n}(i64 %v0) {{\n{body}  %r = add i64 %v{steps}, {n}\n  ret i64 %r\n}}\n"
        for n in range(functions)
    )


def split(source):
    return source + padding()


def profiled(source):
    return source + padding(6000, 4)


def loop(name, step, linkage=""):
    """`name(n)` runs the instruction `step` n times, from %x = 0, and returns the last result."""
    return f"""
    define {linkage} i64 @{name}(i64 %n) noinline {{
    entry:
      br label %test
    test:
      %i = phi i64 [0, %entry], [%next, %body]
      %x = phi i64 [0, %entry], [%y, %body]
      %more = icmp slt i64 %i, %n
      br i1 %more, label %body, label %done
    body:
      %y = {step}
      %next = add i64 %i, 1
      br label %test
    done:
      ret i64 %x
    }}
    """
