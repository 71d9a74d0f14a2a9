"""What a kernel's code calls.

Each block is on a list, which is that of the thunk's frame if there is one. So whatever ends the
call, the blocks that are left can be freed.
"""

from __future__ import annotations

from ...._language.primitives import NULL, address_of, at, on_stack, routine
from ...._platform.layouts import Block, Blocks, KernelCall
from ...._platform.records import Bytes
from ...._protocol import glue_keys, kernels
from .. import host
from . import c, callbacks, core
from .c import shared

PREFIX = glue_keys.KERNEL_RUNTIME
_LARGE = 4 << 20  # from here NumPy too asks for huge pages, since faults cost more than filling
_MADV_HUGEPAGE = 14
_ASSUMED_STACK = 256 << 10


def allocate(call: KernelCall, size: int, is_zeroed: bool) -> Block:
    """Null if there is no room."""
    if not 0 <= size <= call.room:
        return at(Block, 0)
    whole = size + kernels.BLOCK_OVERHEAD
    if not (block := at(Block, c.calloc(whole, 1) if is_zeroed else c.malloc(whole))):
        return block
    if size >= _LARGE and host.HAS_HUGE_PAGES:
        c.madvise(int(block) & -host.PAGE_SIZE, size, _MADV_HUGEPAGE)
    call.room -= size
    block.references, block.size = 1, size
    frame = callbacks.current()
    head = at(Blocks, address_of(frame.blocks) if frame else address_of(call.blocks))
    core.link(at(Blocks, address_of(block.next)), head[0])
    core.link(head, block)
    return block


def free(call: KernelCall, block: Block) -> None:
    call.room += block.size
    core.unlink(block)
    c.free(block)


@routine(symbol=kernels.RAISE)
def raise_failure(call: KernelCall) -> None:
    """Raise the failure in the enclosing call. With none, it is unraisable, and this returns."""
    core.free_blocks(at(Blocks, address_of(call.blocks)))
    if not c.Py_IsInitialized():
        return
    frame = callbacks.suspend()
    gil = callbacks.acquire_gil(frame)
    core.call(shared.raise_failure, NULL, 1, int(call))
    if is_enclosed := callbacks.encloses(frame):
        callbacks.keep(frame)
    else:
        c.PyErr_WriteUnraisable(NULL)
    callbacks.release_gil(gil)
    callbacks.resume(frame)
    if is_enclosed:
        callbacks.abandon(frame)


def floor() -> int:
    """The lowest address that recursion may reach. An unknown stack gives a modest share."""
    here, thread = int(on_stack(Bytes)), core.this_thread()
    if thread and 0 <= here - thread.stack < thread.stack_size:
        return thread.recursion_floor
    return here - _ASSUMED_STACK
