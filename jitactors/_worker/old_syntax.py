"""LLVM upgrades old bitcode, but not old text. This does what the text of older clangs needs."""

import re

from .outline import NAME, split

# Constant expressions, as LLVM 17 and older print them.
_BINARY = "add|sub|mul|shl|lshr|ashr|and|or|xor|[usf]div|[usf]rem|fadd|fsub|fmul|[if]cmp [a-z]+"
_OTHER = "select|fneg|[zs]ext|fpext|fptrunc|fpto[us]i|[us]itofp"
_KEPT = "trunc|ptrtoint|inttoptr|bitcast|getelementptr"
_FLAGS = "(?: (?:nuw|nsw|exact|inbounds))*"
_RETIRED = re.compile(rf"(?<=[ (])(?!add|sub|xor)(?:{_BINARY}|{_OTHER}){_FLAGS} \(")
_EXPRESSION = re.compile(rf'"[^"]*"|;.*|(?<=[ (])((?:({_BINARY})|{_OTHER}|{_KEPT}){_FLAGS}) \(')
_FUNCTION_BODY = re.compile(rf"^(define .*\{{(?:\n{NAME}:)?)(.*\n(?:.*\n)*?)(?=\}})", re.MULTILINE)
_OLD_INRANGE = re.compile(r'("[^"]*")|(?<=, )inrange(?= i\d)')


def upgraded(text: str) -> str:
    """Every line keeps its number."""
    text = _OLD_INRANGE.sub(lambda found: found[1] or " " * len(found[0]), text)  # only a hint
    return _FUNCTION_BODY.sub(_without_retired_expressions, text) if _RETIRED.search(text) else text


def _without_retired_expressions(function: re.Match[str]) -> str:
    """Compute them with instructions at the function's entry, where a phi can use them too."""
    instructions: list[str] = []
    lines = [
        _hoist(line, instructions) if _RETIRED.search(line) else line
        for line in function[2].split("\n")
    ]
    return function[1] + "".join(instructions) + "\n".join(lines)


def _hoist(line: str, instructions: list[str]) -> str:
    for found in reversed(list(_EXPRESSION.finditer(line))):  # so inner ones come first
        if not found[1]:
            continue
        operands = next(split(line[found.end() :], ""), "")
        rest = line[found.end() + len(operands) :].partition(")")[2]
        if found[2] and len(pair := list(split(operands, ","))) == 2 and pair[1]:
            operands = f"{pair[0]}, {list(split(pair[1], ' '))[-1]}"  # with the type only once
        name = f"%jitactors.constant.{len(instructions)}"
        instructions.append(f" {name} = {found[1]} {operands} ")
        line = line[: found.start()] + name + rest
    return line
