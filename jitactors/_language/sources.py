"""Finds the source of a live function, and checks that it is what the function was made from."""

import ast
import contextlib
import dis
import inspect
import linecache
import re
import tokenize
import types
from collections.abc import Iterator

from .._errors import CompileError
from .reading import Text, parse

# What differs between a function that is compiled in its file and one that is compiled alone.
_INCIDENTAL = re.compile("RESUME|PUSH_NULL|PRECALL|COPY_FREE|EXTENDED|NOP|RETURN|KW_|JUMP_")


def read(function: types.FunctionType) -> tuple[ast.FunctionDef, Text]:
    """Parse a function, and number its lines as in its file."""
    code = function.__code__
    for _ in range(2):  # the file may have been edited and imported again since it was read
        lines = linecache.getlines(code.co_filename, function.__globals__)
        with contextlib.suppress(SyntaxError, tokenize.TokenError, IndentationError, IndexError):
            for node in _candidates(code, lines):
                if _is_source_of(node, code):
                    return _as_def(node), Text.of_file(lines, code.co_filename)
        linecache.checkcache(code.co_filename)
    if lines:
        raise CompileError(
            f"{code.co_filename} has been edited since {function.__name__} was defined; import it "
            "again, or restart",
            code.co_firstlineno,
        )
    raise CompileError(
        f"Python has no source for {function.__name__}, as for any function from exec() or a "
        "plain prompt; pass its text to jitactors.kernel()"
    )


def _candidates(code: types.CodeType, lines: list[str]) -> Iterator[ast.FunctionDef | ast.Lambda]:
    if code.co_name == "<lambda>":
        tree = parse("".join(lines))
    else:
        block = inspect.getblock(lines[code.co_firstlineno - 1 :])
        head = "if 1:\n" if block[0][0].isspace() else ""
        tree = parse("\n" * (code.co_firstlineno - 1 - bool(head)) + head + "".join(block))
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno:
            yield node
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == code.co_name:
            if isinstance(node, ast.AsyncFunctionDef):
                raise CompileError(f"{node.name} is async, and a kernel cannot wait", node.lineno)
            yield node


def _as_def(node: ast.FunctionDef | ast.Lambda) -> ast.FunctionDef:
    if isinstance(node, ast.FunctionDef):
        return node
    made = parse("def function(): return").body[0]
    assert isinstance(made, ast.FunctionDef)
    made.args, made.body = node.args, [ast.copy_location(ast.Return(node.body), node.body)]
    return ast.copy_location(made, node)


def _is_source_of(node: ast.FunctionDef | ast.Lambda, code: types.CodeType) -> bool:
    if any(isinstance(each, ast.Nonlocal) for each in ast.walk(node)):
        return True  # it cannot be compiled alone, and will be refused
    statement = ast.copy_location(ast.Expr(node), node) if isinstance(node, ast.Lambda) else node
    made = compile(ast.Module([statement], []), code.co_filename, "exec", dont_inherit=True)
    # pytest rewrites an assert, and -O removes it.
    asserts = [each for each in ast.walk(node) if isinstance(each, ast.Assert)]
    ignored = {n for each in asserts for n in range(each.lineno, (each.end_lineno or 0) + 1)}
    codes = [each for each in made.co_consts if isinstance(each, types.CodeType)]
    return _steps(code, ignored) in [_steps(each, ignored) for each in codes]


def _steps(code: types.CodeType, ignored: set[int]) -> set[object]:
    """A code object's parameters, and each instruction with its place in the file."""
    found: set[object] = {code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]}
    for each in dis.get_instructions(code):
        line, _, column, _ = each.positions or (None,) * 4
        is_jump = each.opcode in dis.hasjrel or isinstance(each.argval, types.CodeType)
        is_none = each.opname == "LOAD_CONST" and each.argval is None
        if line and not (line in ignored or is_none or _INCIDENTAL.match(each.opname)):
            action = "LOAD" if each.opname.startswith("LOAD") else each.opname.replace("WARD", "")
            found.add((action, is_jump or repr(each.argval), line, column))
    return found
