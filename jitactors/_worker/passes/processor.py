"""Remove the attributes that would quietly defeat `opt` or `cpu`, and check the features asked for.

The direct route leaves them. With a plain CPU, that changes only the choice of instructions.
"""

from ..._errors import CompileError
from ..._platform.host import HOST
from ..._protocol.image import DIRECT
from ..ir import lexer
from ..ir.attributes import Attributes
from ..ir.entities import Entity
from ..ir.index import Index
from .source import Source

_CPU, _TUNING, _FEATURES = '"target-cpu"', '"tune-cpu"', '"target-features"'
_PLAIN_CPUS = "", "x86-64", "generic"
_EXTENSIONS = "avx", "avx2", "avx512f", "avx512bw"
_CPU_TESTS = "__cpu_model", "__cpu_features2", "__aarch64_cpu_features"


def retarget(source: Source) -> None:
    """Edit each attribute group, and note the features that the IR asks for by name."""
    index, keys = source.index, (_CPU, _TUNING, _FEATURES, "optnone")
    if not (index.groups and any(map(index.has_attribute, keys))):
        return
    if DIRECT in source.routes and not _may_keep_its_attributes(index):
        source.rule_out(DIRECT)
    listed = [each for group in index.groups.values() for each in group.value(_FEATURES).split(",")]
    for number, group in index.groups.items():
        index.set_group(number, _retargeted(source, group))
    if (wanted := {each[1:] for each in listed if each[:1] == "+"}) and not _asks_the_cpu(index):
        features = *source.interface.features, *_checked(source, wanted)
        source.interface = source.interface._replace(features=features)


def _may_keep_its_attributes(index: Index) -> bool:
    """Whether its CPU is plain and it passes no vector, whose registers builds must agree on."""
    return all(group.value(_CPU) in _PLAIN_CPUS for group in index.groups.values()) and not any(
        each.is_function and not each.is_special and "<" in each.middle + each.after
        for each in index
    )


def _retargeted(source: Source, group: Attributes) -> Attributes:
    group = group.without(_CPU, _TUNING)
    if _FEATURES in group:  # they replace the target's, so repeat the target's in front
        features = ",".join(filter(None, [source.context.features, group.value(_FEATURES)]))
        group = group.plus(f"{_FEATURES}={lexer.quoted(features)}")
    if source.unit.opt and "optnone" in group:
        # clang -O0 adds the two together, so this noinline is not the author's, unless naked.
        group = group.without("optnone", "" if "naked" in group else "noinline")
    return group


def _asks_the_cpu(index: Index) -> bool:
    """Whether it picks its functions at run time, by an IFUNC or __builtin_cpu_supports."""
    return any(map(index.entities.__contains__, _CPU_TESTS)) or any(
        each.kind == "ifunc" for each in index
    )


def _checked(source: Source, wanted: set[str]) -> list[str]:
    context = source.context
    known = sorted(wanted.intersection(context.host_features))
    lacking = [e for e in known if not context.host_features[e] and e not in context.baseline]
    if lacking:
        raise CompileError(
            f"target-features asks for {', '.join(lacking)}, which this machine's CPU lacks"
        )
    return known


def features_of(source: Source, function: Entity) -> set[str]:
    """The vector extensions that its code may use, among other features."""
    enabled = set(source.context.enabled_features)
    for feature in source.index.attributes(function).value(_FEATURES).split(","):
        if feature.startswith("+avx512"):  # each implies the narrower ones
            enabled |= {feature[1:], "avx", "avx2", "avx512f"}
        elif feature.startswith("+avx"):
            enabled |= {feature[1:], "avx"}
        elif feature[1:] in _EXTENSIONS:
            enabled -= {*_EXTENSIONS[_EXTENSIONS.index(feature[1:]) :]}
    return enabled


def vector_features(source: Source, function: Entity) -> str:
    """The features that decide which registers a function's vectors are passed in."""
    enabled = features_of(source, function)
    return ",".join(["+" + each for each in HOST.vector_features if each in enabled])
