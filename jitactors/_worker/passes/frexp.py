"""Keep `llvm.frexp` to one lane at a time, since LLVM 22.1 aborts on two.

It calls the C library for each lane anyway. Each declaration becomes a function that is never
inlined, so no vectoriser can make such a call either.
"""

from ..ir import instructions, lexer, types
from ..ir.entities import Entity
from ..ir.index import Index
from .source import Source

_PREFIX = "llvm.frexp."


def applies(source: Source) -> bool:
    return any(each.startswith(_PREFIX) for each in source.index.entities)


def run(source: Source) -> None:
    index = source.index
    users, intrinsics = index.functions(), [e for e in index.entities if e.startswith(_PREFIX)]
    tokens = {each: _wrapper(index, index.entities[each]).token for each in intrinsics}
    for function in users:
        if not tokens.keys().isdisjoint(function.references):
            index.edit(function, body=lexer.renamed(function.body, tokens))


def _wrapper(index: Index, intrinsic: Entity) -> Entity:
    result = intrinsic.result_type
    whole, exponents = lexer.split(result[1:].lstrip(), ",")
    if not (lanes := types.lanes(whole)):
        lines = [f"%both = call {result} @{intrinsic.token}({whole} %x)"]
    else:
        lines = _lane_by_lane(index, intrinsic, lanes, whole, exponents.strip())
    name = index.fresh_name(f"f{len(index.entities)}.frexp")
    body = instructions.joined(*lines, f"ret {result} %both")
    wrapper = index.add(f"define internal {result} @{name}({whole} %x) {{{body}")
    index.add_attributes(wrapper, "noinline nounwind willreturn memory(none)")
    return wrapper


def _lane_by_lane(index: Index, intrinsic: Entity, lanes: int, *vectors: str) -> list[str]:
    items = [each[1:-1].partition(" x ")[2] for each in vectors]
    pair, name = f"{{ {', '.join(items)} }}", intrinsic.token.replace(f".v{lanes}", ".")
    declared = index.entities.get(name) or index.add(f"declare {pair} @{name}({items[0]})")
    scalar, lines, parts = _wrapper(index, declared), [], ["poison", "poison"]
    for n in range(lanes):
        lines.append(f"%x{n} = extractelement {vectors[0]} %x, i32 {n}")
        lines.append(f"%r{n} = call {pair} @{scalar.token}({items[0]} %x{n})")
        for k, (vector, item) in enumerate(zip(vectors, items, strict=True)):
            lines.append(f"%r{n}.{k} = extractvalue {pair} %r{n}, {k}")
            lines.append(
                f"%v{n}.{k} = insertelement {vector} {parts[k]}, {item} %r{n}.{k}, i32 {n}"
            )
            parts[k] = f"%v{n}.{k}"
    return [
        *lines,
        f"%half = insertvalue {intrinsic.result_type} poison, {vectors[0]} {parts[0]}, 0",
        f"%both = insertvalue {intrinsic.result_type} %half, {vectors[1]} {parts[1]}, 1",
    ]
