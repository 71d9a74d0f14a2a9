"""A module's exports: their signatures, and the order that handles and stubs know them by."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

from ..._errors import SignatureError
from ..._protocol import kernels, signature
from ..._protocol.orders import Interface
from ..._protocol.signature import Signature
from . import signature_keys

_MAX_SHARED_EXPORTS = 8

_Pairs = tuple[tuple[str, str], ...]


class Export(NamedTuple):
    """A function that a module offers."""

    name: str
    number: int  # its place in each build's table, and among the stubs
    signature: Signature
    thunk_key: signature_keys.Key
    parameter_names: str = ""  # the IR's, with commas between them
    address: int = 0  # only in a namespace, where it never changes


Exports = Mapping[str, Export]


def of(interface: Interface, declared: _Pairs) -> Exports:
    """Return a build's exports. A signature that the caller declares overrides the IR's."""
    return bind(interface.exports, interface.signatures + declared, interface.parameter_names)


def bind(prototypes: _Pairs, declared: _Pairs, names: tuple[str, ...] = ()) -> Exports:
    """Give each export its signature. Small modules may share the result, so never change it."""
    make = _bind_shared if len(prototypes) <= _MAX_SHARED_EXPORTS else _bind
    return make(prototypes, declared, names)


def _bind(prototypes: _Pairs, declared: _Pairs, names: tuple[str, ...]) -> Exports:
    texts = dict(declared)
    exports = {}
    for number, (name, prototype) in enumerate(prototypes):
        text = texts.pop(name, None)
        try:
            bound = signature.bind(None if text == kernels.INFERRED else text, prototype)
        except SignatureError as error:
            raise SignatureError(f"{name}: {error}") from None
        parameters = names[number] if number < len(names) else ""
        exports[name] = Export(name, number, bound, signature_keys.thunk_key(bound), parameters)
    if texts:
        raise SignatureError(f"there is a signature for {', '.join(texts)}, but no such export")
    return exports


_bind_shared = functools.lru_cache(maxsize=64)(_bind)


def after(earlier: Exports, exports: Exports, interface: Interface) -> list[Export]:
    """Check a new build's exports against the `earlier`, and put those first, in their order."""
    translated = dict(interface.signatures)  # formulas and kernels
    for name, old in earlier.items():
        if (new := exports.get(name)) is None:
            raise SignatureError(f"the new program does not export {name}")
        one, other = old.signature, new.signature
        if (one.key, one.prototype) != (other.key, other.prototype):
            raise SignatureError(
                f"{name} was {_in_full(one)}, and the new program makes it {_in_full(other)}"
            )
        if name in translated:
            _check_places(old, new)
    return [exports[name] for name in {**earlier, **exports}]


def _check_places(old: Export, new: Export) -> None:
    """Refuse a parameter that has moved, since callers pass by position. One may be renamed."""
    before, now = (each.parameter_names.split(",") for each in (old, new))
    for place, name in enumerate(now):
        if name and name in before and before.index(name) != place:
            raise SignatureError(
                f"{old.name} took ({', '.join(filter(None, before))}), and in the new program "
                f"{name} has moved; keep the parameters in their order, as `types` can"
            )


def _in_full(one: Signature) -> str:
    return str(one) if str(one) == one.prototype else f"{one} (in the IR, {one.prototype})"
