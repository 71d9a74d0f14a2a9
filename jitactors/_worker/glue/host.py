"""What glue needs to know of this machine.

Routines are translated once for all machines, so their IR has each of these as `$NAME`.
"""

import _signal  # type: ignore[import-not-found]

from ..._platform import layouts, objects, pages
from ..._platform.host import HOST, SYSTEM
from ..._platform.records import offset_of

HEADER, TUPLE_ITEMS, BYTES_DATA = objects.HEADER, objects.TUPLE_ITEMS, objects.BYTES_DATA
IS_FREE_THREADED = objects.IS_FREE_THREADED

PAGE_SIZE = pages.PAGE_SIZE
HAS_HUGE_PAGES = SYSTEM.back_end == "linux"
START_THREADS, KEY_ROUNDS = SYSTEM.start_threads, SYSTEM.key_rounds
INVALID_OPERATION = SYSTEM.invalid_operation
FLOAT_ERRORS = SYSTEM.invalid_operation | HOST.infinite_result
TICK_SIGNAL: int = getattr(_signal, layouts.TICK, 0)

# Assembly
RESET_MODES, TAKE_EXIT = HOST.exits.reset, HOST.exits.take
EXIT_CONSTRAINTS = f"r,~{{{HOST.exits.scratch}}},~{{memory}}"
SIGN, SIGN_CONSTRAINTS = HOST.exits.sign
CHECKPOINT_FAULT = int.from_bytes(HOST.checkpoint.code[-4:], "little", signed=True)
CHECKPOINT_JUMP_SIZE = HOST.checkpoint_jump_size
BREAKPOINT_OVERRUN = int(len(HOST.trap) == 1)  # x86 reports one after it has run
# On Windows a variadic thunk passes on only the integer registers, so it must keep these itself.
_FLOATS = range(4 * SYSTEM.has_microsoft_abi)
KEEP_FLOATS = " ".join(f'%x{n} = call double asm sideeffect "", "={{xmm{n}}}"()' for n in _FLOATS)
RESTORE_FLOATS = 'call void asm sideeffect "", "{}"({})'.format(
    ",".join(f"{{xmm{n}}}" for n in _FLOATS), ", ".join(f"double %x{n}" for n in _FLOATS)
)

# Registers, by their numbers in unwind tables
_registers = HOST.registers
STACK_POINTER, RETURN_ADDRESS = _registers.stack_pointer, _registers.return_address
PUSHED_SIZE = 8 * _registers.is_return_address_pushed
# The words of a ucontext_t. In REGISTERS, 0 stands for one that does not exist.
_offsets = {RETURN_ADDRESS: _registers.program_counter_offset, **_registers.offsets}
REGISTERS = tuple(_offsets.get(number, 0) // 8 for number in range(layouts.UNWOUND_REGISTERS))
PC, SIGNAL_MASK = _registers.program_counter_offset // 8, _registers.signal_mask_offset // 8
SP, LINK, ARGUMENT = (REGISTERS[n] for n in (STACK_POINTER, RETURN_ADDRESS, _registers.argument))

# For the IR that is written by hand
PERSONALITY, REFUSAL = (offset_of(layouts.Shared, each) for each in ("personality", "refusal"))
