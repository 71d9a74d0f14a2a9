"""The constants that tune tiering, with the reason for each. Sizes are in instructions.

Those that native code depends on are in `profiles`.
"""

# Heat is in instructions run, which the first tier guesses from the length of their text.
BYTES_OF_AN_INSTRUCTION = 50
HEAT_OF_A_CALL = 10  # for the caller, since inlining the call is much of the gain
MOST_HEAT_AT_ONCE = 60  # little of a long function runs in one call, or in one turn of a loop
MOST_BLOCKS_WEIGHED = 12  # for one turn of a loop, for the same reason

# What a profile is trusted to say. With fewer counts, LLVM's own estimates are as good.
LEAST_ENTRIES = 100  # of a function, unless it is hot
LEAST_BRANCHES = 8  # taken at one place
LEAST_CALLS_TO_GUESS = 50  # from an indirect call to one target
LEAST_SHARE_TO_GUESS = 0.3  # of the calls that earlier guesses leave, or the test costs too much
CALLS_THAT_NEED_NO_WATCH = 200  # at an indirect call. By then its usual targets are known

# Continuations
MOST_LIVE_VALUES = 512  # or the code that hands them over could grow with the function's square
MOST_WAYS_IN = 64  # for the same reason, since each loop's entry loads its own values
MOST_LINES_TO_PEEL = 3000  # of the loops around a moving frame, which are compiled twice
MOST_BYTES_TO_COPY = 1024  # of one variable, since both frames are on the stack at once
MOST_PAIRS_KEPT_APART = 128  # of variables, since LLVM searches these hints at each access
LARGEST_CALLEE_TO_FOLLOW = 400  # an address into. LLVM would not inline a larger one
