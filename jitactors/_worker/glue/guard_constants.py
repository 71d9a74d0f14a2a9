"""The constants that only the guards' glue uses: guards.ll, walk.ll and unwind_rules.ll."""

from ..._platform.host import HOST

_REGISTERS = HOST.registers
_PLACES = _REGISTERS.offsets
_PC = _REGISTERS.program_counter_offset


def _fields(record: str, **offsets: int) -> dict[str, int]:
    return {f"{record}_{name}": offset for name, offset in offsets.items()}


def _words(record: str, *names: str) -> dict[str, int]:
    return _fields(record, size=8 * len(names), **{name: 8 * n for n, name in enumerate(names)})


CONSTANTS: dict[str, object] = {
    # The processor
    "stack_pointer": _REGISTERS.stack_pointer,
    "frame_pointer": _REGISTERS.frame_pointer,
    "return_address": _REGISTERS.return_address,
    "register_count": len(_PLACES),
    "register_offsets": ", ".join(f"i16 {_PLACES[number]}" for number in range(len(_PLACES))),
    "pushed_size": 8 * _REGISTERS.is_return_address_pushed,
    "address_mask": (1 << 48) - 1,  # a signed return address has its signature above this
    "sign_return": HOST.exits.sign,
    "breakpoint_overrun": int(len(HOST.trap) == 1),  # x86 reports one after it has run
    "checkpoint_fault": int.from_bytes(HOST.checkpoint.code[-4:], "little", signed=True),
    "checkpoint_jump_size": HOST.checkpoint_jump_size,
    # ucontext_t, stack_t, struct dl_find_object, struct dl_phdr_info and Elf64_Phdr
    **_fields(
        "context",
        pc=_PC,
        sp=_PLACES[_REGISTERS.stack_pointer],
        fp=_PLACES[_REGISTERS.frame_pointer],
        link=_PLACES.get(_REGISTERS.return_address, _PC),
        argument=_PLACES[_REGISTERS.argument],
        mask=_REGISTERS.signal_mask_offset,
    ),
    **_words("stack", "start", "flags", "length"),
    **_fields("object", index=32),
    **_fields("library", segments=16, count=24),
    **_fields("segment", address=16, length=40),
    # .eh_frame_hdr and .eh_frame
    **_fields("index", count=8, pairs=12),
    **_fields("cie", augmentation=9),
    **_fields("fde", cie=4, function=8, size=12, augmentation=16),
    # The walk's own
    **_fields("kind", foreign=0, stateless=1, generated=2, call=3),
    **_words("reader", "position", "location", "code_factor", "data_factor"),
    **_words(
        "walk", "pc", "sp", "fp", "context", "trailer", "foreign_slot", "foreign_top", "is_signed"
    ),
}
