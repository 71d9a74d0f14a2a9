"""The `imports` option: what each kind of value means."""

import ctypes
import operator
from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from ._calls import arguments
from ._calls.callbacks import Callback
from ._errors import Refused
from ._handles import Function, Handle
from ._lifetime import NO_IMPORTS, Export, Imports, ModuleState
from ._link import symbols


@attrs.frozen
class ImportedFunction:
    module: ModuleState
    export: Export


@attrs.frozen
class ImportedAddress:
    address: int
    owner: object  # the ctypes object, kept alive for the code's sake


def state_of(handle: Handle, jit: object) -> ModuleState:
    module = handle._open()
    if module.home.jit is not jit:
        raise Refused(f"{handle!r} belongs to another Jit")
    return module


def take(given: Mapping[str, Any] | None, jit: object) -> Imports:
    """Take hold of the values now, so that the caller may close or change its own."""
    if given is None:
        return NO_IMPORTS
    if not isinstance(given, Mapping):
        raise TypeError(f"imports must be a mapping of names, not {type(given).__name__}")
    not_builtin = builtin_names(given)
    values = {name: _value(name, each, jit) for name, each in given.items()}
    modules = (each.module for each in values.values() if isinstance(each, ImportedFunction))
    return Imports(values, modules, not_builtin) if values else NO_IMPORTS


def builtin_names(names: Iterable[str]) -> tuple[str, ...]:
    """The names that change how a source is compiled. The others matter only to the linker."""
    if isinstance(names, str | bytes):
        raise TypeError(f"imports must be a collection of names, such as [{names!r}]")
    names = list(names)
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"the name of an import must be a str, not {name!r}")
    # As exact strings: a subclass, such as an enum's member, cannot be sent to a worker.
    return tuple(sorted(filter(symbols.may_be_builtin, map(str.__str__, names))))


def _value(name: str, value: Any, jit: object) -> object:
    if isinstance(value, Function):
        return ImportedFunction(state_of(value, jit), value._export)
    if isinstance(value, Callback):
        return value
    if (address := arguments.pointer_target(value)) is None:
        address = _plain_address(name, value)
    if not 0 < address < 1 << 64:
        raise ValueError(f"imports[{name!r}] is {address}, which is not an address")
    return ImportedAddress(address, value)


def _plain_address(name: str, value: Any) -> int:
    try:
        return ctypes.addressof(value)
    except TypeError:
        is_array = hasattr(value, "__len__")  # NumPy's have __index__
        if hasattr(value, "__index__") and not (is_array or isinstance(value, bool | type)):
            return operator.index(value)
    hint = "; wrap it in jitactors.callback()" if callable(value) else ""
    raise TypeError(
        f"imports[{name!r}] must be a Function, a callback, a ctypes object or an address, "
        f"not {type(value).__name__}{hint}"
    )
