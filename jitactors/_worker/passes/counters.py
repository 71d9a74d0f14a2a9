"""Give a tiered program a profile, and make it call its own functions through slots.

A later build only finds out where everything lies in the first. If the source is partitioned, the
worker that emits a function instruments it, so that this work is shared out too.
"""

from ..._protocol.image import DIRECT, PARTITIONED
from . import block_addresses, sharing
from .source import Source


def applies(source: Source) -> bool:
    return source.unit.tiered


def run(source: Source) -> None:
    from .tiering import instrumentation, sites  # a worker starts sooner without these

    source.rule_out(DIRECT)
    index, graph = source.index, source.call_graph()
    live = [each for each in index.functions() if each in graph.callers and each.is_defined]
    sharing.give_stubs(source, {each.token for each in live})
    counted = [e for e in live if e.name in source.plan.stubbed and not graph.has(e, "naked")]
    source.places, words = sites.places(counted)
    profile = index.fresh_name("profile")
    index.add(f"@{profile} = hidden global [{words} x i64] zeroinitializer")
    source.interface = source.interface._replace(
        profile=profile,
        profiled={each.name: each.size for each in counted},
        is_small=PARTITIONED not in source.routes,
    )
    source.plan = source.plan._replace(
        shared=[*source.plan.shared, profile], calls_through_slots=not source.unit.later
    )
    if source.unit.later:
        return
    for function in counted:  # a live address of a block would mean nothing in a continuation
        for entity, copy in block_addresses.numbered_with_tables(source, function).items():
            if copy is not entity:
                index.edit(entity, after=copy.after, body=copy.body)
    if PARTITIONED not in source.routes:
        instrumentation.instrument(index, profile, source.places)
