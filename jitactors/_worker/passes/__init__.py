"""The passes that make a source ready to compile. Every route runs this one list, in this order.

A pass is a function of the `Source`, and is quick when it has nothing to do. It may edit the IR,
refuse it, note something in the `Source`, or rule out a route that would get the program wrong.

`far_references` is not in the list: it follows LLVM's own passes, which would undo it.
"""

from collections.abc import Callable, Collection, Sequence

from ..._errors import JitError
from ..._protocol.image import MERGED
from . import (
    abi,
    block_addresses,
    interface,
    libraries,
    namespaces,
    optimiser,
    private_names,
    processor,
    refusals,
    routing,
    sharing,
    stack_probes,
    threads,
    tiering,
    vector_maths,
    windows,
    workarounds,
)
from .source import Source

Pass = Callable[[Source], None]

# Code that is pasted from a library has had only these. It meets the rest in the query.
FOR_A_LIBRARY: Sequence[Pass] = (
    # What the program is
    refusals.refuse_unfit_symbols,
    windows.link_static_runtime,
    refusals.refuse_loader_sections,
    workarounds.drop_linker_options,
    windows.refuse_long_doubles,
    windows.jump_without_unwinding,
    libraries.paste_functions,
    refusals.refuse_too_much_data,
    routing.keep_assembly_together,
    routing.keep_one_stack_map,
    optimiser.drop_debug_information,
    workarounds.wrap_frexp,
    # What it needs in order to run in an arena, beside other programs
    stack_probes.probe_large_arguments,
    abi.add_unwind_tables,
    abi.extend_bool_results,
    workarounds.mend_tail_calls,
    threads.wrap_routines,
    threads.lower_thread_locals,
    block_addresses.confine_or_number,
    sharing.share_root_chain,
    windows.define_image_base,
    private_names.rename_locals,
    interface.note_support,
    abi.let_declarations_be_far,
    optimiser.mark_non_builtins,
    # What others see of it, and what its builds have in common
    interface.note_interface,
    optimiser.make_constants,
    sharing.share_globals,
)
PASSES: Sequence[Pass] = (
    *FOR_A_LIBRARY,
    # How this build is compiled
    optimiser.skip_if_optimised,
    vector_maths.offer_routines,
    optimiser.keep_implied_functions,
    routing.rule_out_partitions,
    namespaces.hide_addresses,
    tiering.add_profile,
    optimiser.require_lowering,
    routing.rule_out_direct,  # each pass after it says whether that route can do without its edits
    stack_probes.probe_frames,
    processor.retarget,
    namespaces.forbid_outside_bodies,
    routing.rule_out_merging,
)

# LLVM aborts on IR that has one of these, unless a pass has edited it.
NAMES_TO_PORT = workarounds.LINKER_OPTIONS, windows.IMAGE_BASE


def run(source: Source, passes: Sequence[Pass] = PASSES) -> Source:
    """Run the passes on a source, and return it. If one refuses the source, this closes it."""
    try:
        for each in passes:
            each(source)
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
                    if MERGED in source.routes:
                        each(source)
                except JitError:  # alone, it is refused again
                    source.rule_out(MERGED)
    finally:
        for source in sources:
            source.close()
