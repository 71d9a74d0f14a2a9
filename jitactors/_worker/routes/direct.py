"""The quickest O0 build of a large source: one worker emits it as it is, while another reads it.

The first has only llvmlite's setters, and does not verify. Its object is used if the second finds
that the source is valid, and no pass rules this route out. Both give each symbol the same name.
"""

from ..._platform.host import SYSTEM
from .. import build, passes
from ..ir import intake
from ..ir.index import OUR_PREFIX
from ..llvm import remarks
from ..llvm.binding import Context, LlvmModule
from ..passes import private_names, sharing, stack_probes


def emit(context: Context, source: str | bytes) -> list[bytes]:
    """Return its object, after one with entries that probe any large frames; or none at all."""
    if intake.may_have_debug_information(source):
        return []  # LLVM could abort on that, unverified
    if _may_need_porting(source):
        return []
    with intake.parse(context, source)[0] as module:
        module.set_target(context.triple, context.layout)
        _share_everything(module)
        context.inline_what_must_be(module)
        with remarks.frame_sizes() as sizes:
            obj = build.to_object(context, module, 0)
    entries = [
        stack_probes.probing_entry(name, name + build.OVERRIDDEN, size)
        for name, size in sizes.items()
        if size >= stack_probes.LARGE_FRAME
    ]
    if not entries or SYSTEM.has_microsoft_abi:
        return [obj]
    with LlvmModule(context.header + "".join(entries)) as module:
        return [build.to_object(context, module, 0), obj]


def _may_need_porting(source: str | bytes) -> bool:
    """Whether it may have what other systems' compilers write, and LLVM aborts on, unedited."""
    text = source if isinstance(source, str) else source.decode("latin-1")
    if text.startswith(("BC", "\xde")):  # bitcode, which cannot be searched
        return bool(SYSTEM.triple)
    has_foreign_probes = text.count('"probe-stack"=') > text.count('"probe-stack"="inline-asm"')
    return has_foreign_probes or any(name in text for name in passes.NAMES_TO_PORT)


def _share_everything(module: LlvmModule) -> None:
    """Give each symbol the name and linkage that the passes for names and sharing give it."""
    for are_functions in (False, True):
        for number, value in enumerate(module.values(are_functions)):
            linkage = value.linkage
            if value.is_declaration or linkage in ("available_externally", "appending"):
                continue
            if private_names.needs_one(name := value.name, linkage, are_functions):
                value.rename(OUR_PREFIX + private_names.stem(name, are_functions, number))
            if are_functions:
                value.relink("external", is_hidden=True)
            else:
                value.relink("weak", not sharing.is_preemptible(linkage, value.is_hidden))
