"""DWARF's numbers, and its expressions, which say where a realigned or a scalable frame is."""

from __future__ import annotations

from ...._language.primitives import at, inline, on_stack, routine
from ...._platform.layouts import UNWOUND_REGISTERS, Trailer
from ...._platform.records import Bytes, Record, Words, embedded
from . import c

IS_COLD = True
RED_ZONE = 128  # the bytes below the stack pointer that a function may use

# DW_OP_*
_DEREF, _CONST1U, _CONST8S, _CONSTU, _CONSTS, _DUP, _DROP, _OVER, _PICK = 6, 8, *range(15, 22)
_SWAP, _ROT, _XDEREF, _ABS, _AND, _DIV, _MINUS, _MOD, _MUL, _NEG, _NOT, _OR = range(22, 34)
_PLUS, _PLUS_UCONST, _SHL, _SHR, _SHRA, _XOR, _BRA, _EQ, _GE, _GT, _LE, _LT, _NE = range(34, 47)
_SKIP, _LIT0, _BREG0, _BREGX, _NOP = 47, 48, 112, 146, 150
_VECTOR_GRANULE, _PR_SVE_GET_VL = 46, 51  # a register of AArch64: the words in one of SVE's vectors
_MOST_VALUES, _MOST_STEPS = 16, 256


class Walk(Record):
    """The registers of the frame that a walk of the stack has reached."""

    pc: int
    sp: int
    is_innermost: bool
    is_lost: bool  # whether something was asked for that cannot be known
    bottom: int  # this and the next bound the part of the stack that it may read
    top: int
    trailer: Trailer  # of the last block of code that it was in
    places: Words = embedded(UNWOUND_REGISTERS)  # the address of each one's value, or 0
    values: Words = embedded(UNWOUND_REGISTERS)  # for those that are in no memory


class Reader(Record):
    position: Bytes


@inline
def in_stack(walk: Walk, address: int) -> int:
    """The address, or 0 if it may not be read."""
    return address if walk.bottom <= address < walk.top else 0


@routine(is_hot=True)
def register(walk: Walk, number: int) -> int:
    if 0 <= number < UNWOUND_REGISTERS and (place := walk.places[number]):
        return at(Words, place)[0]
    if number == _VECTOR_GRANULE:
        return (c.prctl(_PR_SVE_GET_VL) & 0xFFFF) >> 3
    walk.is_lost = True
    return 0


def read_bytes(reader: Reader, size: int) -> int:
    """An unsigned number of this size."""
    start, value = reader.position, 0
    reader.position = at(Bytes, int(start) + size)
    while size:
        size -= 1
        value = value << 8 | start[size]
    return value


def read_number(reader: Reader, is_signed: bool) -> int:
    """One in LEB128."""
    value, bits, byte = 0, 0, 128
    while byte & 128:
        byte = read_bytes(reader, 1)
        value, bits = value | (byte & 127) << (bits & 63), bits + 7
    return _extended(value, bits) if is_signed and bits < 64 else value


@inline
def _extended(value: int, bits: int) -> int:
    return value << 64 - bits >> 64 - bits


def skip_block(reader: Reader) -> int:
    """Pass a length and so many bytes. Return where that began."""
    start, size = reader.position, read_number(reader, False)
    reader.position = at(Bytes, int(reader.position) + size)
    return int(start)


def evaluate(walk: Walk, block: int, first: int) -> int:
    """The value of an expression, whose stack starts with `first`. It may find the walk lost."""
    reader, stack, depth, steps = on_stack(Reader), on_stack(Words, _MOST_VALUES), 0, _MOST_STEPS
    reader.position, stack[0] = at(Bytes, block), first
    end = read_number(reader, False) + int(reader.position)
    while int(reader.position) < end and not walk.is_lost:
        depth += _operate(walk, reader, at(Words, int(stack) + 8 * depth), depth)
        steps -= 1
        if not steps or not 0 <= depth < _MOST_VALUES - 1:
            walk.is_lost, depth = True, 0
    return stack[depth]


@inline
def _operate(walk: Walk, reader: Reader, top: Words, depth: int) -> int:
    """Run one operation on the stack, which has `depth` values below its top. Return its growth."""
    opcode, last = read_bytes(reader, 1), top[0]
    if _LIT0 <= opcode < _LIT0 + 32:
        top[1] = opcode - _LIT0
    elif _BREG0 <= opcode < _BREG0 + 32 or opcode == _BREGX:
        number = read_number(reader, False) if opcode == _BREGX else opcode - _BREG0
        top[1] = register(walk, number) + read_number(reader, True)
    elif _CONST1U <= opcode <= _CONST8S:
        size = 1 << (opcode - _CONST1U >> 1)
        value = read_bytes(reader, size)
        top[1] = _extended(value, 8 * size) if opcode & 1 else value
    elif opcode in (_CONSTU, _CONSTS):
        top[1] = read_number(reader, opcode == _CONSTS)
    elif opcode in (_DUP, _OVER, _PICK):
        below = read_bytes(reader, 1) if opcode == _PICK else int(opcode == _OVER)
        walk.is_lost, top[1] = below > depth, top[-min(below, depth)]
    elif opcode in (_SKIP, _BRA):
        distance = _extended(read_bytes(reader, 2), 16)
        if opcode == _SKIP or last:
            reader.position = at(Bytes, int(reader.position) + distance)
        return -(opcode == _BRA)
    elif opcode == _SWAP and depth:
        top[0], top[-1] = top[-1], last
        return 0
    elif opcode in (_DEREF, _ABS, _NEG, _NOT, _PLUS_UCONST, _NOP):
        top[0] = _of_one(walk, reader, opcode, last)
        return 0
    else:
        if depth and opcode != _DROP:
            top[-1] = _of_two(walk, opcode, top[-1], last)
        return -1
    return 1


@inline
def _of_one(walk: Walk, reader: Reader, opcode: int, value: int) -> int:
    if opcode == _DEREF:
        walk.is_lost = not in_stack(walk, value)
        return 0 if walk.is_lost else at(Words, value)[0]
    if opcode == _PLUS_UCONST:
        return value + read_number(reader, False)
    if opcode == _NEG or (opcode == _ABS and value < 0):
        return -value
    return ~value if opcode == _NOT else value


@inline
def _of_two(walk: Walk, opcode: int, a: int, b: int) -> int:
    if _EQ <= opcode <= _NE:
        # A bit for each opcode from _EQ on, which is set if it holds.
        holding = 0b111000 if a < b else 0b100110 if a > b else 0b001011
        return holding >> opcode - _EQ & 1
    if opcode in (_PLUS, _MINUS):
        return a + b if opcode == _PLUS else a - b
    if opcode == _MUL:
        return a * b
    if opcode in (_AND, _OR, _XOR):
        return a & b if opcode == _AND else a | b if opcode == _OR else a ^ b
    if _SHL <= opcode <= _SHRA and 0 <= b < 64:
        return a << b if opcode == _SHL else c.shift_pair_right(a >> 63 & -(opcode == _SHRA), a, b)
    walk.is_lost = True  # no compiler divides, rotates or calls to find a frame
    return 0
