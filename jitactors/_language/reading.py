"""From text to Python's syntax tree, with errors that point into the text."""

import ast
import contextlib
import difflib
import re
from collections.abc import Iterable, Iterator
from typing import Any

from .._errors import CompileError
from .types import Refused

MAX_LENGTH = 100_000
MAX_DEPTH = 2500  # of operations within operations. A sum of n terms is n deep
PRELUDE = "<prelude>"  # the label of our own text
_SHOWN = 60  # characters on each side of a mistake
_MOST_RETRIES = 20


def parse(source: str, mode: str = "exec") -> Any:
    """`ast.parse`, which on CPython 3.11 fails if the collector lets another thread parse."""
    for _ in range(_MOST_RETRIES):
        with contextlib.suppress(SystemError):
            return ast.parse(source, mode=mode)
    return ast.parse(source, mode=mode)


class Text:
    """A formula, a kernel's text or a file, which `label` names in errors."""

    def __init__(self, text: str, label: str, limit: int = MAX_LENGTH) -> None:
        if len(text) > limit:
            raise CompileError(f"the {label} has over {limit} characters", 1, 1)
        self._lines = re.split(r"\r\n?|\n", text.removeprefix("\ufeff"))
        self._code = self._lines  # as Python parses them, character for character
        self.label = label
        for number, line in enumerate(self._lines, 1):
            if found := re.search("[\0\ud800-\udfff]", line):
                raise self._error(f"{found[0]!a} is not a character", number, found.end())

    @classmethod
    def of_file(cls, lines: list[str], path: str) -> "Text":
        text = cls("", path)
        text._lines = text._code = lines
        return text

    def statements(self) -> list[ast.stmt]:
        """Parse the text as statements, which may all be indented."""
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
        """Parse some lines, and check their depth. The first is ours, and is not counted."""
        level: list[ast.AST] = []
        with contextlib.suppress(RecursionError, MemoryError):
            level = [tree := parse("\n".join(lines), mode)]
        for _ in range(MAX_DEPTH + 2 if level else 0):
            for fields in map(vars, level):
                if "lineno" in fields:
                    fields["lineno"] -= 1
                    fields["end_lineno"] -= 1
            parents = [each for each in level if type(each) is not ast.Constant]
            if not (level := [e for node in parents for e in ast.iter_child_nodes(node)]):
                return tree
        message = f"has operations over {MAX_DEPTH} deep; group its terms in parentheses"
        raise self._error(f"the {self.label} {message}", 1, 1)

    def _column(self, line: int, offset: int) -> int:
        """The number of characters before a byte of a line."""
        code = self._code[line - 1]
        return offset if code.isascii() else len(code.encode()[:offset].decode())

    def error_at(self, node: ast.AST, message: str) -> CompileError:
        if not (line := getattr(node, "lineno", 0)):  # a tuple, which includes our parentheses
            return self._error(message, 1, 1)
        return self._error(message, line, self._column(line, vars(node)["col_offset"]) + 1)

    @contextlib.contextmanager
    def blamed(self, node: ast.AST) -> Iterator[None]:
        """Turn a Refused into a CompileError, at this node unless it has one of its own."""
        try:
            yield
        except Refused as error:
            if self.label == PRELUDE:  # the user's call is to blame
                raise Refused(*error.args) from None
            raise self.error_at(error.node or node, str(error)) from None

    def _error(self, message: str, line: int, column: int) -> CompileError:
        start = max(column - 1 - _SHOWN, 0)
        shown = self._lines[line - 1][start : column + _SHOWN]
        shown = "".join([each if each.isprintable() else " " for each in shown])
        caret = "^".rjust(column - start)
        where = f"{self.label}:{line}:{column}"
        return CompileError(f"{where}: {message}\n{shown}\n{caret}", line, column)


def suggestion(name: str, known: Iterable[str]) -> str:
    by_lower = {each.lower(): each for each in known}
    close = difflib.get_close_matches(name.lower()[:100], list(by_lower), 1, 0.75)
    return f"; did you mean {by_lower[close[0]]}?" if close else ""
