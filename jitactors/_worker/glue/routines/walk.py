"""Walks the stack from a signal's context to the guarded call, to see whether that can be left.

It can if every frame between is generated code, or a routine that `_runtime/guards/stateless.py`
lists. Any other frame is foreign.
"""

from __future__ import annotations

from ...._language.primitives import NULL, address_of, assembly, at, inline, on_stack
from ...._platform.layouts import (
    CACHED_RULES,
    FRAMES_AT_EACH_END,
    UNWOUND_REGISTERS,
    CallFrame,
    FaultReport,
    Range,
    Rule,
)
from ...._platform.records import Words
from .. import host
from . import c, unwind_rules, unwind_tables
from .c import shared
from .dwarf import RED_ZONE as RED_ZONE
from .dwarf import Walk, evaluate, in_stack, register
from .unwind_rules import AT_EXPRESSION, AT_OFFSET, HOW_BITS, IN_REGISTER, IS_EXPRESSION, IS_OFFSET

_FOREIGN, _STATELESS, _GENERATED, _CALL = range(4)  # the kinds of frame. The last is the thunk's
_ADDRESS_BITS = (1 << 48) - 1  # a signed return address has its signature above these
_GOLDEN_RATIO = 0x9E3779B97F4A7C15 - (1 << 64)
_MOST_PROBES = 16


def landing() -> None: ...


@inline
def landing_address() -> int:
    """Where a diverted frame returns to. `guards.ll` has the code."""
    return address_of(landing) + 4


@inline
def arena_with(pc: int) -> Range:
    return unwind_tables.range_with(shared.code_ranges[0], pc)


def can_leave(frame: CallFrame, context: Words, pc: int, has_jumped: bool, diverts: bool) -> bool:
    """Generated frames go into the thread's report. If it `has_jumped`, there is no code at `pc`.

    If there are foreign frames and it `diverts`, the outermost of those will return to the landing.
    """
    thread, walk = frame.thread, on_stack(Walk)
    if thread.is_walking:
        return False
    thread.is_walking = True
    thread.walks += 1
    walk.pc, walk.sp, walk.trailer, walk.is_innermost = pc, context[host.SP], NULL, True
    walk.bottom, walk.top = walk.sp - RED_ZONE, int(frame)
    for number in range(UNWOUND_REGISTERS):
        place = host.REGISTERS[number]
        walk.places[number] = address_of(context[place]) if place else 0
    walk.places[host.STACK_POINTER] = address_of(walk.sp)
    can = (not has_jumped or _return_from_entry(walk)) and _follow(walk, frame, has_jumped, diverts)
    thread.is_walking = False
    return can


@inline
def _return_from_entry(walk: Walk) -> bool:
    unwind_rules.start_rule(rule := on_stack(Rule))
    return _step(walk, rule) != 0


@inline
def _follow(walk: Walk, frame: CallFrame, is_leavable: bool, diverts: bool) -> bool:
    foreign_slot, foreign_top, is_signed = 0, 0, False
    while (rule := _cached_rule(walk, frame)).kind != _CALL:
        if rule.kind == _GENERATED:
            _add_frame(frame.thread.report, walk.pc)
        is_leavable = rule.kind != _FOREIGN
        if not (is_leavable or diverts) or not (slot := _step(walk, rule)):
            return False
        if not is_leavable:
            foreign_slot, foreign_top, is_signed = slot, walk.sp, rule.is_signed
    if is_leavable and foreign_slot:
        _divert(frame, at(Words, foreign_slot), foreign_top, is_signed)
    return is_leavable and not foreign_slot


