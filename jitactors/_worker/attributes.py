"""Remove what would quietly defeat `opt`, `cpu`, `imports` or the small code model."""

import re

from .._errors import CompileError
from .llvm import Context
from .outline import Outline, closing_parenthesis

_CPU = re.compile(r' "(?:target|tune)-cpu"="[^"]*"')
_FEATURES = re.compile(r'"target-features"="([^"]*)"')
_OPTNONE = re.compile(r'("[^"]*")| (?:optnone|noinline)\b')
_BARE_BOOL = re.compile(r"(?:noundef )?i1 ")
_CODE_MODEL = re.compile(r', code_model "\w+"')
_EMISSION_KIND = re.compile(r"emissionKind: \w+")
_AFTER_PARAMETERS = re.compile(r"(?: (?:local_)?unnamed_addr)?(?: addrspace\(\d+\))?")


def retarget(context: Context, outline: Outline, opt: int) -> tuple[str, ...]:
    """Edit the attribute groups, and return the CPU features that they ask for."""
    wanted: set[str] = set()

    def extend(found: re.Match[str]) -> str:
        # A function's features replace the target's, so repeat the target's in front.
        features = found[1].split(",")
        wanted.update(each[1:] for each in features if each.startswith("+"))
        return f'"target-features"="{",".join(filter(None, [context.features, *features]))}"'

    for index in outline.attribute_lines:
        line = _FEATURES.sub(extend, _CPU.sub("", outline.lines[index]))
        if opt and " optnone" in line:
            # clang -O0 adds the two together, so this noinline is not the author's.
            line = _OPTNONE.sub(lambda found: found[1] or "", line)
        outline.set_line(index, line.replace("= { }", '= { "jitactors" }'))  # none may be empty
    if not wanted or _asks_the_cpu(outline):
        return ()
    known = sorted(each for each in wanted if each in context.host_features)
    lacking = [e for e in known if not context.host_features[e] and e not in context.baseline]
    if lacking:
        raise CompileError(
            f"target-features asks for {', '.join(lacking)}, which this machine's CPU lacks"
        )
    return tuple(known)


def _asks_the_cpu(outline: Outline) -> bool:
    """Whether it picks its functions at run time, by an IFUNC or __builtin_cpu_supports."""
    entities = outline.entities
    return "__cpu_model" in entities or any(each.kind == "ifunc" for each in entities.values())


def reach_anywhere(outline: Outline) -> None:
    """What is declared may be over 2 GiB away, whatever the IR says. What is defined is not."""
    for entity in outline.entities.values():
        if entity.scope and not entity.is_defined:
            entity.scope = ""
            outline.rewrite(entity)
        if entity.kind in ("global", "constant") and ', code_model "' in entity.after:
            entity.after = _CODE_MODEL.sub("", entity.after)
            outline.rewrite(entity)


def drop_debug_tables(outline: Outline) -> None:
    """They are never loaded, and LLVM aborts while emitting those of older C++."""
    for index, line in enumerate(outline.lines):
        if line.startswith("!") and " = distinct !DICompileUnit(" in line:
            outline.set_line(index, _EMISSION_KIND.sub("emissionKind: NoDebug", line))


def forbid_builtins(outline: Outline, names: tuple[str, ...]) -> None:
    """Stop LLVM from folding calls to these functions, and from inventing calls to them."""
    callers = "".join(f' "no-builtin-{name}"' for name in names if re.fullmatch(r"\w+", name))
    for entity in outline.entities.values():
        added = callers if entity.kind == "define" else ""
        if entity.kind in ("define", "declare") and entity.name in names:
            added += " nobuiltin"
        if added:
            entity.after = with_function_attributes(entity.after, added)
            outline.rewrite(entity)


def with_function_attributes(after: str, attributes: str) -> str:
    found = _AFTER_PARAMETERS.match(after, closing_parenthesis(after))
    end = found.end() if found else 0
    return after[:end] + attributes + after[end:]


def extend_bool_results(outline: Outline) -> None:
    """Without zeroext only an i1's lowest bit is defined, and C reads the whole byte."""
    for entity in outline.entities.values():
        if entity.kind == "define" and not entity.is_local and _BARE_BOOL.fullmatch(entity.middle):
            entity.middle = "zeroext " + entity.middle
            outline.rewrite(entity)
