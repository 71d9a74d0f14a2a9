"""What a kernel's code and its run-time routines agree on."""

from .glue_keys import KERNEL_RUNTIME, RUNTIME

SIGNATURE = "jitactors.signature"  # the attribute in which an export declares its signature
INFERRED = "inferred"  # its value for a formula of plain numbers
OPTIMISED = "jitactors.optimised"  # the attribute of a function that needs none of LLVM's passes
ALLOCATE, FREE, RAISE, FLOOR = (KERNEL_RUNTIME + e for e in ("allocate", "free", "raise", "floor"))
# With a C function's name after it, this is that function, even in a module that has the name.
OF_THE_LIBRARY = RUNTIME + "library."
MOST_ARGUMENTS = 255  # an array's owner is a block if it is above this
BLOCK_OVERHEAD = 96  # a `layouts.Block`, with room to align the items
