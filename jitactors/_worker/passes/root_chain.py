"""Make the shadow-stack collector's chain a weak variable, so that a namespace has only one.

LLVM would define it during code generation, where no pass and no namespace knows of it.
"""

from ..._platform.host import SYSTEM
from ..._platform.systems import EXCEPTIONS
from .source import Source

NAME = "llvm_gc_root_chain"
_COLLECTOR = 'gc "shadow-stack"'


def applies(source: Source) -> bool:
    index = source.index
    return NAME in index.entities or any(each.has(_COLLECTOR) for each in index.functions())


def run(source: Source) -> None:
    _share_chain(source)
    if EXCEPTIONS not in SYSTEM.features:  # or LLVM adds handlers, which need an unwinder
        for function in source.index.functions():
            if function.has(_COLLECTOR):
                source.index.add_attributes(function, "nounwind")


def _share_chain(source: Source) -> None:
    index = source.index
    if (chain := index.entities.get(NAME)) is None:
        source.visible.append(index.add(f"@{NAME} = weak global ptr null"))
    elif not chain.is_variable or chain in source.thread_locals or NAME in source.supplied:
        return
    elif not chain.is_defined:
        index.edit(chain, kind="global", linkage="weak", scope="", after="ptr null")
    elif chain.scope or not chain.linkage.startswith(("weak", "linkonce")):
        # Each partition gets a copy from LLVM, and only a preemptible name binds them to one.
        source.visible += [chain] * chain.is_local
        index.edit(chain, linkage="weak", scope="")
