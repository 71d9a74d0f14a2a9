"""Edit away valid IR on which LLVM aborts, or which it compiles wrongly."""

from ..._platform.host import HOST
from ..ir import instructions, lexer, metadata, types
from ..ir.entities import Entity
from ..ir.index import Index
from ..ir.instructions import Instruction
from .source import Source

LINKER_OPTIONS = "llvm.linker.options"


def drop_linker_options(source: Source) -> None:
    """Drop the options that clang leaves for a linker. LLVM aborts on those of other systems."""
    if f"!{LINKER_OPTIONS} = " in source.index.metadata:
        metadata.remove_named(source.index, f"!{LINKER_OPTIONS}")


def mend_tail_calls(source: Source) -> None:
    """Make the conventions that guarantee tail calls work, and let their stacks be walked.

    LLVM 22.1 on x86-64 never stores the stack arguments of a `musttail` call in those, so it
    becomes `tail`, which they guarantee too. Such a call moves the stack pointer by an amount that
    no unwind table gives. So each caller, which inlining can make of any function, needs a frame
    pointer.
    """
    index = source.index
    if not any("tailcc" in each.middle or "tailcc" in each.body for each in index):
        return
    for function in index.functions():
        # A `musttail` call has its caller's convention.
        if HOST.names[0] == "x86_64" and function.convention in ("tailcc", "swifttailcc"):
            index.rewrite("musttail call ", _as_plain_tail_call, [function])
        # GHC's convention passes an argument in that register.
        if function.convention != "ghccc" and "naked" not in index.attributes(function):
            index.add_attributes(function, '"frame-pointer"="all"')


def _as_plain_tail_call(call: Instruction) -> str:
    return call.text.replace("musttail call ", "tail call ", 1)


def wrap_frexp(source: Source) -> None:
    """Keep `llvm.frexp` to one lane at a time, since LLVM 22.1 aborts on two.

    It calls the C library for each lane anyway. Each declaration becomes a function that is never
    inlined, so no vectoriser can make such a call either.
    """
    index = source.index
    if intrinsics := [each for each in index if each.token.startswith("llvm.frexp.")]:
        users = index.functions()  # which the wrappers must not be among
        tokens = {each.token: _frexp_wrapper(index, each).token for each in intrinsics}
        index.rewrite("@llvm.frexp.", lambda call: lexer.renamed(call.text, tokens), users)


def _frexp_wrapper(index: Index, intrinsic: Entity) -> Entity:
    result = intrinsic.result_type
    whole, exponents = lexer.split(result[1:], ",")
    if lanes := types.lanes(whole):
        lines = _lane_by_lane(index, intrinsic, lanes, whole, exponents)
    else:
        lines = [f"%both = call {result} @{intrinsic.token}({whole} %x)"]
    name = index.fresh_name(f"f{len(index.entities)}.frexp")
    body = instructions.joined(*lines, f"ret {result} %both")
    text = f"define internal {result} @{name}({whole} %x) {{{body}"
    return index.add(text, "noinline nounwind willreturn memory(none)")


def _lane_by_lane(index: Index, intrinsic: Entity, lanes: int, *vectors: str) -> list[str]:
    """Return instructions that compute `%both`, a pair of these two vectors, from `%x`."""
    items = [instructions.element_type(each) for each in vectors]
    pair, name = f"{{ {', '.join(items)} }}", intrinsic.token.replace(f".v{lanes}", ".")
    scalar = _frexp_wrapper(index, index.declare(f"{pair} @{name}({items[0]})"))
    lines, parts = [], ["poison", "poison"]
    for n in range(lanes):
        lines.append(f"%x{n} = extractelement {vectors[0]} %x, i32 {n}")
        lines.append(f"%r{n} = call {pair} @{scalar.token}({items[0]} %x{n})")
        for k, (vector, item) in enumerate(zip(vectors, items, strict=True)):
            field, before, parts[k] = f"%r{n}.{k}", parts[k], f"%v{n}.{k}"
            lines.append(f"{field} = extractvalue {pair} %r{n}, {k}")
            lines.append(f"{parts[k]} = insertelement {vector} {before}, {item} {field}, i32 {n}")
    return [
        *lines,
        f"%half = insertvalue {intrinsic.result_type} poison, {vectors[0]} {parts[0]}, 0",
        f"%both = insertvalue {intrinsic.result_type} %half, {vectors[1]} {parts[1]}, 1",
    ]
