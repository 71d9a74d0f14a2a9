"""Tiering: the pass that gives a program its profile, and the edits of one function for each tier.

The first tier    `instrumentation` counts at the function's `sites`, and gives its loops `exits`
A promotion       `counts` writes branch weights, and `guesses` tests for usual callees
A continuation    `continuations` enters a copy at one loop. `variables` decides which of the
                  frame's it copies, by what `escapes` finds out

The constants that tune them are in `_protocol/tiering.py`.
"""

from ...._protocol.image import PARTITIONED
from .. import block_addresses, sharing
from ..source import Source


def add_profile(source: Source) -> None:
    """Give a tiered program a profile, and make it call its own functions through slots.

    A later build only finds out where everything lies in the first. If the source is partitioned,
    the worker that emits a function instruments it, so that this work is shared out too.
    """
    if not source.unit.tiered:
        return
    from . import instrumentation, sites  # a worker starts sooner without these

    index, graph = source.index, source.call_graph()
    live = [each for each in index.functions() if each in graph.callers and each.is_defined]
    sharing.give_stubs(source, {each.token for each in live})
    stubbed = source.plan.stubbed
    counted = [e for e in live if e.name in stubbed and "naked" not in index.attributes(e)]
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
        index.adopt(block_addresses.numbered_with_tables(source, function))
    if PARTITIONED not in source.routes:
        instrumentation.instrument(index, profile, source.places)
