"""Probe the stack wherever it may grow by over a page, or code could skip its end."""

from ..._platform.host import SYSTEM
from ..._protocol.image import DIRECT, PARTITIONED
from ..ir import instructions, lexer, types
from ..ir.attributes import Attributes
from ..ir.body import has_variable_frame
from ..ir.entities import Entity
from ..ir.instructions import Instruction
from .source import Source

_PAGE = 4096
_ATTRIBUTES = f'"probe-stack"="inline-asm" "stack-probe-size"="{_PAGE}"'
_OWN_PROBES = '"probe-stack"', '"stack-probe-size"', '"no-stack-arg-probe"'
_MARGIN = 256  # for the red zone and the return address
LARGE_FRAME = _PAGE - _MARGIN
# With only scalars, each byte of a frame takes at least half a character of the function's text.
_MOST_TEXT_OF_A_SMALL_FRAME = LARGE_FRAME // 2


def probe_frames(source: Source) -> None:
    """Have LLVM probe each frame that may exceed a page.

    Only code generation knows a frame's size, so every function gets the attribute, unless none
    could need it. The direct route cannot add attributes, and gives each large frame a
    `probing_entry`. On Windows LLVM probes by itself, and would take the attribute's value for the
    name of a function.
    """
    index = source.index
    if any(map(_has_foreign_probes, index.groups.values())):
        source.rule_out(DIRECT)
    elif SYSTEM.has_microsoft_abi or _has_only_small_frames(source):
        return
    for number, group in index.groups.items():
        index.set_group(number, group.without(*_OWN_PROBES))
    for function in () if SYSTEM.has_microsoft_abi else index.functions():
        index.add_attributes(function, _ATTRIBUTES)
        if DIRECT in source.routes and not _suits_a_probing_entry(function):
            source.rule_out(DIRECT)


def _has_foreign_probes(group: Attributes) -> bool:
    """Whether it asks for another probe, as Apple's clang does. LLVM aborts on that for AArch64."""
    if SYSTEM.has_microsoft_abi:
        return any(key in group for key in _OWN_PROBES)
    return group.value('"probe-stack"') not in ("", "inline-asm")


def _has_only_small_frames(source: Source) -> bool:
    if source.places and PARTITIONED in source.routes:  # its counters are yet to come
        return False
    for function in source.index.functions():
        body = function.body
        # Inlining and unrolling make a function larger than its text.
        may_grow = source.needs_passes and ("@" in body or "\n\n" in body)
        if may_grow or len(body) > _MOST_TEXT_OF_A_SMALL_FRAME or has_variable_frame(function):
            return False
        if not types.has_only_scalars(source.index, function):
            return False
    return True


def _suits_a_probing_entry(function: Entity) -> bool:
    is_usual = function.convention in ("", "fastcc") and not function.has_data_in_front
    is_legible = function.name.isascii() and function.name.isprintable()  # in LLVM's remark
    return is_usual and is_legible and not has_variable_frame(function)


def probe_large_arguments(source: Source) -> None:
    """Probe the stack before a call with large `byval` arguments.

    Below a dynamic alloca, which inlining can bring into any function, LLVM makes room for a call's
    arguments without probing it.
    """
    index = source.index

    def probe_first(call: Instruction) -> str:
        size = sum(index.layout.of(each)[0] for each in types.copied_types(call.text))
        if size < LARGE_FRAME or call.is_musttail:
            return call.text
        name = index.fresh_name(f"probe.{len(index.entities)}")
        text = f"define internal void @{name}() {{{_touch(size)}\n  ret void"
        index.add(text, "noinline nounwind")
        return f"call void @{name}(){call.debug_location}\n  {call.text}"

    index.rewrite("byval(", probe_first)


def _touch(size: int) -> str:
    """Instructions that make their frame this large, and write to its far end."""
    return instructions.joined(
        f"%frame = alloca [{size + _MARGIN} x i8]",
        "store volatile i8 0, ptr %frame",
        'call void asm sideeffect "", "r"(ptr %frame)',
    )


def probing_entry(name: str, unprobed: str, size: int) -> str:
    """The IR of a function that probes `size` bytes of the stack, and then jumps to another."""
    target = "@" + lexer.token_for(unprobed)
    return f"""declare hidden void {target}(...)
    define hidden void @{lexer.token_for(name)}(...) uwtable {_ATTRIBUTES} {{{_touch(size)}
      musttail call void (...) {target}(...)
      ret void
    }}
    """
