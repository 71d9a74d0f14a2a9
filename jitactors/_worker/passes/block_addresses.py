"""Let a function that uses computed goto be rebuilt.

The address of a block belongs to one build. If such addresses go only from a table to a jump, as in
most interpreters, each build has a table of its own. If one could be kept anywhere else, they all
become small numbers, which mean the same in every build, and the jump becomes a switch.
"""

from collections.abc import Collection

from ..._protocol.image import MERGED
from ..ir import instructions, lexer
from ..ir.body import Body, Uses
from ..ir.entities import Entity
from .source import Source

_PASS_IT_ON = {"load", "getelementptr", "phi", "select", "add", "sub", *instructions.CASTS}
_KEEP_NOTHING = {*_PASS_IT_ON, "icmp", "indirectbr"}  # a comparison's result is no address
_ANY_ADDRESS = "@.block"


def confine_or_number(source: Source) -> None:
    """Note the tables that stay with their function, and turn all other addresses into numbers."""
    index, users = source.index, dict[str, list[Entity]]()
    for entity in filter(_has_any, index):
        for token in dict(lexer.block_addresses(entity.after + entity.body)):
            users.setdefault(token, []).append(entity)
    if not users:
        return
    source.rule_out(MERGED)
    referrers = index.referrers()
    for token, entities in users.items():
        function = index.entities[token]
        tables = [each for each in entities if each is not function]
        are_its_own = all(_is_table_of(each, token, referrers) for each in tables)
        if are_its_own and not _escapes(function, tables):
            source.tables.update({each.token: token for each in tables})
        else:
            index.adopt(_numbered(function, tables, index.types))


def _has_any(entity: Entity) -> bool:
    return "blockaddress(" in entity.after or "blockaddress(" in entity.body


def _is_table_of(table: Entity, function: str, referrers: dict[str, list[str]]) -> bool:
    """Whether it holds only that function's blocks, for it alone. `_escapes` finds any store."""
    has_only_blocks = "@" not in lexer.with_block_addresses(table.after, function, lambda _: "")
    is_unshared = referrers.get(table.token, [function]) == [function]
    return table.is_variable and table.is_local and has_only_blocks and is_unshared


def _escapes(function: Entity, tables: list[Entity]) -> bool:
    """Whether anything computed from a block's address is stored, passed or returned."""
    text = lexer.with_block_addresses(function.body, function.token, lambda _: _ANY_ADDRESS)
    sources = [_ANY_ADDRESS, *["@" + each.token for each in tables]]
    uses = Uses(Body(function.copy(body=text), ()))
    addresses = uses.computed_from(sources, _PASS_IT_ON)
    return any(each.opcode not in _KEEP_NOTHING for name in addresses for each in uses.of(name))


def numbered_with_tables(source: Source, function: Entity) -> dict[Entity, Entity]:
    """Return copies of a function and of its own tables, with numbers for its blocks' addresses."""
    entities = source.index.entities
    tables = [entities[token] for token, user in source.tables.items() if user == function.token]
    if not (tables or _has_any(function)):
        return {function: function}
    return _numbered(function, tables, source.index.types)


def _numbered(
    function: Entity, others: list[Entity], named_types: Collection[str]
) -> dict[Entity, Entity]:
    """Copies of a function and of the other users of its blocks' addresses, which use numbers."""
    numbers: dict[str, int] = {}

    def with_numbers(text: str) -> str:
        return lexer.with_block_addresses(
            text,
            function.token,
            lambda label: f"inttoptr (i64 {numbers.setdefault(label, len(numbers) + 1)} to ptr)",
        )

    copies = {each: each.mapped(with_numbers) for each in (*others, function)}
    body = Body(copies[function], named_types)
    _jump_by_number(body, {body.name_of(label): number for label, number in numbers.items()})
    copies[function].change(after=body.head, body=body.text())
    return copies


def _jump_by_number(body: Body, numbers: dict[str, int]) -> None:
    nowhere = body.add_block("unreachable").label
    for block in list(body.blocks.values()):
        if (jump := block.terminator).opcode == "indirectbr":
            # A phi has an entry for each edge, so there must be as many edges as before.
            unused, number = dict(numbers), body.fresh()
            cases = "".join(
                f"\n    i64 {unused.pop(label, -position)}, label {label}"
                for position, label in enumerate(jump.successors)
            )
            block.set_terminator(
                f"{number} = ptrtoint {jump.operands[0]} to i64",
                f"switch i64 {number}, label {nowhere} [{cases}\n  ]",
            )
