"""Drop the options that clang leaves for a linker. LLVM's ELF writer aborts on other systems'."""

from ..ir import metadata
from .source import Source

NAME = "llvm.linker.options"


def applies(source: Source) -> bool:
    return f"!{NAME} = " in source.index.metadata


def run(source: Source) -> None:
    metadata.remove_named(source.index, f"!{NAME}")
