"""From text to Python's syntax tree, with errors that point into the text."""

import ast
import keyword
import re

from .._errors import CompileError

MAX_LENGTH = 100_000
MAX_DEPTH = 2500  # of operations within operations. A sum of n terms is n deep
_MAX_BRACKETS = 100
_SHOWN = 60  # characters on each side of a mistake
_TOO_DEEP = f"the formula has operations over {MAX_DEPTH} deep; group its terms in parentheses"
_NO_OPERATOR = "an operator or a comma is missing; write 2*x, not 2x"
_WORD = re.compile(r"[\w.]+|[<>=!:]=|\S")
_JOINERS = "if", "else", "and", "or", "not"


class Text:
    """It is parsed inside parentheses, so that it may be indented and have several lines."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise CompileError(f"the formula has over {MAX_LENGTH} characters", 1, 1)
        self._lines = re.split(r"\r\n?|\n", text)

    def parse(self) -> ast.expr:
        self._check_characters()
        try:
            return ast.parse("\n".join(["(", *self._lines, ")"]), mode="eval").body
        except SyntaxError as error:
            raise self._common_mistake() or self._syntax_error(error) from None
        except (RecursionError, MemoryError):
            raise self.too_deep() from None

    def _check_characters(self) -> None:
        """Python would blame our parentheses for one of the text's, and gives some no position."""
        opened: list[tuple[int, int]] = []
        for number, line in enumerate(self._lines, 1):
            if found := re.search("[\0\ud800-\udfff]", line):
                raise self._error(f"{found[0]!a} is not a character", number, found.end())
            for found in re.finditer(r"[()]", line.partition("#")[0]):
                if found[0] == "(":
                    opened.append((number, found.end()))
                elif opened:
                    opened.pop()
                else:
                    raise self._error("this ')' closes nothing", number, found.end())
                if len(opened) > _MAX_BRACKETS:
                    raise self._error(f"parentheses are over {_MAX_BRACKETS} deep", *opened[-1])
        if opened:
            raise self._error("this '(' is never closed", *opened[-1])
        if not any(line.partition("#")[0].strip() for line in self._lines):
            raise CompileError("the formula is empty", 1, 1)

    def _common_mistake(self) -> CompileError | None:
        """Python's own message for these gives the wrong advice, or the wrong place."""
        follows_a_value = False
        for number, line in enumerate(self._lines, 1):
            for found in _WORD.finditer(line.partition("#")[0]):
                if message := _mistake_in(word := found[0], follows_a_value):
                    return self._error(message, number, found.start() + 1)
                follows_a_value = word == ")" or _is_value(word)
        return None

    def _syntax_error(self, error: SyntaxError) -> CompileError:
        message, line, column = error.msg, (error.lineno or 2) - 1, error.offset or 1
        if "invalid decimal literal" in message:
            message = _NO_OPERATOR
        if line > len(self._lines):
            last = max(n for n, each in enumerate(self._lines, 1) if each.strip())
            return self._error("the formula ends too soon", last, len(self._lines[last - 1]) + 1)
        return self._error(message, max(line, 1), column)

    def too_deep(self) -> CompileError:
        return self._error(_TOO_DEEP, 1, 1)

    def error_at(self, node: ast.expr, message: str) -> CompileError:
        if node.lineno == 1:  # a tuple or a generator, which includes our parentheses
            return self._error(message, 1, 1)
        before = self._lines[node.lineno - 2].encode()[: node.col_offset]
        return self._error(message, node.lineno - 1, len(before.decode()) + 1)

    def _error(self, message: str, line: int, column: int) -> CompileError:
        start = max(column - 1 - _SHOWN, 0)
        shown = self._lines[line - 1][start : column + _SHOWN]
        shown = "".join([each if each.isprintable() else " " for each in shown])
        caret = "^".rjust(column - start)
        return CompileError(f"formula:{line}:{column}: {message}\n{shown}\n{caret}", line, column)


def _is_value(word: str) -> bool:
    return word not in _JOINERS and (word[0].isalnum() or word[0] in "_.")


def _mistake_in(word: str, follows_a_value: bool) -> str:
    if word == "=":
        return "a formula is only the right-hand side of an assignment; to compare, write =="
    if keyword.iskeyword(word) and word not in (*_JOINERS, "True", "False"):
        return f"Python reserves the word {word}; if it is a name, write {word}_"
    return _NO_OPERATOR if follows_a_value and _is_value(word) else ""
