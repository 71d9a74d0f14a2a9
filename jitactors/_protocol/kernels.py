"""What a kernel's code and its run-time routines agree on. _worker/glue/kernels.ll has those."""

from .glue_keys import KERNEL_RUNTIME, RUNTIME

SIGNATURE = "jitactors.signature"  # the attribute in which an export declares its signature
INFERRED = "inferred"  # its value for a formula of plain numbers
OPTIMISED = "jitactors.optimised"  # the attribute of a function that needs none of LLVM's passes
ALLOCATE, FREE, RAISE, FLOOR = (KERNEL_RUNTIME + e for e in ("allocate", "free", "raise", "floor"))
# With a C function's name after it, this is that function, even in a module that has the name.
OF_THE_LIBRARY = RUNTIME + "library."
MOST_ARGUMENTS = 255  # an array's owner is a block if it is above this


def _offsets(*words: str) -> dict[str, int]:
    return {name: 8 * number for number, name in enumerate(words)}


# Each call of a kernel has this record on its stack.
CALL_FIELDS = _offsets(
    *("message", "first", "second"),  # of a failure: JSON, and the numbers that go in its braces
    "blocks",  # the list of its arrays' blocks, if no thunk's frame keeps that
    "room",  # the bytes that they may yet take
    "floor",  # the lowest address of the stack that recursion may reach
    "globals",  # the global arrays that were passed to it
)
# The start of each block. `link` points to the word that points to it.
BLOCK_FIELDS = _offsets("references", "next", "link", "size")
BLOCK_OVERHEAD = 96  # with room to align the items
