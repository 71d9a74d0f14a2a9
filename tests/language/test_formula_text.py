"""Text as people type it, and their mistakes."""

import pickle
from pathlib import Path

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jitactors
from jitactors import CompileError, formula


def test_a_formula_is_a_frozen_record_and_a_source(blocking_jit):
    rule = formula("1 < n <= 3 and not flag", {"n": "i64", "unused": "f32", "flag": "bool"})
    assert (rule.parameters, rule.result) == ({"n": "i64", "unused": "f32", "flag": "bool"}, "bool")
    assert {pickle.loads(pickle.dumps(rule))} == {rule}
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        rule.result = "f64"
    module = blocking_jit.load(blocking_jit.build(rule))
    assert list(module) == ["formula"]
    assert [module["formula"](n, 0, False) for n in range(5)] == [False, False, True, True, False]
    blocking_jit.replace(module, formula("flag", rule.parameters))
    assert module["formula"](0, 0, True) is True


def test_names_are_in_order_of_appearance():
    assert list(formula("b if c > exp(a) else\n pi * b * d").parameters) == [*"bcad"]


def test_indented_lines_comments_and_other_alphabets(blocking_jit):
    text = "\n\t  \N{MICRO SIGN} * größe  # :)\r\n   + 速度\n"
    assert blocking_jit.compile(formula(text))["formula"](2, 3, 4) == 10
    types = dict.fromkeys(["速度", "größe", "\N{MICRO SIGN}"], "i64")
    assert blocking_jit.compile(formula(text, types))["formula"](2, 3, 4) == 14


def test_pasted_signs_and_quoted_names(blocking_jit):
    text = '`unit price` \N{MULTIPLICATION SIGN}\N{NO-BREAK SPACE}`pi` \N{MINUS SIGN} `a``b"`'
    made = formula(text)
    assert list(made.parameters) == ["unit price", "pi", 'a`b"']
    assert blocking_jit.compile(made)["formula"](2, 3, 4) == 2


@pytest.mark.parametrize("text", ["age > 17 & score > 50", "n == 1 | score == 2", "flag & n > 1"])
def test_a_bare_operator_among_comparisons_is_refused_for_integers_too(text):
    with pytest.raises(CompileError, match="parentheses"):
        formula(text, {"age": "i64", "score": "i64", "n": "i64", "flag": "bool"})


def test_replace_refuses_parameters_that_have_moved(blocking_jit):
    module = blocking_jit.compile(formula("price - discount"))
    with pytest.raises(jitactors.JitError, match="discount"):
        blocking_jit.replace(module, formula("-discount + 2 * price"))
    assert module["formula"](10, 1) == 9
    blocking_jit.replace(module, formula("2 * price - discount"))
    assert module["formula"](10, 1) == 19


def test_a_pickle_from_0_3_0_and_a_new_formula_replace_each_other(blocking_jit):
    old = pickle.loads((Path(__file__).parents[1] / "stored/formula-0.3.0.pickle").read_bytes())
    new = formula("True" if old.result == "bool" else f"0 * ({old._text})", old.parameters)
    module, arguments = blocking_jit.compile(old), [True] * len(old.parameters)
    expected = module["formula"](*arguments)
    blocking_jit.replace(module, new)
    assert module["formula"](*arguments) == (old.result == "bool")
    blocking_jit.replace(module, old)
    assert module["formula"](*arguments) == expected


def test_a_long_sum(blocking_jit):
    text = " + ".join(f"{n}*x" for n in range(2000))
    assert blocking_jit.compile(formula(text), opt=0)["formula"](1) == 1999 * 1000


