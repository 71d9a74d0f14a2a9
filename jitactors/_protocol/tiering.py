"""The constants that tune tiering, with the reason for each. Sizes are in instructions.

Those that native code depends on are in `profiles`.
"""

# Heat is in instructions run, which the first tier guesses from the length of their text.
BYTES_OF_AN_INSTRUCTION = 50
HEAT_OF_A_CALL = 10  # for the caller, since inlining the call is much of the gain
MOST_HEAT_AT_ONCE = 60  # little of a long function runs in one call, or in one turn of a loop
MOST_BLOCKS_WEIGHED = 12  # for one turn of a loop, for the same reason

# When a function is hot. The ratios are of its heat to its `cost`.
FIRST_RATIO = 300  # at which it first rings
# However much else has run. By then it has taken about as long at O0 as LLVM needs to optimise it.
RATIO_THAT_ALWAYS_PAYS = 100_000
# Between those, its ratio must be this share of all that the program has run at O0. So one of 100
# instructions needs 1% of the work.
SHARE_OF_ALL_HEAT = 6e-5
# Once a build is due, it takes those that are this many times short of hot. Each further build
# would optimise its own copies of the small functions again.
HEAD_START = 24

# Which functions are copied to their callers, for LLVM to inline: a tiny one; a small one that has
# been called often; and one of medium size, if it is hot too.
TINY, MEDIUM = 15, 400
OFTEN = 300

# What a profile is trusted to say. With fewer counts, LLVM's own estimates are as good.
LEAST_ENTRIES = 100  # of a function, unless it is hot
LEAST_BRANCHES = 8  # taken at one place
LEAST_CALLS_TO_GUESS = 50  # from an indirect call to one target
LEAST_SHARE_TO_GUESS = 0.3  # of the calls that earlier guesses leave, or the test costs too much
CALLS_THAT_NEED_NO_WATCH = 200  # at an indirect call. By then its usual targets are known

# Continuations
# A function below this size is most likely one loop after another. Its frame has yet to reach the
# later ones, so the profile must not make them look cold.
LARGEST_KERNEL = 2000
MOST_LIVE_VALUES = 512  # or the code that hands them over could grow with the function's square
MOST_WAYS_IN = 64  # for the same reason, since each loop's entry loads its own values
MOST_LINES_TO_PEEL = 3000  # of the loops around a moving frame, which are compiled twice
MOST_BYTES_TO_COPY = 1024  # of one variable, since both frames are on the stack at once
MOST_PAIRS_KEPT_APART = 128  # of variables, since LLVM searches these hints at each access
LARGEST_CALLEE_TO_FOLLOW = 400  # an address into. LLVM would not inline a larger one


def cost(size: int) -> int:
    """The cost of optimising a function: a fixed part and its size, up to that of a large one."""
    return min(size + 50, 1000)


def patience(size: int) -> int:
    """The heat after which a frame gets a continuation, which is a fifth of the time to build one.

    A frame that has looped for long will probably go on for as long again.
    """
    return 25_000 * (size + 200)
