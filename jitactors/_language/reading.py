"""From text to Python's syntax tree, with errors that point into the text."""

import ast
import contextlib
import difflib
import keyword
import re
from collections.abc import Iterable
from typing import Any

from .._errors import CompileError

MAX_LENGTH = 100_000
MAX_DEPTH = 2500  # of operations within operations. A sum of n terms is n deep
_MAX_BRACKETS = 100
_SHOWN = 60  # characters on each side of a mistake
_NO_OPERATOR = "an operator or a comma is missing; write 2*x, not 2x"
_WORD = re.compile(r"[\w.]+|[<>=!:]=|\S")
_JOINERS = "if", "else", "and", "or", "not"


class Text:
    """A formula, a kernel's text or a file, which `label` names in errors."""

    def __init__(self, text: str, label: str) -> None:
        if len(text) > MAX_LENGTH:
            raise CompileError(f"the {label} has over {MAX_LENGTH} characters", 1, 1)
        self._lines = re.split(r"\r\n?|\n", text.removeprefix("\ufeff"))
        self._label = label

    @classmethod
    def of_file(cls, lines: list[str], path: str) -> "Text":
        text = cls("", path)
        text._lines = lines
        return text

    def expression(self) -> ast.expr:
        """It is parsed inside parentheses, so that it may be indented and have several lines."""
        self._check_characters()
        self._check_brackets()
        try:
            tree = self._parsed(["(", *self._lines, ")"], "eval")
        except SyntaxError as error:
            raise self._common_mistake() or self._syntax_error(error) from None
        body: ast.expr = tree.body
        return body

    def statements(self) -> list[ast.stmt]:
        """They may all be indented."""
        self._check_characters()
        first = next((each for each in self._lines if each.partition("#")[0].strip()), "")
        is_indented = first[:1].isspace()
        try:
            tree = self._parsed(["if 1:" * is_indented, *self._lines], "exec")
        except SyntaxError as error:
            line = min(max((error.lineno or 2) - 1, 1), len(self._lines))
            message = re.sub(r"line (\d+)", lambda found: f"line {int(found[1]) - 1}", error.msg)
            raise self._error(message, line, max(error.offset or 1, 1)) from None
        return [*tree.body[0].body, *tree.body[1:]] if is_indented else list(tree.body)

    def _parsed(self, lines: list[str], mode: str) -> Any:
        """The first line is ours, and is not counted."""
        level: list[ast.AST] = []
        with contextlib.suppress(RecursionError, MemoryError):
            level = [tree := ast.parse("\n".join(lines), mode=mode)]
        for _ in range(MAX_DEPTH + 2 if level else 0):
            for node in level:
                if hasattr(node, "lineno"):
                    vars(node)["lineno"] -= 1
            if not (level := [e for node in level for e in ast.iter_child_nodes(node)]):
                return tree
        raise self._error(
            f"the {self._label} has operations over {MAX_DEPTH} deep; "
            "group its terms in parentheses",
            1,
            1,
        )

    def _check_characters(self) -> None:
        for number, line in enumerate(self._lines, 1):
            if found := re.search("[\0\ud800-\udfff]", line):
                raise self._error(f"{found[0]!a} is not a character", number, found.end())

    def _check_brackets(self) -> None:
        """Python would blame our parentheses for one of the text's, and gives some no position."""
        opened: list[tuple[int, int]] = []
        for number, line in enumerate(self._lines, 1):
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

    def error_at(self, node: ast.AST, message: str) -> CompileError:
        if not (line := getattr(node, "lineno", 0)):  # a tuple, which includes our parentheses
            return self._error(message, 1, 1)
        before = self._lines[line - 1].encode()[: vars(node)["col_offset"]]
        return self._error(message, line, len(before.decode()) + 1)

    def _error(self, message: str, line: int, column: int) -> CompileError:
        start = max(column - 1 - _SHOWN, 0)
        shown = self._lines[line - 1][start : column + _SHOWN]
        shown = "".join([each if each.isprintable() else " " for each in shown])
        caret = "^".rjust(column - start)
        return CompileError(
            f"{self._label}:{line}:{column}: {message}\n{shown}\n{caret}", line, column
        )


def suggestion(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name.lower()[:100], list(known), 1, 0.75)
    return f"; did you mean {close[0]}?" if close else ""


def _is_value(word: str) -> bool:
    return word not in _JOINERS and (word[0].isalnum() or word[0] in "_.")


def _mistake_in(word: str, follows_a_value: bool) -> str:
    if word == "=":
        return "a formula is only the right-hand side of an assignment; to compare, write =="
    if keyword.iskeyword(word) and word not in (*_JOINERS, "True", "False"):
        return f"Python reserves the word {word}; if it is a name, write {word}_"
    return _NO_OPERATOR if follows_a_value and _is_value(word) else ""
