"""Move a tiered module's frames up at a chosen loop, however briefly that runs."""

import contextlib
import cProfile
import unittest.mock

from jitactors._protocol import profiles
from jitactors._protocol.orders import CompileUnit
from jitactors._runtime.loading.profile import LiveProfile
from jitactors._worker.ir.body import Body
from jitactors._worker.llvm.binding import Context
from jitactors._worker.passes import block_addresses
from jitactors._worker.passes.tiering import continuations, exits, instrumentation
from jitactors._worker.passes.tiering.sites import Sites
from jitactors._worker.routes.promoted import Promoter


def loops_of(*sources):
    """Each function and loop at which a frame can move, with a loop whose continuation it takes."""
    promoter = Promoter(Context(), CompileUnit(sources, 3, later=True, tiered=True))
    index = promoter.source.index
    for name, function in promoter.functions.items():
        numbered = block_addresses.numbered_with_tables(promoter.source, function)[function]
        if exits.can_move(index, numbered):
            sites = Sites(body := Body(numbered, index.types), promoter.source.places[name])
            state = exits.FrameState(body, sites.flow, index.layout)
            loops = [word for header, word in sites.loops.items() if state.fields(header)]
            yield from [(name, word, word) for word in loops]
            for first in loops[:1]:
                others = continuations.entries(sites, state, first)[1:]
                yield from [(name, sites.loops[each], first) for each in others]


def profile_of(module):
    return module._module.state.current().program.profile


@contextlib.contextmanager
def held_back():
    """Nothing is hot within the block, but for what `move_at` asks."""
    with unittest.mock.patch.multiple(LiveProfile, review=lambda _: False, needs_review=False):
        yield


async def move_at(jit, module, function, loop, built_for, turns):
    """Build the continuation, and have the loop take it after so many more turns."""
    profile = profile_of(module)
    sample = profile.sample({})._replace(hot=[], loops={function: built_for}, in_first_tier=[])
    move_up = profile.move_up
    with unittest.mock.patch.multiple(
        profile,
        review=lambda: True,
        sample=lambda _: sample,
        move_up=lambda made: move_up({loop: made[loop]}),
    ):
        module._module.state.first_use()
        await jit.wait_idle()
    assert profile.words[loop + profiles.CONTINUATION]
    profile.words[loop + profiles.TURNS] = profiles.PERIOD - 1 - turns


def turns(module, loop):
    return profile_of(module).words[loop + profiles.TURNS]


def has_moved(module, loop):
    """A loop with a continuation no longer starts its count of turns again."""
    return turns(module, loop) >= profiles.PERIOD


def calls_to_continue(source):
    """The calls that Python makes to instrument `f`, and to continue it at its first loop."""
    promoter = Promoter(Context(), CompileUnit((source,), 3, later=True, tiered=True))
    index, places, function = promoter.source.index, promoter.source.places, promoter.functions["f"]
    loop = min(Sites(Body(function, index.types), places["f"]).loops.values())
    with cProfile.Profile() as profile:
        continuations.make(index, function, places["f"], loop, lambda *_: None)
        instrumentation.instrument(index, "profile", places)
    return sum(each.callcount for each in profile.getstats())
