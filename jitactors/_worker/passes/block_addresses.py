"""Let a function that uses computed goto be rebuilt.

The address of a block belongs to one build. If such addresses go only from a table to a jump, as in
most interpreters, each build has a table of its own. If one could be kept anywhere else, they all
become small numbers, which mean the same in every build, and the jump becomes a switch.
"""

import re

from ..._protocol.patterns import pattern
from ..ir import lexer
from ..ir.index import Entity, Index
from ..ir.lexer import NAME

_BLOCK_ADDRESS = pattern(rf"blockaddress\(@({NAME}), (%{NAME})\)")
_JUMP = pattern(r"\n  indirectbr (ptr .*), \[(.*)\].*")
_PASSES_ON = pattern(
    rf"  (%{NAME}) = "
    r"(?:load|getelementptr|phi|select|bitcast|ptrtoint|inttoptr|add|sub|[sz]ext|trunc) "
)
_HARMLESS = pattern(rf"  (?:indirectbr |%{NAME} = icmp )|    #dbg_")
_VALUE = pattern(f"[@%]{NAME}")


def confine(index: Index) -> dict[str, str]:
    """Return the tables that stay with one build, each with its function. All are tokens."""
    users: dict[str, list[Entity]] = {}
    for entity in index.entities.values():
        if "blockaddress(" in entity.after or "blockaddress(" in entity.body:
            for token in dict.fromkeys(
                e[0] for e in _BLOCK_ADDRESS.findall(entity.after + entity.body)
            ):
                users.setdefault(token, []).append(entity)
    if not users:
        return {}
    referrers: dict[str, set[str]] = {}
    for entity in index.entities.values():
        for token in entity.references:
            referrers.setdefault(token, set()).add(entity.token)
    tables = {}
    for token, entities in users.items():
        function = index.entities[token]
        others = [each for each in entities if each is not function]
        if all(_is_table_of(each, token, referrers) for each in others) and not _escapes(
            function, others
        ):
            tables.update({each.token: token for each in others})
        else:
            _number_blocks(function, entities)
            index.is_edited = True
    return tables


def _is_table_of(table: Entity, function: str, referrers: dict[str, set[str]]) -> bool:
    """A variable will do, since `_escapes` counts a store to it."""
    only_blocks = "@" not in _BLOCK_ADDRESS.sub(
        lambda e: "" if e[1] == function else "@", table.after
    )
    return (
        table.is_variable
        and table.is_local
        and only_blocks
        and referrers.get(table.token, {function}) == {function}
    )


def _escapes(function: Entity, tables: list[Entity]) -> bool:
    """Whether anything computed from a block's address is stored, passed or returned."""
    uses: dict[str, list[str]] = {}
    for line in _BLOCK_ADDRESS.sub("@.block", function.body).split("\n"):
        if "%" in line or "@" in line:
            for value in _VALUE.findall(line.partition(" = ")[2] or line):
                uses.setdefault(value, []).append(line)
    unvisited = ["@.block", *["@" + each.token for each in tables]]
    while unvisited:
        for line in uses.pop(unvisited.pop(), ()):
            if found := _PASSES_ON.match(line):
                unvisited.append(found[1])
            elif not _HARMLESS.match(line):
                return True
    return False


def _number_blocks(function: Entity, users: list[Entity]) -> None:
    numbers: dict[str, int] = {}

    def number(found: re.Match[str]) -> str:
        if found[1] != function.token:
            return found[0]
        return f"inttoptr (i64 {numbers.setdefault(found[2], len(numbers) + 1)} to ptr)"

    def switch(found: re.Match[str]) -> str:
        # A phi has an entry for each edge, so there must be as many edges as before.
        labels = lexer.LOCAL.findall(found[2])
        if not labels:
            return "\n  unreachable"
        unused, name = dict(numbers), f"%jitactors.block.{found.start()}"
        cases = "".join(
            f"\n    i64 {unused.pop(label, -n)}, label {label}"
            for n, label in enumerate(labels[1:])
        )
        jump = f"switch i64 {name}, label {labels[0]} [{cases}\n  ]"
        return f"\n  {name} = ptrtoint {found[1]} to i64\n  {jump}"

    for user in users:
        user.set_text(_BLOCK_ADDRESS.sub(number, user.after), _BLOCK_ADDRESS.sub(number, user.body))
    function.set_text(function.after, _JUMP.sub(switch, function.body))
