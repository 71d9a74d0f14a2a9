"""The `imports` option: what each kind of value means."""

import ctypes
import inspect
import operator
import os
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar, cast

from .._errors import InvalidArgument
from .._link import symbols
from .._runtime.calls import arguments, c_types
from .._runtime.calls.callbacks import Callback
from .._runtime.calls.function import Function, Handle
from .._runtime.handles import Module, Namespace
from .._runtime.lifetime import under_construction
from .._runtime.linking.imports import NOTHING, ImportedAddress, ImportedFunction, Offer, Offered
from .._runtime.linking.libraries import InlinedModule
from .._runtime.loading.exports import Export
from .._runtime.namespace.namespaces import Held, NamespaceState
from .options import Imports

_State = TypeVar("_State", bound=Held)

# A service passes the same large mapping again and again, and its modules then share one copy.
_last: tuple[dict[str, Offered], tuple[str, ...]] = {}, ()


def state_of(handle: Handle[_State], jit: object) -> _State:
    if handle._open().owner.pid != os.getpid():
        raise InvalidArgument(
            f"{handle!r} belongs to another Jit, in the parent of this forked process; only "
            "functions for imports and modules for inline_from can come from there"
        )
    return state_to_call(handle, jit)


def state_to_call(handle: Handle[_State], jit: object) -> _State:
    """Open a handle to import from, which may also come from the parent of a forked process.

    Another Jit of this process could swap its module, and would not tell our importers.
    """
    module = handle._open()
    if module.owner.jit is not jit and module.owner.pid == os.getpid():
        raise InvalidArgument(f"{handle!r} belongs to another Jit")
    return module


def take(given: Imports, jit: object, namespace: Any = None, inline_from: Any = ()) -> Offer:
    """Check a request's imports and hold them, so that the caller may close or change its own."""
    if not isinstance(namespace, Namespace | None):
        raise TypeError(f"namespace must be a Namespace, not {type(namespace).__name__}")
    joins = None if namespace is None else _to_link_against(namespace, jit)
    libraries = take_libraries(inline_from, jit)
    if isinstance(given, Namespace):
        space = _to_link_against(given, jit)
        defined = space.names() if libraries else ()
        return NOTHING.beside(None if space is joins else space, joins, libraries, defined)
    offer = NOTHING if given is None else _take_mapping(given, jit)
    return offer.beside(None, joins, libraries) if joins or libraries else offer


def _to_link_against(namespace: Namespace, jit: object) -> NamespaceState:
    space = state_of(namespace, jit)
    under_construction.check_is_free(space.membership.id, "the namespace")
    return space


def take_libraries(modules: Any, jit: object) -> tuple[InlinedModule, ...]:
    if isinstance(modules, Handle):
        raise TypeError("inline_from takes a list of modules, such as [module]")
    libraries = []
    for each in modules or ():
        if not isinstance(each, Module):
            raise TypeError(f"inline_from takes Modules, not {type(each).__name__}")
        libraries.append(InlinedModule.of(state_to_call(each, jit)))
    return tuple(libraries)


def _take_mapping(given: Mapping[str, Any], jit: object) -> Offer:
    global _last
    if not isinstance(given, Mapping):
        raise TypeError(
            f"imports must be a mapping of names or a Namespace, not {type(given).__name__}"
        )
    offered: dict[str, Offered] = {}
    held: list[object] = []
    for name, value in given.items():
        if isinstance(value, Function):
            module = state_to_call(cast("Handle[Held]", value), jit)
            offered[name] = weakref.ref(module), _function, value._export
            held += module, module.anchor
        else:
            offered[name] = _offer(name, value)
            held.append(value)
    if offered != (known := _last)[0]:
        known = offered, builtin_names(offered)
        if all(each[0] is int or isinstance(each[0], weakref.ref) for each in offered.values()):
            _last = known  # only if it keeps nothing alive
    return Offer(*known, held) if offered else NOTHING


def builtin_names(names: Iterable[str]) -> tuple[str, ...]:
    """Pick the imports that change how a source is compiled. Others matter only to the linker."""
    if isinstance(names, str | bytes):
        raise TypeError(f"imports must be a collection of names, such as [{names!r}]")
    if isinstance(names, Namespace):
        raise TypeError("build takes no namespace; give it to load")
    names = list(names)
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"the name of an import must be a str, not {name!r}")
    # As exact strings: a subclass, such as an enum's member, cannot be sent to a worker.
    return tuple(sorted(filter(symbols.may_be_builtin, map(str.__str__, names))))


def _function(module: Held, export: Export) -> ImportedFunction:
    return ImportedFunction(module, export, module.anchor)


def _callback(function: Callable[..., Any], signature: str) -> Callback:
    return Callback(signature, function)


def _address(owner: object, found: tuple[int, bool]) -> ImportedAddress:
    return ImportedAddress(*found, owner)


def _offer(name: str, value: Any) -> Offered:
    if isinstance(value, Callback):
        return _weakly(value._function), _callback, value._signature
    if (address := arguments.pointer_target(value)) is None:
        address = _plain_address(name, value)
    if not 0 < address < 1 << 64:
        raise ValueError(f"imports[{name!r}] is {address}, which is not an address")
    if hasattr(value, "__index__"):
        return int, _address, (address, False)  # int() is an owner that never goes
    return _weakly(getattr(value, "_obj", value)), _address, c_types.real_address(value, address)


def _weakly(target: Any) -> Callable[[], Any]:
    """Return a weak reference, or a strong one if the target can have none."""
    try:
        return _SameMethod(target) if inspect.ismethod(target) else _SameObject(target)
    except TypeError:
        return lambda: target


class _SameObject(weakref.ref[Any]):
    """A weak reference that compares its targets by identity, since an array's == is no answer."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _SameObject) and self() is other() is not None


class _SameMethod(weakref.WeakMethod[Any]):
    """A weak reference to a bound method, which equals only itself."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return self is other


def _plain_address(name: str, value: Any) -> int:
    try:
        return ctypes.addressof(value)
    except TypeError:
        is_array = hasattr(value, "__len__")  # NumPy's have __index__
        if hasattr(value, "__index__") and not (is_array or isinstance(value, bool | type)):
            return operator.index(value)
    hint = "; wrap it in jitactors.callback()" if callable(value) else ""
    if hasattr(value, "ctypes") and hasattr(value, "native_name"):
        hint = "; for a numba cfunc, pass its .ctypes"
    raise TypeError(
        f"imports[{name!r}] must be a Function, a callback, a ctypes object or an address, "
        f"not {type(value).__name__}{hint}"
    )
