"""Random kernels, and awkward arguments for them."""

import math

from .oracle import np

TYPES = {
    "a": "i64",
    "b": "i64",
    "u": "f64",
    "x": "strided f64[p]",
    "y": "strided f64[q]",
    "n": "strided i64[r]",
    "m": "strided f64[s, t]",
    "w": "f32[k]",
}
# Each kind of part, with its forms. The first two of each have no parts but the smallest.
GRAMMAR = {
    "int": """<name> | <small> | <name> | len(<array>) | n[<index>] | (<int> + <int>)
        | (<int> - <int>) | (<int> * <int>) | (<int> // <int>) | (<int> % <int>)
        | (<int> & <int>) | (<int> ^ <int>) | (<int> >> <small>) | (<int> << <small>)
        | (-<int>) | abs(<int>) | min(<int>, <int>) | max(<int>, <int>)
        | (<int> if <bool> else <int>) | int(<float>) | (<int> or <int>) | int(<bool>)
        | <vector>.argmax() | helper(<int>, <int>) | (<array> > u).sum()""",
    "name": "a | b | i | c | i | c",
    "small": "1 | 2 | 0 | 3 | -1 | -2 | 7",
    "index": "i | <small> | i | i + <small> | 2 * i | c | len(x) - 1 - i | <int> | i + a",
    "float": """u | v | 0.5 | <array>[<index>] | x[<index>] | m[<index>, <index>]
        | float(<int>) | (<float> + <float>) | (<float> - <int>) | (<float> * <float>)
        | (<float> / <float>) | (<float> // <float>) | (<float> % <float>) | (<int> / <int>)
        | abs(<float>) | min(<float>, <float>) | (<float> if <bool> else <float>)
        | float(w[<index>] * 0.1) | float(np.floor(<float>)) | float(abs(<vector>).max())""",
    "bool": """a < b | u > 0 | <int> < <int> | <int> == <int> | <float> <= <float>
        | (not <bool>) | (<bool> and <bool>) | (<bool> or <bool>) | <int> <= <int> < <int>
        | (<vector> > 0).any()""",
    "array": "x | y | z",
    "view": """<array> | <array>[1:] | <array>[:-1] | <array>[::-1] | <array>[<int>:<int>]
        | m[<index>] | m[:, <index>] | <array>[<small>::<small>]""",
    "vector": """<array> | <view> | (<vector> + <vector>) | (<vector> * <float>)
        | (<int> - <vector>) | <vector>.copy() | np.where(<vector> > 0, <vector>, <float>)
        | np.zeros(len(<array>)) | (<array> * n) | (<array> + w) | (m * <vector>)[<index>]""",
    "simple": """c += <small> | v = <float> | c = c // 2 if <bool> else 3 * c + a | c = <int>
        | c += <int> | a = <int> | v += <float> | <array>[<index>] = <float>
        | x[<index>] += <float> | n[<index>] = <int> | c, b = b, <int>
        | m[<index>, <index>] = <float> | z = <vector> | z = <view> | <view>[:] = <vector>
        | <view>[:] += <vector> | z, y = y, z | w[<index>] = <float> | m[:] = m.T[::-1].T * u""",
    "loop": """for i in range(len(<array>)) | for i in range(<small>, 5)
        | for i, v in enumerate(<vector>) | for i in range(len(x) - 1, -1, -1)
        | for i in range(1, len(n), 2) | for v, c in zip(<view>, n)""",
}
FORMS = {kind: [e.strip() for e in forms.split(" | ")] for kind, forms in GRAMMAR.items()}
HEAD = f"""
def helper(p, q=1):
    if p > q:
        return p - q
    return p * 2

def f({", ".join(TYPES)}):
    i, c, v, z = 0, 1, 0.0, y
"""


def part(random, kind, depth):
    first, *rest = random.choice(FORMS[kind][: None if depth > 0 else 2]).split("<")
    for each in rest:
        name, closed, text = each.partition(">")
        first += part(random, name, depth - 1) + text if closed and name in FORMS else "<" + each
    return first


def block(random, depth, in_loop=False):
    lines = []
    for _ in range(random.randint(1, 3)):
        choice = random.random() if depth else 1
        if choice < 0.35:
            lines += [part(random, "loop", 2) + ":", *block(random, depth - 1, True)]
        elif choice < 0.5:
            lines += [f"if {part(random, 'bool', 2)}:", *block(random, depth - 1, in_loop)]
            leave = random.choice(["break", "continue"] if in_loop else ["return c, v, z"])
            lines += random.choice([[], ["    " + leave], ["else:", *block(random, 0)]])
        elif choice < 0.6:
            lines += [f"if {part(random, 'bool', 2)}:", "    c += 1", "else:", "    a = a * b - c"]
        else:
            lines.append(part(random, "simple", random.randint(1, 3)))
    return ["    " + each for each in lines]


def program(random):
    return HEAD + "\n".join([*block(random, 3), "    return c, v, z\n"])


def arguments(random):
    """Arrays are of one length more often than not, and may be views of one another."""
    is_wild, length = random.random() < 0.3, random.choice([0, 1, 4, 8, 8, 8, 37, 37])
    ints = [0, 1, 2, 3, -1, *[2**63 - 1, -(2**63), 2**62, 2**32] * is_wild]
    floats = [0.0, 1.0, -2.5, 3.25, 7.0, *[-0.0, math.nan, math.inf, 1e300] * is_wild]
    memory = np.array(random.choices(floats, k=2 * length * length + 4 * length + 4))

    def vector():
        start, step = random.choice([0, 1, 2 * length]), random.choice([1, 1, 2])
        view = memory[start::step][: length + (is_wild and random.choice([0, 1]))]
        return view[:: random.choice([1, 1, -1])]

    matrix = memory[-length * length or len(memory) :].reshape(length, length)
    numbers = *random.choices(ints, k=2), random.choice(floats)
    counts = np.array(random.choices(ints, k=length), "i8")[:: random.choice([1, -1])]
    singles = np.array(random.choices(floats[:8], k=length), "f4")
    return *numbers, vector(), vector(), counts, random.choice([matrix, matrix.T]), singles
