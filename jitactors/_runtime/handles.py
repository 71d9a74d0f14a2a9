"""Module, Function and Namespace: passive holders, for any thread, with no event loop."""

import functools
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn, Self

from .._errors import ClosedError, SignatureError
from .._platform.cpython import native
from .._protocol.orders import THREAD_LOCAL
from .calls import arguments, c_types, glue, introspection, thread_locals
from .calls.introspection import PerInstance
from .lifetime.lifetimes import Pin
from .loading.exports import Export
from .loading.symbol_table import Variable

# Awaits `call(address of the cancel byte)` in a thread. The layer that knows event loops sets it.
run_in_thread: Callable[[Callable[[int], Any]], Awaitable[Any]] = NotImplemented

_MAX_NAMES_SHOWN = 8


class Handle:
    """One holder of a module."""

    __slots__ = ("__weakref__",)
    _module: Any  # a ModuleState or what stands for one, or None

    def _open(self) -> Any:
        if (module := self._module) is None:
            raise ClosedError(f"{self!r} cannot be used")
        return module

    def close(self) -> None:
        """Drop this one holder. Idempotent, never blocks, and safe from any thread."""
        self._module = None

    def __enter__(self) -> Self:
        self._open()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"a {type(self).__name__} points into this process and cannot be pickled or copied; "
            "use clone(), or send an Artifact from Jit.build()"
        )


class Module(Handle):
    """Compiled code with globals of its own. It lives as long as any holder, even past its Jit."""

    __slots__ = ("_module",)

    def __init__(self, module: object) -> None:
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


class Namespace(Handle):
    """Modules that link against each other by name, and may redefine each other's functions."""

    __slots__ = ("_module",)

    def __init__(self, space: object) -> None:
        self._module = space

    def __getitem__(self, name: str) -> "Function":
        """A new Function, which always calls the newest definition, and holds the namespace."""
        space = self._open()
        if (export := space.exports.get(name)) is None:
            raise KeyError(f"the namespace has no function {name!r}; it has {_names(space)}")
        space.definitions[name].module.note_use()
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


def _names(module: Any) -> str:
    names = list(module.exports)
    more = len(names) - _MAX_NAMES_SHOWN
    shown = ", ".join(names[:_MAX_NAMES_SHOWN]) or "no functions"
    return f"{shown} and {more} more" if more > 0 else shown


@native("function", "_thunk", "_index", slots=("_lease_source", "_holder"), called_through="_thunk")
class Function(Handle):
    """A callable export of a module. `fn(*args)` holds the GIL, and works from any thread."""

    __slots__ = ("_export", "_holder", "_lease_source", "_module")
    _thunk: int
    _index: int

    def __init__(self, module: Any, export: Export) -> None:
        self._module = module
        self._export = export
        self._holder = None
        self._lease_source, self._index = module.call_target(export)
        self._thunk = glue.addresses[export.thunk_key]

    def close(self) -> None:
        """Drop this one holder. Idempotent, never blocks, and safe from any thread."""
        # The module first: `_refuse` reads it to say why a call found no lease source.
        self._module = self._lease_source = self._holder = None

    if TYPE_CHECKING:

        def __call__(self, *args: Any) -> Any: ...

    def nogil(self, *args: Any) -> Any:
        """Call it, and let other Python threads run meanwhile."""
        return glue.released()(self, args, 0)

    async def in_thread(self, *args: Any) -> Any:
        """Call it in another thread, without the GIL, under trio or asyncio.

        Cancellation stops the code of a guarded module, and sets the `cancel` byte if the signature
        has one. It waits for the call to end, and then raises.
        """
        with self.clone() as held:
            return await run_in_thread(functools.partial(glue.released(), held, args))

    def to_ctypes(self) -> Any:
        """A ctypes function pointer that follows swaps. Its arguments are not checked.

        It counts as a call that has not ended: no program that it could reach is freed before it.
        """
        module = self._open()
        self._check_callable()
        pin = Pin(module, module.anchor, module.current())
        try:
            kind = c_types.function_type(self._export.signature)
        except SignatureError as error:
            raise SignatureError(f"{self._export.name}: {error}") from None
        pointer = kind(module.address(self._export))
        pointer.holder = pin
        module.note_use()
        return pointer

    @property
    def __name__(self) -> str:
        return self._export.name

    __signature__ = PerInstance(introspection.python_signature)

    @property
    def signature(self) -> str:
        """The declared or inferred signature, such as "i64(i64, i64)"."""
        return str(self._export.signature)

    def clone(self) -> "Function":
        """Another holder of the same function."""
        return Function(self._open(), self._export)

    def _check_callable(self) -> None:
        if problem := self._export.signature.problem:
            raise SignatureError(
                f"Python cannot call {self._export.name}, which is {self.signature}: {problem}"
            )

    def _refuse(self, /, *args: Any, **keywords: Any) -> NoReturn:
        """The thunk calls this with the arguments of a call that it would not make."""
        name = self._export.name
        self._open().current()
        self._check_callable()
        if keywords:
            raise TypeError(f"{name}() takes no keyword arguments")
        arguments.check_call(name, self._export.signature, args)
        raise TypeError(f"{name}(): the arguments, or the module, changed during the call")

    def __repr__(self) -> str:
        closed = "closed " if self._module is None else ""
        return f"<{closed}jitactors.Function {self._export.name}: {self.signature}>"


# Now, since the class that `native` makes has a docstring of its own.
Function.__doc__ = PerInstance(introspection.documentation, Function.__doc__)  # type: ignore[assignment]
