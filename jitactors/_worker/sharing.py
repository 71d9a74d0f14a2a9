"""Make a program's globals reachable by name, so that its later builds can reuse them.

A `weak` variable is neither folded, shrunk nor initialised at compile time, and code reaches it by
a relocation against its own name. `weak_odr` does the same for constants and for functions whose
address is taken, and still lets LLVM fold and inline them. `hidden` keeps the access direct.
"""

import re
from collections.abc import Iterator

from .outline import NAME, Entity, Outline

# A reference, and the parenthesis that makes it a call. Strings match only so as to be skipped.
_REFERENCE = re.compile(rf'([@%]{NAME})(\(?)|"[^"]*"')
_GLOBAL_REFERENCE = re.compile(rf'@({NAME})(\(?)|"[^"]*"')
_ADDRESS_ARITHMETIC = re.compile(rf"  (%{NAME}) = getelementptr ")
_PLAIN_LOAD = re.compile(rf"  %{NAME} = load (?!volatile|atomic)")
# As a constant, it would be written out in full.
_MANY_ZEROS = re.compile(r"(?:\[\d{5,} x |\[\d{3,} x \[).* (?:zeroinitializer|undef|poison)\b")
_ASSEMBLY = re.compile(r'^module asm "|\basm (?:\w+ )*"', re.MULTILINE)
_ASSEMBLY_DATA = re.compile(r'\basm (?:\w+ )*"[^"]*\.(?:data|bss|l?comm|(?:push)?section)\b')


def obstacle(text: str) -> str:
    """Why a second build of this module would not share all of the first's state, if so."""
    if "blockaddress(@" in text and "blockaddress(@" in re.sub(r'"[^"]*"', "", text):
        return "it takes the address of a block (blockaddress)"
    if " asm " in text and _ASSEMBLY_DATA.search(text):
        return "its assembly defines data of its own"
    return ""


def share(outline: Outline, text: str) -> list[str]:
    """Edit the module, and return the names of all that its builds must share."""
    if len(outline.entities) == text.count("@") and "\n@" not in text:
        return []  # only functions, and nothing refers to one
    defined = [each for each in outline.entities.values() if each.is_defined]
    if not (" asm " in text and _ASSEMBLY.search(text)):
        # Sharing a variable forbids folding it, which can cost a loop most of its speed.
        for entity in _never_written(outline, defined):
            entity.kind = "constant"
    taken = _addresses_taken(outline)
    shared = [
        each
        for each in defined
        if not each.is_special and (each.kind != "define" or each.token in taken)
    ]
    _name_the_nameless(outline, shared)
    for entity in shared:
        entity.linkage = "weak" if entity.kind == "global" else "weak_odr"
        entity.scope = "hidden "
        outline.rewrite(entity)
    return [each.name for each in shared] + _section_bounds(outline)


def _section_bounds(outline: Outline) -> list[str]:
    return [
        each.name
        for each in outline.entities.values()
        if each.token.startswith(("__start_", "__stop_")) and not each.is_defined
    ]


def _addresses_taken(outline: Outline) -> set[str]:
    taken: set[str] = set()
    for line in outline.lines:
        if "@" in line and not line.startswith(("@llvm.", "!")):
            taken.update(token for token, call in _GLOBAL_REFERENCE.findall(line) if not call)
    return taken


def _never_written(outline: Outline, defined: list[Entity]) -> list[Entity]:
    """The local variables that are only ever loaded from."""
    candidates = {
        "@" + each.token: each
        for each in defined
        if each.kind == "global"
        and each.is_local
        and "externally_initialized" not in each.middle
        and ", section " not in each.after
        and not _MANY_ZEROS.search(each.after)
    }
    for entity in outline.entities.values():
        if not candidates:
            break
        body = [entity.after, *outline.lines[entity.index + 1 : entity.end]]
        for reference in list(_escaping(body, candidates)):
            candidates.pop(reference, None)
    return list(candidates.values())


def _escaping(body: list[str], candidates: dict[str, Entity]) -> Iterator[str]:
    """The candidates that this body uses for anything but to compute an address and load."""
    sources: dict[str, list[str]] = {}
    escaped: list[str] = []
    for line in body:
        if _PLAIN_LOAD.match(line) or line.startswith("    #dbg_"):
            continue
        references = [each for each, _ in _REFERENCE.findall(line)]
        if (found := _ADDRESS_ARITHMETIC.match(line)) and "ptrtoint" not in line:
            sources[found[1]] = references[1:]
        else:
            escaped += references
    while escaped:
        reference = escaped.pop()
        escaped += sources.pop(reference, ())
        if reference in candidates:
            yield reference


def _name_the_nameless(outline: Outline, shared: list[Entity]) -> None:
    """Numbered globals have no symbol, and a weak name that starts with .L aborts LLVM."""
    renamed = {}
    for entity in shared:
        if entity.token.isdecimal() or entity.name.startswith(".L"):
            renamed[entity.token] = f"jitactors.global.{entity.index}"
    if not renamed:
        return

    def rename(found: re.Match[str]) -> str:
        return f"@{renamed[found[1]]}{found[2]}" if found[1] in renamed else found[0]

    for index, line in enumerate(outline.lines):
        if "@" in line:
            outline.set_line(index, _GLOBAL_REFERENCE.sub(rename, line))
    for entity in outline.entities.values():
        entity.token = renamed.get(entity.token, entity.token)
        entity.after = _GLOBAL_REFERENCE.sub(rename, entity.after)
    outline.entities = {each.token: each for each in outline.entities.values()}
