"""Function, and what all handles have in common: they are passive holders, for any thread."""

import functools
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, NoReturn, Protocol, Self, TypeVar

from ..._errors import ClosedError, SignatureError
from ..._platform import objects
from ..._platform.cpython import native
from ..loading.exports import Export
from . import arguments, c_types, glue, introspection
from .introspection import PerInstance

# Awaits `call(address of the cancel byte)` in a thread. The layer that knows event loops sets it.
run_in_thread: Callable[[Callable[[int], Any]], Awaitable[Any]] = NotImplemented

_Held = TypeVar("_Held")


class Callee(Protocol):
    """What a Function needs of its module or its namespace."""

    @property
    def anchor(self) -> object: ...

    def current(self) -> object: ...

    def call_target(self, export: Export) -> tuple[object, int]: ...

    def address(self, export: Export) -> int: ...

    def note_use(self) -> None: ...


class Pin(NamedTuple):
    """A holder that lives inside a ctypes object."""

    module: object
    anchor: object
    held: object  # a lease or a program


class Handle(Generic[_Held]):
    """One holder of a module."""

    __slots__ = ("__weakref__",)
    _module: _Held | None

    def _open(self) -> _Held:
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


@native(objects.Function)
class Function(Handle[Callee]):
    """A callable export of a module. `fn(*args)` holds the GIL, and works from any thread."""

    __slots__ = ("_export", "_holder", "_lease_source", "_module")
    _lease_source: object
    _thunk: int
    _index: int
    _shape: int

    def __init__(self, module: Callee, export: Export) -> None:
        self._module = module
        self._export = export
        self._holder = None
        self._lease_source, self._index = module.call_target(export)
        self._thunk, self._shape = glue.address(export.thunk_key), export.thunk_key.shape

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
