"""Walk the generated frames between a signal's context and the call that encloses it."""

import itertools
from collections.abc import Iterable
from typing import Any

from ..._errors import Frame
from ..._link import code_map
from ..._link.call_frames import Rule
from ..._memory import code_ranges
from ..._platform import pages
from ..._platform.host import HOST

_SP, _FP, _RETURN = HOST.registers[:3]
_AT_ENTRY = (
    Rule(_SP, 8, {_RETURN: -8}) if HOST.registers.is_return_address_pushed else Rule(_SP, 0, {})
)
_RED_ZONE = 128  # after an epilogue, a table may still say that a register is saved there
_MOST_AT_EACH_END = 100  # of a long backtrace


def registers(context: int) -> tuple[int, dict[int, int]]:
    """The program counter, and the others by their numbers in unwind tables."""
    words, layout = pages.words_at(context), HOST.registers
    return words[layout.program_counter_offset // 8], {
        number: words[offset // 8] for number, offset in layout.offsets.items()
    }


def walk(pc: int, known: dict[int, int], call: Any, has_jumped: bool = False) -> list[int] | None:
    """An address in each frame, innermost first, or None unless all of them are generated code.

    If it `has_jumped` to where no code is, `pc` says nothing, and the stack is as at an entry.
    """
    lowest = (known[_SP] & ~7) - _RED_ZONE
    if not 0 <= call.exit_sp - lowest < 1 << 30:  # it is on another stack
        return None
    stack, trace = pages.words_at(lowest), [] if has_jumped else [pc]
    rules: dict[int, Rule | None] = {}
    rule = _AT_ENTRY if has_jumped else _rule(pc)
    while rule and rule.register in known:
        top, saved = known[rule.register] + rule.offset, rule.saved
        if not known[_SP] + (len(trace) > 1) <= top <= call.exit_sp:  # the stack is damaged
            return None
        pc = (
            stack[(top + saved[_RETURN] - lowest) // 8]
            if _RETURN in saved
            else known.get(_RETURN, 0)
        )
        fp = stack[(top + saved[_FP] - lowest) // 8] if _FP in saved else known[_FP]
        pc, known = pc % (1 << 48) - 1, {_SP: top, _FP: fp}  # within the call, and not signed
        trace.append(pc)
        if pc not in rules:
            rules[pc] = _rule(pc)
        rule = rules[pc]
    return trace[:-1] if trace and _is_in_function_of(trace[-1], call.exit_pc) else None


def _rule(pc: int) -> Rule | None:
    code = _generated(pc)
    return (code.rule(pc) or _AT_ENTRY) if code else None


def _generated(pc: int) -> code_map.Code | None:
    arena = code_ranges.find(pc)
    return code_map.find(pc) if arena and not arena.is_glue else None


def _is_in_function_of(pc: int, other: int) -> bool:
    code = code_map.find(other)
    assert code
    return pc >= code.start and code.frame(pc) == code.frame(other)


def frames(trace: Iterable[int]) -> list[Frame]:
    """A Frame for each address that is in a generated function."""
    addresses = list(trace)
    del addresses[_MOST_AT_EACH_END:-_MOST_AT_EACH_END]
    codes = {pc: code for pc in set(addresses) if (code := _generated(pc))}
    found = {pc: code.frame(pc) for pc, code in codes.items()}
    moved = {pc for pc, code in codes.items() if code.is_continuation(pc)}
    # A frame that has moved up lies on the stack twice, and the first tier's copy only waits.
    shown = [pc for callee, pc in itertools.pairwise([0, *addresses]) if callee not in moved]
    return list(filter(None, map(found.get, shown)))


def until_null(address: int) -> list[int]:
    """An address within each call, given a null-terminated list of return addresses."""
    words = pages.words_at(address)
    return [each - 1 for each in itertools.takewhile(bool, words)]
