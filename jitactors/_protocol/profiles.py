"""The variables through which a profiled program tells the application what is hot."""

HEAT = "jitactors.heat"  # a signed word for each function, which rises to zero
COUNTERS = "jitactors.counters"
HAS_RUNG = "jitactors.has_rung"  # a word that the application clears before it reads the heats
SYMBOLS = HEAT, COUNTERS, HAS_RUNG

HOT = -(1 << 62)  # what a heat is set to when it reaches zero

# A heat counts instructions run. A function first rings at this many for each that it has, where
# the cost of optimising has a fixed part, and a very large function counts as merely large.
FIRST_RATIO = 300
_FIXED_COST, _LARGEST_COST = 50, 1000


def first_heat(instructions: int) -> int:
    return -FIRST_RATIO * min(instructions + _FIXED_COST, _LARGEST_COST)
