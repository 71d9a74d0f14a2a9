"""Runs the instructions of an unwind table's record, to find the rule for leaving a frame."""

from __future__ import annotations

from ...._language.primitives import address_of, at, inline, on_stack
from ...._platform.layouts import UNWOUND_REGISTERS, Rule
from ...._platform.records import Bytes, size_of
from .. import host
from . import c
from .dwarf import Reader, read_bytes, read_number, skip_block
from .unwind_tables import Fde, offset_in

IS_COLD = True

# A register's entry in a rule has one of these in its low bits, and an operand above them. The
# offsets are from the caller's stack pointer, which an expression also starts with.
AT_OFFSET, IS_OFFSET, AT_EXPRESSION, IS_EXPRESSION, IN_REGISTER, UNDEFINED = range(6)
HOW_BITS = 3

# DW_CFA_*. The last three have an operand in their low bits.
_NOP, _SET_LOC, _ADVANCE_LOC1, _ADVANCE_LOC2, _ADVANCE_LOC4, _OFFSET_EXTENDED = range(6)
_RESTORE_EXTENDED, _UNDEFINED, _SAME_VALUE, _REGISTER, _REMEMBER, _RECALL = range(6, 12)
_DEF_CFA, _DEF_CFA_REGISTER, _DEF_CFA_OFFSET, _DEF_CFA_EXPRESSION, _EXPRESSION = range(12, 17)
_OFFSET_EXTENDED_SF, _DEF_CFA_SF, _DEF_CFA_OFFSET_SF, _VAL_OFFSET, _VAL_OFFSET_SF = range(17, 22)
_VAL_EXPRESSION, _NEGATE_RA_STATE, _ARGS_SIZE = 22, 45, 46
_ADVANCE_LOC, _OFFSET, _RESTORE = 64, 128, 192
_MOST_REMEMBERED = 8


class _Program(Reader):
    code_factor: int
    data_factor: int
    initial: Rule  # as the CIE leaves it


def start_rule(rule: Rule) -> None:
    """Make it the rule at a function's first instruction."""
    rule.expression, rule.register, rule.offset = 0, host.STACK_POINTER, host.PUSHED_SIZE
    rule.is_signed, rule.changed = False, 0
    if host.PUSHED_SIZE:
        _note(rule, host.RETURN_ADDRESS, AT_OFFSET, -host.PUSHED_SIZE)


def _note(rule: Rule, number: int, how: int, operand: int) -> None:
    if number < UNWOUND_REGISTERS:
        rule.registers[number] = operand << HOW_BITS | how
        rule.changed |= 1 << number


def read_rule(rule: Rule, record: Fde, pc: int) -> bool:
    """Run the record's CIE, and then its own instructions. False if they cannot be followed."""
    program, initial = on_stack(_Program), on_stack(Rule)
    cie = at(Fde, address_of(record.cie) - record.cie)
    program.position, program.initial = at(Bytes, address_of(cie.function) + 1), rule
    if read_bytes(program, 1) != ord("z"):  # which says that each augmentation has its length
        return False
    while letter := read_bytes(program, 1):
        if letter == ord("S"):  # a signal's frame
            return False
    program.code_factor = read_number(program, False)
    program.data_factor = read_number(program, True)
    read_bytes(program, 1)  # the register of the return address
    if not _run(rule, program, cie, 0):
        return False
    c.memcpy(initial, rule, size_of(Rule))
    program.position, program.initial = record.augmentation, initial
    return _run(rule, program, record, offset_in(record, pc))


def _run(rule: Rule, program: _Program, record: Fde, wanted: int) -> bool:
    """Skip the augmentation, and run the instructions up to an offset in the function."""
    remembered, depth, location = on_stack(Rule, _MOST_REMEMBERED), 0, 0
    skip_block(program)
    while int(program.position) < address_of(record.cie) + record.length and location <= wanted:
        opcode = read_bytes(program, 1)
        if opcode & _RESTORE == _ADVANCE_LOC:
            location += (opcode - _ADVANCE_LOC) * program.code_factor
        elif _ADVANCE_LOC1 <= opcode <= _ADVANCE_LOC4:
            location += read_bytes(program, 1 << opcode - _ADVANCE_LOC1) * program.code_factor
        elif opcode == _REMEMBER and depth < _MOST_REMEMBERED:
            c.memcpy(remembered[depth], rule, size_of(Rule))
            depth += 1
        elif opcode == _RECALL and depth:
            depth -= 1
            c.memcpy(rule, remembered[depth], size_of(Rule))
        elif not (_change_frame(rule, program, opcode) or _change_register(rule, program, opcode)):
            return False
    return True


@inline
def _change_frame(rule: Rule, program: _Program, opcode: int) -> bool:
    """Run the instruction, and return True, if it is one that names no saved register."""
    is_factored = opcode in (_DEF_CFA_SF, _DEF_CFA_OFFSET_SF)
    if opcode in (_DEF_CFA, _DEF_CFA_SF, _DEF_CFA_REGISTER):
        rule.expression, rule.register = 0, read_number(program, False)
    if is_factored or opcode in (_DEF_CFA, _DEF_CFA_OFFSET):
        rule.offset = read_number(program, is_factored) * (
            program.data_factor if is_factored else 1
        )
    elif opcode == _DEF_CFA_EXPRESSION:
        rule.expression = skip_block(program)
    elif opcode == _NEGATE_RA_STATE:
        rule.is_signed = not rule.is_signed
    elif opcode == _ARGS_SIZE:
        read_number(program, False)
    else:
        return opcode in (_NOP, _DEF_CFA_REGISTER)
    return True


@inline
def _change_register(rule: Rule, program: _Program, opcode: int) -> bool:
    """Run the instruction. Return False if it is unknown."""
    if opcode >= _OFFSET:
        number, opcode = opcode & 63, _OFFSET_EXTENDED if opcode < _RESTORE else _RESTORE_EXTENDED
    else:
        number = read_number(program, False)
    if opcode in (_OFFSET_EXTENDED, _OFFSET_EXTENDED_SF, _VAL_OFFSET, _VAL_OFFSET_SF):
        slots = read_number(program, opcode in (_OFFSET_EXTENDED_SF, _VAL_OFFSET_SF))
        how = AT_OFFSET if opcode < _VAL_OFFSET else IS_OFFSET
        _note(rule, number, how, slots * program.data_factor)
    elif opcode in (_EXPRESSION, _VAL_EXPRESSION):
        how = AT_EXPRESSION if opcode == _EXPRESSION else IS_EXPRESSION
        _note(rule, number, how, skip_block(program))
    elif opcode == _REGISTER:
        other = read_number(program, False)
        _note(rule, number, IN_REGISTER if other < UNWOUND_REGISTERS else UNDEFINED, other)
    elif opcode == _UNDEFINED:
        _note(rule, number, UNDEFINED, 0)
    elif opcode not in (_RESTORE_EXTENDED, _SAME_VALUE):
        return False
    elif number < UNWOUND_REGISTERS:
        initial, bit = program.initial, 1 << number
        rule.registers[number] = initial.registers[number]
        rule.changed = rule.changed & ~bit | initial.changed & bit * (opcode != _SAME_VALUE)
    return True
