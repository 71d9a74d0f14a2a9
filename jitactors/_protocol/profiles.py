"""The variables through which a profiled program tells the application what is hot."""

# Two words for each function: its heat, and the threshold at which that rings. The application
# writes only thresholds, since a thread that is raising a heat would undo a store to it.
HEAT = "jitactors.heat"
COUNTERS = "jitactors.counters"
HAS_RUNG = "jitactors.has_rung"  # a word that the application clears before it reads the heats
SYMBOLS = HEAT, COUNTERS, HAS_RUNG

MARKED = 1 << 62  # what a threshold is set to when it is reached

# A heat counts instructions run. A function first rings at this many for each that it has, where
# the cost of optimising has a fixed part, and a very large function counts as merely large.
FIRST_RATIO = 300
_FIXED_COST, _LARGEST_COST = 50, 1000


def first_threshold(instructions: int) -> int:
    return FIRST_RATIO * min(instructions + _FIXED_COST, _LARGEST_COST)