def _step(walk: Walk, rule: Rule) -> int:
    """Go to the caller's frame. Return where the return address was, or 0 if that is unknown."""
    found, walk.is_lost = on_stack(Words, UNWOUND_REGISTERS), False
    if rule.expression:
        top = evaluate(walk, rule.expression, 0)
    else:
        top = register(walk, rule.register) + rule.offset
    # Only the innermost function can have no frame.
    if walk.is_lost or top + walk.is_innermost <= walk.sp or top > walk.top:
        return 0
    if (left := rule.changed) & 1 << host.STACK_POINTER:
        return 0  # it is switching stacks, as longjmp does, and has no caller to return to
    while left:  # each register's rule speaks of the registers as they are in this frame
        number, left = c.trailing_zeros(left), left & (left - 1)
        found[number] = _place_of(walk, number, rule.registers[number], top)
    left = rule.changed
    while left:
        number, left = c.trailing_zeros(left), left & (left - 1)
        walk.places[number] = found[number]
    if slot := walk.places[host.RETURN_ADDRESS]:
        walk.pc, walk.sp = (at(Words, slot)[0] & _ADDRESS_BITS) - 1, top
        walk.places[host.RETURN_ADDRESS], walk.is_innermost = 0, False
    return slot


@inline
def _place_of(walk: Walk, number: int, entry: int, top: int) -> int:
    """The address of a word that has the caller's value of a register, or 0."""
    how, operand = entry & ((1 << HOW_BITS) - 1), entry >> HOW_BITS
    if how == AT_OFFSET:
        return in_stack(walk, top + operand) if operand < 0 else 0  # or it is not in the frame
    if how == IN_REGISTER:
        # vfork keeps its return address so, and returns twice: a landing could not tell which.
        return 0 if number == host.RETURN_ADDRESS else walk.places[operand]
    walk.is_lost = how not in (AT_EXPRESSION, IS_EXPRESSION, IS_OFFSET)
    value = top + operand if how == IS_OFFSET or walk.is_lost else evaluate(walk, operand, top)
    if walk.is_lost:
        return 0
    if how == AT_EXPRESSION:
        return in_stack(walk, value)
    walk.values[number] = value
    return address_of(walk.values[number])


@inline
def _cached_rule(walk: Walk, frame: CallFrame) -> Rule:
    """A deep stack has few addresses, so each thread has a hash table of rules.

    Code may be freed between walks, so an entry counts only if this walk made it.
    """
    thread, place, probes = frame.thread, walk.pc * _GOLDEN_RATIO >> 40, 0
    while (rule := thread.rules[(place + probes) % CACHED_RULES]).walk == thread.walks:
        if rule.pc == walk.pc:
            return rule
        if (probes := probes + 1) == _MOST_PROBES:
            break
    rule.walk, rule.pc = thread.walks, walk.pc
    rule.kind = _find_rule(rule, walk, frame)
    return rule


@inline
def _find_rule(rule: Rule, walk: Walk, frame: CallFrame) -> int:
    """Fill in the rule, and return the kind of frame.

    In an arena, code with no record has no frame. A walk ends at the landing, since the frame that
    returns there has been diverted already.
    """
    unwind_rules.start_rule(rule)
    pc, arena = walk.pc, arena_with(walk.pc)
    kind = _STATELESS if unwind_tables.range_with(shared.stateless_ranges, pc) else _FOREIGN
    record = unwind_tables.in_arena(walk, arena) if arena else unwind_tables.in_library(pc)
    if arena and not arena.is_glue:
        kind = _GENERATED
    elif arena and record and unwind_tables.covers(record, frame.exit_pc):
        return _CALL
    if unwind_rules.read_rule(rule, record, pc) if record else int(arena) != 0:
        return kind
    rule.expression, rule.register = 0, -1
    return _FOREIGN


@inline
def _add_frame(report: FaultReport, pc: int) -> None:
    if report.is_wanted:
        count = report.count
        report.frames[min(count, FRAMES_AT_EACH_END + max(count, 0) % FRAMES_AT_EACH_END)] = pc
        report.count = count + 1


@inline
def _divert(frame: CallFrame, slot: Words, top: int, is_signed: bool) -> None:
    """Change a return address. A signed one changes only if our way of signing gives the same."""
    original = slot[0] & _ADDRESS_BITS
    if slot[0] == _as_stored(original, top, is_signed):
        frame.diverted = original
        slot[0] = _as_stored(landing_address(), top, is_signed)


@inline
def _as_stored(address: int, top: int, is_signed: bool) -> int:
    return assembly(host.SIGN, host.SIGN_CONSTRAINTS, address, top) if is_signed else address
