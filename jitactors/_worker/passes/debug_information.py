"""Drop debug information unless the Jit has `debug`. It would double the time of a build."""

from ..._protocol.image import DIRECT
from ..ir import metadata
from .source import Source


def applies(source: Source) -> bool:
    index = source.index
    return bool(index.metadata) and (
        metadata.has_debug_information(index) or metadata.DEBUG_FLAG in metadata.flags(index)
    )


def run(source: Source) -> None:
    source.rule_out(DIRECT)  # only the verifier finds out whether it is valid
    if not source.context.debug and metadata.has_debug_information(source.index):
        metadata.drop_debug_information(source.index)