MISTAKES = [
    ("1 + x^2", 1, 1, r"write x\*\*2"),
    ("x > 1 & y < 2", 1, 5, "parentheses"),
    ("größe + sgn(x)", 1, 9, r"write sign\(x\)"),
    ("erfinv(x)", 1, 1, "no function erfinv; use add"),
    ("sinc(x)", 1, 1, r"sin\(x\) / x if x else 1"),
    ("x / (10^3)", 1, 6, r"write 10\*\*3"),
    ("x > 1 AND y < 2", 1, 7, "write and"),
    ("x <> 1", 1, 3, "write !="),
    ("x BETWEEN 1 and 2", 1, 3, "low <= x <= high"),
    ("x > 1 && y", 1, 7, "write and"),
    ("x \N{LESS-THAN OR EQUAL TO} 1", 1, 3, "write <="),
    ("x\N{SUPERSCRIPT TWO} + 1", 1, 1, r"x\*\*2"),
    ("0,5 * x", 1, 2, "1000.5"),
    ("x if true else y", 1, 6, "write True"),
    ("unit price * 2", 1, 6, "backticks"),
    ("`unit price * 2", 1, 1, "and then a `"),
    ("\N{MICRO SIGN} + \N{GREEK SMALL LETTER MU}", 1, 5, "the same name to Python"),
    ("x in 3", 1, 1, "needs several values"),
    ("sum(x)", 1, 1, r"give one as .f64\[n\]"),
    ("log(x + 1j)", 1, 1, "not defined for complex numbers"),
    ("x +\n  Sinn(x)", 2, 3, "did you mean sin"),
    ("frobnicate(x)", 1, 1, "use add, .*exp"),
    ("np.exp(x)", 1, 1, "write exp alone"),
    ("y * x + x(y + 1)", 1, 9, "to multiply"),
    ("x(x + 1)", 1, 1, "to multiply"),
    ("2 x", 1, 3, r"write 2\*x"),
    ("y + 2x", 1, 5, r"write 2\*x"),
    ("a + b +\n c + (d) e", 2, 10, "an operator or a comma is missing"),
    ("1 + Piecewise(x, x > 0)", 1, 5, "takes pairs"),
    ("2 * lambda * x", 1, 5, "reserves the word lambda"),
    ("y = x + 1", 1, 3, "right-hand side"),
    ("x * (y + 1", 1, 5, "never closed"),
    ("x) + (y", 1, 2, "closes nothing"),
    ("x +", 1, 4, "ends too soon"),
    ("  # nothing", 1, 1, "empty"),
    ("x\0", 1, 2, "not a character"),
    ("x[0]", 1, 1, "a number has no items"),
    ("x @ x", 1, 1, "reduces an array"),
    ("x << 1", 1, 1, "multiply or divide"),
    ("atan2(x)", 1, 1, "takes 2 arguments, not 1"),
    ("round(x, ndigits=2)", 1, 1, "keyword"),
    ("__import__('os').getpid()", 1, 1, "no attributes"),
    ("x + 9**9**9", 1, 5, "too large"),
    pytest.param("x + " + "9" * 400, 1, 5, "too large", id="digits"),
    pytest.param("(" * 5000 + "x" + ")" * 5000, 1, 101, "over 100 deep", id="brackets"),
    pytest.param("-" * 50_000 + "x", 1, 1, "over 2500 deep", id="signs"),
    pytest.param("x+" * 40_000 + "x", 1, 1, "over 2500 deep", id="terms"),
    pytest.param("x" * 100_001, 1, 1, "over 100000 characters", id="length"),
    pytest.param("+".join(f"x{n}" for n in range(256)), 1, 1, "255 parameters", id="names"),
]


@pytest.mark.parametrize(("text", "line", "column", "advice"), MISTAKES)
def test_a_mistake_is_pointed_at(text, line, column, advice):
    with pytest.raises(CompileError, match=advice) as caught:
        formula(text)
    assert (caught.value.line, caught.value.column) == (line, column)


@pytest.mark.parametrize(
    ("text", "advice"),
    [("prise", "did you mean price"), ("price + 2**40", "fit in an i32"), ("price**-1", "-1.0")],
)
def test_mistakes_that_depend_on_types(text, advice):
    with pytest.raises(CompileError, match=advice):
        formula(text, {"price": "i32"})


def test_bad_arguments():
    for arguments in [(b"x",), ("x", ["x"]), ("x", {"x": float})]:
        with pytest.raises(TypeError):
            formula(*arguments)
    with pytest.raises(ValueError, match="use one of bool, i32"):
        formula("x", {"x": "double"})


PIECES = [
    *"xy01 \n()+-*/%&|^~<,.#'\\[]:=\f\t",
    "**",
    "if ",
    " else ",
    "not ",
    "1e999",
    "sin",
    "min",
]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=9).map("".join) | st.text(max_size=6))
@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")
def test_any_text_gives_a_formula_or_a_position(text):
    try:
        assert '@"formula"(' in jitactors.formula(text).ir
    except CompileError as error:
        assert error.line >= 1
        assert error.column >= 1
