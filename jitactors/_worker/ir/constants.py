"""Constant expressions, and how to compute them at a function's entry, where a phi can use them."""

import itertools
from collections.abc import Callable

from ..._protocol.patterns import pattern
from . import instructions, lexer

_BINARY = "add|sub|mul|shl|lshr|ashr|and|or|xor|[usf]div|[usf]rem|fadd|fsub|fmul|[if]cmp [a-z]+"
_RETIRED = "select|fneg|[zs]ext|fpext|fptrunc|fpto[us]i|[us]itofp"
_KEPT = "trunc|ptrtoint|ptrtoaddr|inttoptr|bitcast|addrspacecast|getelementptr|splat"
_FLAGS = r"(?: (?:nuw|nsw|nusw|exact|inbounds))*"
# The constant expressions that LLVM 17 and older print, and newer ones refuse.
RETIRED = pattern(rf"(?<=[ (])(?!add|sub|xor)(?:{_BINARY}|{_RETIRED}){_FLAGS} \(")
_OPERATOR = pattern(rf"(?<=[ (])((?:({_BINARY})|{_RETIRED}|{_KEPT}){_FLAGS}) $")
_BRACKET = pattern(r"(<\{|\}>|[][(){}<>])")
_PHI = pattern(r"\s*\S+ = phi (?:(?:fast|n[a-z]+|arcp|contract|afn|reassoc) )*")
_LONGEST_OPERATOR = 80
_SUBTRACTION = pattern(rf"\bsub{_FLAGS} \(")
_ADDRESS = pattern(rf"ptr (?:dso_local_equivalent |no_cfi )?@({lexer.NAME})")


def subtracted(text: str) -> list[str]:
    """The token of each global whose address a constant subtracts."""
    return [
        token
        for found in (_SUBTRACTION.finditer(text) if "sub " in text else ())
        for operand in itertools.islice(lexer.split(text[found.end() :], ","), 1, 2)
        for token in _ADDRESS.findall(operand)
    ]


class ConstantHoister:
    """Turns the constant expressions of one function, in escaped text, into instructions."""

    def __init__(self, *texts: str) -> None:
        """The names of its instructions differ from all in these texts."""
        self._prefix = lexer.fresh_prefix(*texts)
        self._results: dict[str, str] = {}
        self.instructions: list[str] = []

    def let(self, operation: str) -> str:
        if operation not in self._results:
            self._results[operation] = name = f"{self._prefix}{len(self.instructions)}"
            self.instructions.append(f"{name} = {operation}")
        return self._results[operation]

    def with_globals(self, instruction: str, compute: Callable[[str, bool], str | None]) -> str:
        """Use the result of the operation `compute(token, is_called)` for a global that has one."""

        def use(token: str, is_called: bool) -> str:
            operation = compute(token, is_called)
            return self.let(operation) if operation else "@" + token

        text = lexer.with_globals(instruction, use)
        return self.hoist(text, lambda _: False) if self._prefix in text else text

    def hoist(self, line: str, wanted: Callable[[str], object]) -> str:
        """Replace each constant expression that is `wanted`, and each constant around one."""
        levels: list[list[str]] = [[]]  # the pieces so far within each open bracket
        for piece in _BRACKET.split(line):
            if piece in ("(", "[", "{", "<", "<{"):
                levels.append([piece])
            elif piece in (")", "]", "}", ">", "}>") and len(levels) > 1:
                group = "".join(levels.pop()) + piece
                levels[-1].append(self._group(levels, group, line, wanted))
            else:
                levels[-1].append(piece)
        return "".join(map("".join, levels))

    def _group(
        self, levels: list[list[str]], group: str, line: str, wanted: Callable[[str], object]
    ) -> str:
        outer = levels[-1]
        if group[0] == "(":
            if (
                self._prefix in group
                and outer[-1] == " "
                and "".join(outer[-3:-2]).endswith(" inrange")
            ):
                outer[-3:] = [outer[-3].removesuffix("inrange")]  # no instruction has this hint
            before = outer[-1]
            found = _OPERATOR.search(" " + before[-_LONGEST_OPERATOR:])
            if not (found and (self._prefix in group or wanted(" " + found[0] + group))):
                return group
            outer[-1] = before[: -len(found[0])]
            if found[1] == "splat":
                kind = _type_before(levels, line)
                return self._aggregate(kind, [group[1:-1]] * int(kind[1:].partition(" ")[0]))
            return self._expression(found[1], bool(found[2]), group[1:-1])
        is_phi_pair = group[0] == "[" and len(levels) == 1 and _PHI.match(line)
        is_bundle = group.startswith('[ "')
        if self._prefix not in group or is_phi_pair or is_bundle:
            return group
        fields = list(lexer.split(group[2 if group[:2] == "<{" else 1 :], ","))
        return self._aggregate(_type_before(levels, line), fields)

    def _expression(self, operator: str, is_binary: bool, operands: str) -> str:
        if is_binary and len(pair := list(lexer.split(operands, ","))) == 2 and pair[1]:
            _, *words = lexer.words(pair[1])  # an instruction has the type only once
            value = itertools.dropwhile(lambda word: word[0] == "(", words)
            operands = f"{pair[0]}, {' '.join(value)}"
        return self.let(f"{operator} {operands}")

    def _aggregate(self, kind: str, fields: list[str]) -> str:
        is_vector = kind[0] == "<" and kind[1] != "{"
        operator, index_type = ("insertelement", "i32 ") if is_vector else ("insertvalue", "")
        value = "poison"
        for number, field in enumerate(fields):
            value = self.let(f"{operator} {kind} {value}, {field}, {index_type}{number}")
        return value

    def prepend(self, body: str) -> str:
        return lexer.at_entry(body, instructions.joined(*self.instructions))


def _type_before(levels: list[list[str]], line: str) -> str:
    """The type of the constant that comes next."""
    if len(levels) == 2 and levels[1][0] == "[" and (phi := _PHI.match(line)):
        return next(lexer.words(line[phi.end() :]))
    first = 1 if len(levels) > 1 else 0
    operand = [*lexer.split("".join(levels[-1][first:]) + "?", ",")][-1]
    candidates = [each for each in lexer.words(operand) if each[0] in "<{[%"]
    return candidates[-1]
