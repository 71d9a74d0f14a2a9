"""The variables through which a profiled program tells the application what is hot."""

HEAT = "jitactors.heat"  # a signed word for each function, which rises to zero
COUNTERS = "jitactors.counters"
HAS_RUNG = "jitactors.has_rung"  # a word that the application clears before it reads the heats
SYMBOLS = HEAT, COUNTERS, HAS_RUNG

HOT = -(1 << 62)  # what a heat is set to when it reaches zero
