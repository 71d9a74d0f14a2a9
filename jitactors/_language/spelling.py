"""An expression as people type or paste it, and the mistakes that its spelling shows."""

import ast
import keyword
import re
import unicodedata
from collections.abc import Iterator

from .._errors import CompileError
from .reading import MAX_LENGTH, Text

_MAX_BRACKETS = 100
_NO_OPERATOR = "an operator or a comma is missing; write 2*x, not 2x"
_BACKTICKS = "if a name has a space, put it in `backticks`"
# A comment, a quoted name, a string or an unusual character. A quote may lack its end.
_PIECE = re.compile(r"""#.*|`((?:[^`]|``)*)`?|'(?:[^'\\]|\\.)*'?|"(?:[^"\\]|\\.)*"?|[^ -~]""")
_WORD = re.compile(r"\$?[\w.]+|[<>=!:]=|<>|&&|\|\||\S")
_STRINGS_TOGETHER = re.compile(r"(?<=\$)_*\s*\$")
_KEYWORDS = "if", "else", "and", "or", "not", "in", "is", "True", "False", "None"
_PASTED = {
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-"),
    **dict.fromkeys("\u00b7\u00d7\u2217\u2219\u22c5", "*"),
    **dict.fromkeys("\u00f7\u2044\u2215", "/"),
    **dict.fromkeys("\u200b\u2060\ufeff", " "),
}
# What to write for the spellings of SQL, of C and of print.
_INSTEAD = {
    **{word.upper(): word for word in ("and", "or", "not", "in")},
    **dict.fromkeys(("IS", "NULL", "ISNULL"), "x is None for a column, or isnan(x) for a number"),
    **dict.fromkeys(("CASE", "WHEN", "THEN", "?"), "a if condition else b"),
    **dict.fromkeys(("LIKE", "ILIKE"), "x.startswith('a') or x.endswith('z')"),
    **dict.fromkeys("\u2018\u2019\u201c\u201d", "a plain quote"),
    **dict.fromkeys(("<>", "\u2260"), "!="),
    **dict.fromkeys(("DATE", "TIMESTAMP"), "the text alone, such as '2024-01-31'"),
    "BETWEEN": "low <= x <= high",
    "&&": "and",
    "||": "or",
    "!": "not",
    "\u2264": "<=",
    "\u2265": ">=",
    "\u221a": "sqrt(x)",
    "\u221e": "inf",
}
_SUPERSCRIPT = re.compile("[\u00b2\u00b3\u00b9\u2070\u2074-\u207b]")


class QuotedName(ast.Name):
    """A name that was in backticks, and so is never a constant or a function."""


