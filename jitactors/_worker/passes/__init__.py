"""The passes that make a source ready to compile. Every route runs this one list, in this order.

A pass is a file with `applies(source)`, which is quick, and `run(source)`. It may edit the IR,
refuse it, note something in the `Source`, or rule out a route that would get the program wrong. An
edit rules out the direct route by itself, unless the pass has said how that route does without.

`far_references` is not in the list: it follows LLVM's own passes, which would undo it.
"""

from collections.abc import Collection, Sequence
from typing import Protocol

from ..._errors import JitError
from ..._protocol.image import DIRECT, MERGED
from . import (
    argument_probes,
    assembly,
    block_addresses,
    bool_results,
    builtins,
    constants,
    counters,
    data_limit,
    debug_information,
    far_symbols,
    frexp,
    image_base,
    implied_functions,
    inline_from,
    interface,
    linker_options,
    long_doubles,
    lowering,
    namespace_addresses,
    optimised,
    outside_bodies,
    partitioning,
    private_names,
    processor,
    refusals,
    root_chain,
    sharing,
    stack_maps,
    stack_probes,
    startup_sections,
    support,
    tail_calls,
    thread_locals,
    thread_routines,
    unmergeable,
    unwind_tables,
    vector_maths,
    windows_jumps,
    windows_runtime,
)
from .source import Source


class Pass(Protocol):
    """What each file has."""

    def applies(self, source: Source) -> bool: ...

    def run(self, source: Source) -> None: ...


PASSES: Sequence[Pass] = (
    # What the program is
    refusals,
    windows_runtime,
    startup_sections,
    linker_options,
    long_doubles,
    windows_jumps,
    inline_from,
    data_limit,
    assembly,
    stack_maps,
    debug_information,
    frexp,
    # What it needs in order to run in an arena, beside other programs
    argument_probes,
    unwind_tables,
    bool_results,
    tail_calls,
    thread_routines,
    thread_locals,
    block_addresses,
    root_chain,
    image_base,
    private_names,
    support,
    far_symbols,
    builtins,
    # What others see of it, and what its builds have in common
    interface,
    constants,
    sharing,
    # How this build is compiled
    optimised,
    vector_maths,
    implied_functions,
    partitioning,
    namespace_addresses,
    counters,
    lowering,
    stack_probes,
    processor,
    outside_bodies,
    unmergeable,
)
# Code that is pasted from a library meets the rest in the query.
FOR_A_LIBRARY = PASSES[: PASSES.index(optimised)]

# LLVM aborts on IR that has one of these, unless a pass has edited it.
NAMES_TO_PORT = linker_options.NAME, image_base.NAME

_HAVE_A_DIRECT_FORM = stack_probes, processor


def run(source: Source, passes: Sequence[Pass] = PASSES) -> Source:
    """If one refuses the source, this closes it."""
    try:
        for each in passes:
            if each.applies(source):
                edits = source.index.edits
                each.run(source)
                if source.index.edits != edits and each not in _HAVE_A_DIRECT_FORM:
                    source.rule_out(DIRECT)
    except BaseException:
        source.close()
        raise
    return source


def run_together(sources: Collection[Source]) -> None:
    """Run the passes on each source for as long as it may be merged, and close them all.

    Each pass covers all the sources before the next begins, which suits the CPU's caches.
    """
    try:
        for each in PASSES:
            for source in sources:
                try:
                    if MERGED in source.routes and each.applies(source):
                        each.run(source)
                except JitError:  # alone, it is refused again
                    source.rule_out(MERGED)
    finally:
        for source in sources:
            source.close()
