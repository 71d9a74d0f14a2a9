"""Generated kernels against CPython and NumPy, and damaged text against the translator."""

import contextlib
import os
import re
from random import Random

import pytest

import jitactors

from . import programs
from .oracle import interpreted, is_same, outcome
from .test_table import CLOSE, EXACT, REFUSED, defined, text_of

# For a long run, set this to a few thousand.
COUNT = int(os.environ.get("JITACTORS_TEST_PROGRAMS", "40"))


def check(function, text, seeds, change=lambda arguments: arguments):
    for seed in seeds:
        expected = outcome(interpreted(text), change(programs.arguments(Random(seed))))
        found = outcome(function, change(programs.arguments(Random(seed))))
        assert is_same(found, expected), f"{text}\nwith arguments {seed}"


@pytest.mark.parametrize("opt", [0, 2, "tiered"])
def test_values_exceptions_and_arrays_are_pythons(blocking_jit, opt):
    for seed in range(COUNT if opt != "tiered" else COUNT // 4):
        text = programs.program(Random(f"{opt} {seed}"))
        module = blocking_jit.compile(jitactors.kernel(text, programs.TYPES), opt=opt)
        check(module["f"], text, range(25))
        if opt == "tiered":
            blocking_jit.wait_idle()
            assert module.opt == 3
            check(module["f"], text, range(25))


def test_a_read_only_array_raises_only_when_it_is_written(blocking_jit):
    def locked(arguments):
        arguments[3].flags.writeable = arguments[6].flags.writeable = False
        return arguments

    for seed in range(COUNT // 8):
        text = programs.program(Random(seed))
        check(jitactors.native(defined(text), jit=blocking_jit, opt=0), text, range(4), locked)


def damaged(random, texts):
    words, others = (re.findall(r"\w+|\s+|.", random.choice(texts)) for _ in range(2))
    for _ in range(random.choice([1, 1, 2])):
        at = random.randrange(len(words))
        alike = [e for e in others if e[0].isalnum() == words[at][0].isalnum() and e.strip()]
        words[at] = random.choice([*alike, "None", "()", "1e999", "x", str(2**64), "b'\\\"'"])
    return "".join(words)


@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")
def test_damaged_text_is_refused_or_runs_safely(blocking_jit):
    random = Random(1)
    texts = [text_of(case) for case, _ in EXACT + CLOSE + REFUSED if "while" not in case]
    values = {
        "i64": 3,
        "f64": -1.5,
        "bool": True,
        "c128": 1j,
        "bytes": b"abc",
        "(i64, f64)": (1, 2.0),
    }
    values |= {"f64[n]": programs.np.ones(3), "strided i8[n, n]": programs.np.ones((3, 3), "i1")}
    accepted = 0
    for _ in range(COUNT * 40):
        text = damaged(random, texts)
        names = re.findall(r"[a-z]\w*", text.partition("(")[2].partition(")")[0])
        types = {
            e: random.choice([*values, *["f64[n]" if e in "xymz" else "i64"] * 16]) for e in names
        }
        try:
            source = jitactors.kernel(text, types)
        except jitactors.CompileError as error:
            assert error.line, text
            continue
        with blocking_jit.compile(source, opt=0) as module:
            [name] = re.findall(r"def\s+(\w+)", text)
            with contextlib.suppress(MemoryError, RecursionError):
                outcome(module[name], [values[types[each]] for each in source.parameters])
        accepted += 1
    assert accepted > COUNT


BOMBS = {
    "a huge power": "def f(): return 9 ** 9 ** 9 ** 9",
    "a huge shift": "def f(): return 1 << (1 << 60)",
    "a doubling tuple": "def f():\n t = (1, 1)\n" + " t = (t, t)\n" * 60 + " return t",
    "growing types": "def g(t): return g((t, t))\ndef f(): return g(1)",
    "deep brackets": "def f(): return " + "(" * 5000 + "1" + ")" * 5000,
    "a deep sum": "def f(a: int): return " + "a+" * 40_000 + "a",
    "long text": "def f(): pass\n" + "#" * 200_000,
    "an escape": "def f(): return np.zeros.__globals__",
    "an import": "import os\ndef f(): return os.system",
    "a built-in": "def f(): return eval('1')",
    "an exit": "def f(): raise SystemExit",
    "a decorator": "@print(1)\ndef f(): pass",
    "a default": "def f(a=print(1)): pass",
}


@pytest.mark.parametrize("text", BOMBS.values(), ids=BOMBS)
def test_hostile_text_is_refused(text, capsys):
    with pytest.raises(jitactors.CompileError):
        jitactors.kernel(text)
    assert capsys.readouterr().out == ""