class Expression(Text):
    """A parsed expression, whose tree is `root`. It may be indented, and have several lines."""

    def __init__(self, text: str, label: str, limit: int = MAX_LENGTH) -> None:
        super().__init__(text, label, limit)
        self._quoted: dict[tuple[int, int], str] = {}  # names, by their line and column
        self._code = [self._cleaned(*each) for each in enumerate(self._lines, 1)]
        # The same with each string hidden, so that no check mistakes its contents for code.
        self._bare = [_PIECE.sub(_hidden, each) for each in self._code]
        self._check_brackets()
        self._check_strings()
        try:
            self.root: ast.expr = self._parsed(["(", *self._code, ")"], "eval").body
        except SyntaxError as error:
            raise self._common_mistake() or self._syntax_error(error) from None
        self._check_commas()
        if not all(map(str.isascii, self._bare)):
            self._check_letters()
        for node in ast.walk(self.root) if self._quoted else ():
            if isinstance(node, ast.Name) and (name := self._quoted.get(self._start(node))):
                node.__class__, node.id = QuotedName, name

    def _cleaned(self, number: int, line: str) -> str:
        def clean(found: re.Match[str]) -> str:
            piece = found[0]
            if piece[0] == "`":
                if not found[1] or found.end(1) == found.end():
                    raise self._error("a name must follow, and then a `", number, found.start() + 1)
                self._quoted[number, found.start() + 1] = found[1].replace("``", "`")
                return f" {'_' * len(found[1])} "
            if piece[0] in "#'\"":
                return "" if piece[0] == "#" else piece
            plain = unicodedata.normalize("NFKC", piece)
            is_sign = len(plain) == 1 and plain in " ()[]*+,-./<=>"
            return _PASTED.get(piece, plain if is_sign else piece)

        return _PIECE.sub(clean, line)

    def _start(self, node: ast.expr) -> tuple[int, int]:
        return node.lineno, self._column(node.lineno, node.col_offset)

    def spelling(self, node: ast.Constant) -> str:
        """A number as it was written."""
        line, start = self._start(node)
        return self._code[line - 1][start : start + (node.end_col_offset or 0) - node.col_offset]

    def is_in_parentheses(self, node: ast.expr) -> bool:
        (first, start), last = self._start(node), node.end_lineno or 0
        before = [*self._bare[: first - 1], self._bare[first - 1][:start]]
        after = [self._bare[last - 1][self._column(last, node.end_col_offset or 0) :]]
        after += self._bare[last:]
        return "".join(before).rstrip()[-1:] + "".join(after).lstrip()[:1] == "()"

    def _matches(self, pattern: re.Pattern[str] | str) -> Iterator[tuple[str, int, int]]:
        """The text, the line and the column of each, outside strings."""
        for number, line in enumerate(self._bare, 1):
            for found in re.finditer(pattern, line):
                yield found[0], number, found.start() + 1

    def _check_brackets(self) -> None:
        """Match the parentheses, since Python would blame ours, or give no position."""
        opened: list[list[int]] = []
        for bracket, *place in self._matches("[()]"):
            if bracket == "(":
                opened.append(place)
            elif opened:
                opened.pop()
            else:
                raise self._error("this ')' closes nothing", *place)
            if len(opened) > _MAX_BRACKETS:
                raise self._error(f"parentheses are over {_MAX_BRACKETS} deep", *opened[-1])
        if opened:
            raise self._error("this '(' is never closed", *opened[-1])
        if not any(map(str.strip, self._bare)):
            raise CompileError(f"the {self.label} is empty", 1, 1)

    def _check_strings(self) -> None:
        """Refuse two strings side by side, which Python would join."""
        for text, line, column in self._matches(_STRINGS_TOGETHER):
            message = """a comma is missing; for a quote within a string, write "it's\""""
            raise self._error(message, line, column + len(text) - 1)

    def _check_commas(self) -> None:
        """Refuse `0,5 * x` and `1,000 * x`, which would be two results."""
        for node in self.root.elts[1:] if isinstance(self.root, ast.Tuple) else ():
            line, start = self._start(node)
            if re.search(r"(?<![\w.])[\d.]+,\d$", self._bare[line - 1][: start + 1][-40:]):
                message = "write a number as 1000.5; for two results, put a space after the comma"
                raise self._error(message, line, start)

    def _check_letters(self) -> None:
        seen: dict[str, str] = {}
        for word, *place in self._matches(r"[^\s!-/:-@[-^`{-~]+"):
            if (other := seen.setdefault(unicodedata.normalize("NFKC", word), word)) != word:
                message = f"{other!a} and {word!a} are the same name to Python; rename one"
                raise self._error(message, *place)

    def _common_mistake(self) -> CompileError | None:
        """Find a mistake for which Python would give the wrong advice, or the wrong place."""
        found = list(self._matches(_WORD))
        words = ["(", *[word for word, _, _ in found], ")"]
        for number, (_, *place) in enumerate(found):
            if message := _mistake_in(*words[number : number + 3]):
                return self._error(message, *place)
        return None

    def _syntax_error(self, error: SyntaxError) -> CompileError:
        message, line, column = error.msg, (error.lineno or 2) - 1, error.offset or 1
        if "invalid decimal literal" in message:
            message = _NO_OPERATOR
        if line > len(self._lines):
            line = max(n for n, each in enumerate(self._lines, 1) if each.strip())
            message, column = f"the {self.label} ends too soon", len(self._lines[line - 1]) + 1
        return self._error(message.partition(" (detected")[0], max(line, 1), column)


def _hidden(found: re.Match[str]) -> str:
    return "$".ljust(len(found[0]), "_") if found[0][0] in "'\"" else found[0]


def _is_value(word: str) -> bool:
    return word not in _KEYWORDS[:-3] and (word[0].isalnum() or word[0] in "_.$")


def _mistake_in(before: str, word: str, after: str) -> str:
    follows_a_value = before in ")]" or _is_value(before)
    # A name may be `date` or `case`, unless it stands beside another value.
    is_misplaced = follows_a_value or _is_value(after) or not word.isalpha()
    if is_misplaced and word not in _KEYWORDS and word.upper() in _INSTEAD:
        is_a_name = not follows_a_value and after.upper() in _INSTEAD and after != "NULL"
        return "" if is_a_name else f"Python has no {word}; write {_INSTEAD[word.upper()]}"
    if before + word + after == "(*)":
        return "to count rows, write count()"
    if word == "=":
        return "a formula is only the right-hand side of an assignment; to compare, write =="
    if _SUPERSCRIPT.search(word):
        return "write a power with **, as in x**2"
    if keyword.iskeyword(word) and word not in _KEYWORDS:
        return f"Python reserves the word {word}; if it is a name, write `{word}`"
    if follows_a_value and _is_value(word) and word[0] != ".":
        return _NO_OPERATOR + f"; {_BACKTICKS}" * (before.isidentifier() and word[0] != "$")
    return ""
