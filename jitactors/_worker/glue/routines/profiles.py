"""What the first tier calls. `_protocol/profiles.py` describes the words.

A guard may leave any of the public routines at any instruction.
"""

from __future__ import annotations

from ...._language.primitives import (
    address_of,
    at,
    atomic,
    inline,
    load_acquire,
    store_release,
    unlikely,
)
from ...._platform.records import Record, Words
from ...._protocol import glue_keys, profiles
from ...._protocol.profiles import AGE, CONTINUATION, ENTRIES, HEAT, LOOP, THRESHOLD, TURNS
from . import core

PREFIX = glue_keys.PROFILING


class _Target(Record):
    address: int
    count: int


def enter(profile: Words, first: int, step: int) -> None:
    record = at(Words, address_of(profile[first]))
    record[ENTRIES] += 1
    _warm(profile, record, step)


def turn(profile: Words, first: int, step: int, site: int, age: Words) -> bool:
    """Return whether the loop has a continuation. A frame that cannot move has no `age`."""
    record, loop = at(Words, address_of(profile[first])), at(Words, address_of(profile[site]))
    if load_acquire(loop[CONTINUATION]):
        return True  # the turns stay past the period, so the next frame comes here at once
    loop[TURNS] = 0
    if age:
        age[0] = grown = age[0] + step
        if grown >= record[AGE]:
            record[LOOP] = site
            store_release(record[AGE], grown)
    _warm(profile, record, step)
    return False


@inline
def _warm(profile: Words, record: Words, step: int) -> None:
    record[HEAT] = heat = record[HEAT] + step
    if unlikely(heat >= record[THRESHOLD]):
        _store_and_ring(profile, at(Words, address_of(record[THRESHOLD])), profiles.MARKED)


def _store_and_ring(profile: Words, word: Words, news: int) -> None:
    """If a guard left this halfway, the owner would never hear of the program again."""
    word[0] = news
    if not atomic("xchg", profile[profiles.HAS_RUNG], 1):
        core.ring(profile)


def call(site: Words, address: int) -> None:
    """Count an indirect call, in Misra and Gries's summary.

    A target that has no pair takes one from each count, and then takes a pair whose count is zero.
    So the counts never overstate, and a new favourite displaces an old one.
    """
    site[0] += 1
    targets = at(_Target, address_of(site[1]))
    for index in range(profiles.TARGETS):
        if targets[index].address == address:
            targets[index].count += 1
            return
    for index in range(profiles.TARGETS):
        if (target := targets[index]).count <= 0:
            target.address, target.count = address, 1
            return
        target.count -= 1


def watch(site: Words, address: int, profile: Words) -> None:
    """The same, for optimised code, which stops once any site has been watched enough."""
    if site[0] >= profiles.CALLS_TO_WATCH:
        _store_and_ring(profile, at(Words, address_of(profile[profiles.HAS_NEW_TARGETS])), 1)
    else:
        call(site, address)
