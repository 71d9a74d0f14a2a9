"""Remove what would quietly defeat `opt`, `cpu`, `imports` or the small code model."""

import re
from collections.abc import Collection

from .._errors import CompileError
from .._platform.host import HOST
from .._protocol.data_layout import DataLayout
from .._protocol.patterns import pattern
from .ir import lexer, types
from .ir.index import Entity, Index
from .llvm.binding import Context

_CPU = pattern(r' "(?:target|tune)-cpu"="[^"]*"')
_FEATURES = pattern(r' "target-features"="([^"]*)"')
_OPTNONE = pattern(r" (?:optnone|noinline)(?= )")
_BARE_BOOL = "i1 ", "noundef i1 "
_TAIL_CALLEE = pattern(rf" musttail call [^@\n]*@({lexer.NAME})\(")
_CODE_MODEL = pattern(r', code_model "\w+"')
_DEBUG_ATTACHMENT = pattern(r",? !(?:dbg|DIAssignID|heapallocsite) !\d+|\n    #dbg_.*")
_DEBUG_NODE = pattern(r"^(!\d+ = )(?:distinct )?!DI.*|^!llvm\.dbg\.cu .*", re.MULTILINE)
_MAYBE_LARGE = pattern(r" = alloca (?:[\[{<%]|\w+, i\d)")
_DIRECT_ACCESS = pattern(r'(!"direct-access-external-data", i32 )\d+')
_VECTOR = pattern(r"<(\d+) x (\w+)>")
# Nearly all C++ has it, with no unwind table. To add one would rule out the direct build.
_ENDS_THE_PROCESS = "__clang_call_terminate"
_SPARE_NODE = "!2000000000"
_CPU_TESTS = ("__cpu_model", "__cpu_features2", "__aarch64_cpu_features")


def retarget(context: Context, index: Index, opt: int) -> tuple[str, ...]:
    """Edit the attribute groups, and return the CPU features that they ask for."""
    if not index.attributes:
        return ()
    wanted: set[str] = set()

    def extend(found: re.Match[str]) -> str:
        # A function's features replace the target's, so repeat the target's in front.
        features = lexer.decoded(found[1]).split(",")
        wanted.update(each[1:] for each in features if each.startswith("+"))
        joined = ",".join(filter(None, [context.features, *features]))
        return f' "target-features"="{lexer.string_body(joined)}"'

    for number, original in enumerate(index.attributes):
        line = _FEATURES.sub(extend, _CPU.sub("", original))
        if opt and " optnone " in line:
            # clang -O0 adds the two together, so this noinline is not the author's, unless naked.
            line = line.replace(" optnone ", " ") if " naked " in line else _OPTNONE.sub("", line)
        if line != original:
            index.attributes[number] = line.replace(
                "= { }", '= { "jitactors" }'
            )  # none may be empty
            index.is_edited = True
    if not wanted or _asks_the_cpu(index):
        return ()
    known = sorted(each for each in wanted if each in context.host_features)
    lacking = [e for e in known if not context.host_features[e] and e not in context.baseline]
    if lacking:
        raise CompileError(
            f"target-features asks for {', '.join(lacking)}, which this machine's CPU lacks"
        )
    return tuple(known)


def vector_features(context: Context, index: Index, function: Entity, prototype: str) -> str:
    """What a prototype must end with, so that a thunk passes its vectors in the same registers."""
    if not any(_is_special_vector(*each) for each in _VECTOR.findall(prototype)):
        return ""
    enabled = {*context.baseline, *[e[1:] for e in context.features.split(",") if e[:1] == "+"]}
    own = _FEATURES.search(index.attributes_of(function))
    own_features = lexer.decoded(own[1]).split(",") if own else []
    for feature in own_features:
        if feature.startswith("+avx512"):  # each implies the narrower ones
            enabled |= {feature[1:], "avx", "avx512f"}
        elif feature.startswith("+avx"):
            enabled |= {feature[1:], "avx"}
        elif feature[1:] in HOST.vector_features:
            enabled -= {*HOST.vector_features[HOST.vector_features.index(feature[1:]) :]}
    features = ",".join(["+" + each for each in HOST.vector_features if each in enabled])
    return features and " " + features


def _is_special_vector(count: str, element: str) -> bool:
    return element == "i1" or int(count) * DataLayout({}, 16).of(element)[0] > 16


