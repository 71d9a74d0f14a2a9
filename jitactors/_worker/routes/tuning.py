"""The constants that decide how a large source is cut up. Sizes are in estimated instructions."""

MOST_TO_COPY = 140  # of a function, to its callers' partitions. LLVM then decides what to inline
MOST_TEXT_OF_A_COPIED_CONSTANT = 1 << 15  # in bytes, since each partition that uses it parses it

# A partition of this size takes LLVM about three seconds at O2. Smaller ones lose more inlining,
# and repeat more work. That is worth some of each only while a module has few of them.
PARTITION = 20_000
FEW_PARTITIONS, PARTITION_IF_FEW = 16, 14_000
SLICE = 3000  # LLVM takes about a third of a second to generate so much code

LARGEST_WRAPPER = 30  # with all that is inlined into it; below LLVM's own threshold
MOST_BYTES_OF_A_WRAPPERS_FRAME = 256  # or a recursive caller would need far more stack
