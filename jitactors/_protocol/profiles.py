"""A profile: the array of words through which a tiered program's first build says what it does.

    three words            HAS_RUNG to HAS_NEW_TARGETS
    a record per function  HEAT to LOOP
    counters               of branches, and of the blocks that switches lead to
    sites                  a record for each loop, and for each indirect call

Threads may lose each other's updates, which only blurs the picture. The application never relies on
its store to a word that generated code adds to, since the add could undo it.
"""

from typing import NamedTuple

HAS_RUNG = 0  # the application clears it before it reads the heats
IS_RETIRED = 1  # from then on, the address of an export leads to another program
HAS_NEW_TARGETS = 2  # optimised code has watched an indirect call enough
_FIRST_RECORD = 3

HEAT = 0  # instructions run, roughly
THRESHOLD = 1  # the heat at which the doorbell rings. That sets it to MARKED
ENTRIES = 2
AGE = 3  # the most heat that one frame has gathered in its loops, since the application cleared it
LOOP = 4  # the loop that this frame was last seen in, as the number of its first word
RECORD_SIZE = 5

MARKED = 1 << 62

TURNS, CONTINUATION, LOOP_SIZE = range(3)  # turns since it last reported; code to move up to
PERIOD = 128  # how many turns a loop makes between reports

# An indirect call counts all its calls, and then has this many pairs of an address and a count.
TARGETS = 4
CALL_SIZE = 1 + 2 * TARGETS
CALLS_TO_WATCH = 2000


def record(function: int) -> int:
    """The number of the first word of a function's record."""
    return _FIRST_RECORD + RECORD_SIZE * function


class ProfileOffsets(NamedTuple):
    """The first word of a function's record, of its counters and of its sites."""

    record: int
    counters: int
    sites: int


class Sample(NamedTuple):
    """What the application tells a worker that is to promote something."""

    hot: list[str]
    insisted: list[str]  # those of them that were only inlined before, so have other callers too
    loops: dict[str, int]  # for each function with a frame to move up, its LOOP
    in_first_tier: list[str]  # those of `loops` whose next call would be counted too
    heat: int  # of all its functions in this run
    words: bytes
    addresses: dict[int, str]  # the function that a pointer with each value leads to
    watches: bool  # whether the build should go on counting the indirect calls that it has not seen