def _asks_the_cpu(index: Index) -> bool:
    """Whether it picks its functions at run time, by an IFUNC or __builtin_cpu_supports."""
    entities = index.entities
    return any(map(entities.__contains__, _CPU_TESTS)) or any(
        e.kind == "ifunc" for e in entities.values()
    )


def reach_anywhere(index: Index, near: Collection[str]) -> None:
    """What is declared may be over 2 GiB away, whatever the IR says. What is defined is not."""
    for entity in index.entities.values():
        if entity.scope and not entity.is_defined and entity.name not in near:
            entity.scope, index.is_edited = "", True
        if entity.is_variable and ', code_model "' in entity.after:
            entity.after, index.is_edited = _CODE_MODEL.sub("", entity.after), True
    if HOST.has_global_stack_guard and index.in_attributes(" ssp"):
        _forbid_direct_access(index)


def _forbid_direct_access(index: Index) -> None:
    """By the module flag that LLVM consults when it declares the stack guard."""
    metadata, count = _DIRECT_ACCESS.subn(r"\g<1>0", index.metadata)
    if not count:
        head = "!llvm.module.flags = !{"
        metadata = metadata if head in metadata else f"{head}}}\n{metadata}"
        metadata = metadata.replace(head, f"{head}{_SPARE_NODE}, ").replace(", }", "}")
        metadata += f'\n{_SPARE_NODE} = !{{i32 7, !"direct-access-external-data", i32 0}}\n'
    index.metadata, index.is_edited = metadata, True


def drop_debug_information(index: Index) -> None:
    if " !DICompileUnit(" in index.metadata:
        for entity in index.entities.values():
            entity.set_text(
                _DEBUG_ATTACHMENT.sub("", entity.after), _DEBUG_ATTACHMENT.sub("", entity.body)
            )
        # A loop's metadata names its locations, so those must stay as nodes of some kind.
        index.metadata = _DEBUG_NODE.sub(
            lambda found: found[1] + '!{!"jitactors"}' if found[1] else "", index.metadata
        )
        index.is_edited = True


def forbid_builtins(index: Index, names: tuple[str, ...]) -> None:
    """Stop LLVM from folding calls to these functions, and from inventing calls to them."""
    callers = "".join(f' "no-builtin-{name}"' for name in names if re.fullmatch(r"\w+", name))
    for entity in index.entities.values():
        added = callers if entity.kind == "define" else ""
        if entity.is_function and entity.name in names:
            added += " nobuiltin"
        if added:
            entity.after, index.is_edited = types.with_attributes(entity, added), True


def require_unwind_tables(index: Index, opt: int) -> None:
    """A guard walks the stack from any instruction, in any module."""
    # On x86-64 every table is exact, and at O0 nothing finds out that a function cannot throw.
    is_implied = opt == 0 and HOST.registers.is_return_address_pushed
    if index.in_attributes(" uwtable(sync)"):
        index.attributes[:] = [e.replace(" uwtable(sync)", " uwtable") for e in index.attributes]
        index.is_edited |= not is_implied
    for function in index.functions():
        own = index.attributes_of(function)
        if function.name == _ENDS_THE_PROCESS:
            continue
        if " uwtable " not in own and not (is_implied and " nounwind " not in own):
            function.after, index.is_edited = types.with_attributes(function, " uwtable"), True


def probe_large_frames(index: Index) -> None:
    """Or a frame of over a page could skip the end of its stack, and write to other memory."""
    for function in index.functions():
        if _MAYBE_LARGE.search(function.body) and '"probe-stack"' not in index.attributes_of(
            function
        ):
            function.after = types.with_attributes(function, ' "probe-stack"="inline-asm"')
            index.is_edited = True


def extend_bool_results(index: Index) -> None:
    """Without zeroext only an i1's lowest bit is defined, and C reads the whole byte."""
    if not (bare := [e for e in index.functions() if e.middle in _BARE_BOOL and not e.is_local]):
        return
    # A musttail call needs its callee's result unchanged.
    callers = [each for each in index.functions() if " musttail call " in each.body]
    callees = {token for each in callers for token in _TAIL_CALLEE.findall(each.body)}
    for entity in bare:
        if entity not in callers and entity.token not in callees:
            entity.middle, index.is_edited = "zeroext " + entity.middle, True
