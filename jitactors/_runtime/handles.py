"""Module and Namespace: passive holders, for any thread, with no event loop."""

from collections.abc import Iterator
from typing import Any

from .._protocol.orders import THREAD_LOCAL
from .calls import c_types, thread_locals
from .calls.function import Function, Handle, Pin
from .loading.symbol_table import Variable
from .namespace.namespaces import Held, NamespaceState

_MAX_NAMES_SHOWN = 8


class Module(Handle[Held]):
    """Compiled code with globals of its own. It lives as long as any holder, even past its Jit."""

    __slots__ = ("_module",)

    def __init__(self, module: Held) -> None:
        self._module = module

    @property
    def name(self) -> str:
        """The `name` that it was given, or else its file's or its first function's."""
        return str(self._open().name)

    @property
    def opt(self) -> int | None:
        """The level now running, or None after `free_generated_code`."""
        level: int | None = self._open().level
        return level

    @property
    def code_bytes(self) -> int:
        """The code and data of its current program, with every build of that."""
        if (lease := self._open().state.lease) is None:
            return 0
        return int(lease.program.stubs.size + sum(e.memory.size for e in lease.program.builds))

    def __getitem__(self, name: str) -> "Function":
        """A new Function, which holds the code by itself."""
        module = self._open()
        if (export := module.exports.get(name)) is None:
            raise KeyError(
                f"module {module.name!r} has no function {name!r}; it has {_names(module)}"
            )
        return Function(module, export)

    def __contains__(self, name: object) -> bool:
        return name in self._open().exports

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._open().exports))

    def variable(self, name: str, ctype: Any) -> Any:
        """A global as an instance of a ctypes type, which keeps the present program alive.

        It shares the global's memory; for a `constant` it is a copy, and for a thread-local it is
        the calling thread's. `internal` and `private` globals are not visible.
        """
        module = self._open()
        pin = Pin(module, module.anchor, program := module.state.current().program)
        if (found := program.symbols.variable(name)) is None:
            raise KeyError(f"module {module.name!r} has no visible variable {name!r}")
        return _view(name, ctype, found, pin)

    def clone(self) -> "Module":
        """Another holder of the same module."""
        return Module(self._open())

    def __repr__(self) -> str:
        if (module := self._module) is None:
            return "<closed jitactors.Module>"
        state = "not loaded" if module.level is None else f"O{module.level}"
        return f"<jitactors.Module {module.name!r}, {state}: {_names(module)}>"


class Namespace(Handle[NamespaceState]):
    """Modules that link against each other by name, and may redefine each other's functions."""

    __slots__ = ("_module",)

    def __init__(self, space: NamespaceState) -> None:
        self._module = space

    def __getitem__(self, name: str) -> "Function":
        """A new Function, which always calls the newest definition, and holds the namespace."""
        space = self._open()
        if (export := space.exports.get(name)) is None:
            raise KeyError(f"the namespace has no function {name!r}; it has {_names(space)}")
        space.definers[name].note_use()
        return Function(space, export)

    def __contains__(self, name: object) -> bool:
        return name in self._open().exports

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._open().exports))

    @property
    def undefined(self) -> tuple[str, ...]:
        """The functions that members call, and that nothing has defined yet, in order."""
        return tuple(sorted(self._open().undefined))

    def variable(self, name: str, ctype: Any) -> Any:
        """A member's global, as `Module.variable` gives it. It holds the namespace."""
        space = self._open()
        if name not in space.variables:
            raise KeyError(f"the namespace has no variable {name!r}")
        return _view(name, ctype, space.variables[name][0], space)

    def clone(self) -> "Namespace":
        """Another holder of the same namespace."""
        return Namespace(self._open())

    def __repr__(self) -> str:
        if (space := self._module) is None:
            return "<closed jitactors.Namespace>"
        return f"<jitactors.Namespace: {_names(space)}>"


def _view(name: str, ctype: Any, found: Variable, holder: object) -> Any:
    needed, size = c_types.size_of(ctype), found.size
    if found.kind == THREAD_LOCAL:
        size = thread_locals.size_of(found.address) or needed
    if needed > size:
        raise ValueError(f"{name} has {size} bytes, but {ctype.__name__} needs {needed}")
    return c_types.variable(ctype, found, holder)


def _names(module: Held) -> str:
    names = list(module.exports)
    more = len(names) - _MAX_NAMES_SHOWN
    shown = ", ".join(names[:_MAX_NAMES_SHOWN]) or "no functions"
    return f"{shown} and {more} more" if more > 0 else shown
