"""Cut an optimised partition into slices, so that many workers can generate its code.

Code generation sees one function at a time. So unlike a smaller partition, a slice loses nothing.
"""

from ..ir import lexer, pieces
from ..ir.entities import HIDDEN, Entity
from ..ir.index import Index
from . import tuning


def cut(printed: str, prefix: str) -> list[str]:
    """Return the text of each slice, largest first, or none if the partition is best left whole.

    Local symbols get names that start with `prefix`, to link by.
    """
    slices = _grouped(index := Index(printed))
    implied = [index.entities[token] for each in index.functions() for token in each.implied]
    if len(slices) == 1 or any(each.is_local for each in implied):  # attributes keep its old name
        return []
    for entity in index.entities.values():
        if entity.is_local:
            index.rename(entity, prefix + entity.name)
            index.relink(entity, "", HIDDEN)
    slices.sort(key=lambda own: -sum(each.size for each in own))
    cutter = pieces.Cutter(index)
    return [cutter.text([*own, *_declarations(index, own)]) for own in slices]


def _grouped(index: Index) -> list[list[Entity]]:
    """Group functions in the text's order, so that neighbours stay near. Data joins the first."""
    slices: list[list[Entity]] = [[]]
    places, size = dict[str, list[Entity]](), 0
    for function in [each for each in index.functions() if each.is_defined]:
        if size and size + function.size > tuning.SLICE:
            slices.append([])
            size = 0
        places[function.token], size = slices[-1], size + function.size
        slices[-1].append(function)
    for entity in index.entities.values():
        if entity.is_defined and not (entity.is_function or entity.is_special):
            places.get(_host(index, entity), slices[0]).append(entity)
    return slices


def _host(index: Index, entity: Entity) -> str:
    """The token of the function that it must be defined beside, if there is one."""
    if entity.is_variable:
        return next((function for function, _ in lexer.block_addresses(entity.after)), "")
    target = index.entities[next(iter(entity.references))]
    return target.token if target.is_function else _host(index, target)


def _declarations(index: Index, own: list[Entity]) -> list[Entity]:
    """Return a declaration of everything else that these use."""
    found = {each.token: each for each in own}
    for user in (used := list(own)):
        for token in [each for each in user.references if each not in found]:
            found[token] = entity = index.entities[token]
            if entity.is_defined or entity.kind == "define":
                entity = pieces.declaration(index.aliasee(entity)).copy(
                    token=token, scope=entity.scope
                )
            used.append(entity)
    return used[len(own) :]
