"""The records that glue shares with Python and with kernels."""

from __future__ import annotations

from .objects import Object, TypeObject
from .records import Bytes, Indexed, Int32, Record, UInt32, Words, embedded

# The bits of a thread's `notices`, which a guarded call attends to before it starts.
UNPREPARED = 1  # it lacks its timer or its alternate stack
SIGNALLED = 2  # Python's handler for Ctrl-C is due
WITHHELD = 4  # there was a Ctrl-C that Python has not been told of
OVERFLOWED = 8  # its stack's reserve is open, so its guarded calls must end

TICK = "SIGURG"  # by default it is ignored, and debuggers let it pass
TICK_VALUE = 0x6A69746163746F72  # it comes with our ticks, and tells them from others' signals

FRAMES_AT_EACH_END = 100  # of a long backtrace
MARK_SIZE = 7  # the random bytes that start a trailer
CACHED_RULES = 1024
UNWOUND_REGISTERS = 32  # the rest are vectors, which no frame's address depends on
LONGEST_KEY = MOST_PASSED = 64  # words that describe a call to a Native, and its arguments


class CallFrame(Record):
    """What a call keeps on the stack if it may be left early."""

    type: Object  # this and the next two are the exception that the call will raise
    value: Object
    traceback: Object
    outer: CallFrame
    thread: ThreadRecord
    state: int  # Python's thread state, if the call has released the GIL
    guard: Words  # the arena's checkpoint word, or null for an unguarded call
    diverted: int  # the return address of a foreign frame that now returns to the guards, or 0
    blocks: Block  # the list of those that kernels have allocated in this call
    depth: Int32  # of Python's stack
    must_stop: bool
    is_armed: bool  # whether it has set the checkpoint word
    exit_sp: int  # this and the next three are the operand of the processor's `Exits`
    exit_fp: int
    exit_pc: int
    exit_modes: int


class ThreadRecord(Record):
    """What each thread keeps for its frames."""

    frame: CallFrame  # the innermost, or null while Python runs
    suspended: int  # how many of its guarded calls are running Python
    depth: int  # the address of Python's 32-bit count of frames
    notices: int
    timer: int
    is_cancelled: bool  # whether its `in_thread` is, which stops each guarded call within that
    is_walking: bool
    python_floor: int  # the stack has room to run Python above this address
    reserve: int  # the start of its stack's reserve
    reserve_size: int
    stack: int  # this and the next two are 0 where the system does not say
    stack_size: int
    recursion_floor: int
    report: FaultReport
    rules: Rule  # a hash table of CACHED_RULES
    walks: int


class FaultReport(Record):
    """What a signal handler saw of a fault."""

    is_wanted: bool
    signal: int
    code: int
    address: int
    sp: int
    count: int  # of all the frames, whether or not they are kept
    frames: Words = embedded(2 * FRAMES_AT_EACH_END)  # the innermost, and a ring of the latest


class Rule(Record):
    """How to get from the frame at an address of code to its caller's.

    The caller's stack pointer is the value of `expression`, or else a register plus an offset.
    """

    walk: int  # the number of the one that made it
    pc: int
    kind: int  # of the frame
    expression: int
    register: int
    offset: int
    is_signed: bool  # whether the return address is
    changed: int  # a bit for each register that has an entry in `registers`
    registers: Words = embedded(UNWOUND_REGISTERS)


class Displaced(Record):
    """The action that a signal had before our handler."""

    handler: int
    flags: Int32
    withholds: bool  # whether the first Ctrl-C during a call is kept from it


class Range(Record):
    """A stretch of code, in a list that a signal handler can read without a lock."""

    next: Range
    start: int
    length: int
    is_glue: bool


class Ranges(Indexed[Range]):
    item: Range


class Trailer(Record):
    """The end of a block of code. The image's description follows, and starts with its tables."""

    mark: Bytes = embedded(MARK_SIZE, "UInt8")
    is_full: bool  # a block that has only stubs ends here
    serial: UInt32
    code_size: UInt32
    description_size: UInt32


class ThreadLocal(Record):
    """A thread-local variable. For a library's, the size is 0, and its handle and name follow."""

    index: int  # 0 until a thread asks for it
    size: int
    alignment: int
    initial: int  # the address of its first value, or 0 for zeros
    owner: int  # the program that defines it


class KernelCall(Record):
    """What each call of a kernel has on its stack."""

    message: int  # of a failure, in JSON
    first: int  # this and the next go in its braces
    second: int
    blocks: Block  # the list of its arrays' blocks, if no thunk's frame keeps that
    room: int  # the bytes that they may yet take
    floor: int  # the lowest address of the stack that recursion may reach
    globals: Words = embedded(0)  # the global arrays that were passed to it


class Block(Record):
    """The start of the memory of a kernel's array."""

    references: int
    next: Block
    link: Blocks  # the word that points to it
    size: int


class Blocks(Indexed[Block]):
    item: Block


class UfuncLoop(Record):
    """One signature of a ufunc. Its two kernels are Python callables if it `may_raise`."""

    contiguous: int  # vectorised. Unless it takes any steps, others reach it through buffers
    strided: int  # which takes an item at a time
    may_raise: bool
    takes_any_steps: bool
    is_light: bool  # whether copying to buffers would cost more than vectors save
    block: int  # how many items a buffer has
    inputs: int
    operands: int
    sizes: Words
    float_sizes: Words  # the same, with 0 for an operand that has no floats
    has_divided_by_zero: bool


class VersionHead(Record):
    """The head of one kind of call in a Native's table."""

    size: int  # in bytes, with all that follows the head
    function: int
    mode: int
    key_length: int
    arguments: int


class Shared(Record):
    """The process's one record of what Python and glue tell each other."""

    thread_key: int  # under which each thread has its ThreadRecord
    main_thread: ThreadRecord  # once it has a timer
    is_main_interpreter: bool
    doorbell: Int32  # the end of a pipe to write to, or -1
    ending_threads: int  # in the form of a program's count of pending destructors
    ndarray: TypeObject  # once its layout has been checked
    numpy_api: Words  # its table of functions for arrays, once that is needed
    code_ranges: Ranges
    stateless_ranges: Range
    trailer_mark: int
    # Routines that the rest of the glue does not wait for
    arm: int
    personality: int
    refusal: int
    find_object: int  # _dl_find_object, or 0
    # Python's functions of these names
    address: Object
    as_complex: Object
    bad_result: Object
    improve: Object
    is_complex: Object
    load_numpy: Object
    on_catch: Object
    on_fault: Object
    on_interrupt: Object
    on_stop: Object
    on_throw: Object
    pointer_target: Object
    prepare: Object
    raise_failure: Object
    take: Object
    take_column: Object
    truth: Object
    view_of: Object
    wide_integer: Object
    arrow_method: Object  # its name
