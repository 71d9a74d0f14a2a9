"""`native`: a Python function that is compiled for its arguments' types, when it is called."""

import functools
import inspect
import linecache
import operator
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple, overload

from . import blocking
from ._api import in_thread, options, requests
from ._errors import ClosedError
from ._platform import cpython, layouts, objects
from ._platform.host import SYSTEM
from ._platform.systems import GUARD
from ._runtime.calls import dispatch, glue
from ._runtime.calls.function import Function
from ._runtime.loading.spec import Opt

_DESCRIBED = bool, int, float, complex, bytes, types.NoneType  # glue tells all of these by type
_MOST_VERSIONS = 64  # in the table. Other calls find their code in Python
_MOST_UFUNCS = 256  # that have been unpickled, and are kept for the next task


@functools.cache
def default_jit() -> blocking.Jit:
    """The process's own Jit, which opens at its first request and again in a forked child."""
    return blocking.open_jit(compilers=2)


@functools.lru_cache(maxsize=_MOST_UFUNCS)
def _rebuild_ufunc(scalars: tuple[Any, ...], name: str) -> Any:
    """Unpickle a ufunc. Pickles name this as an attribute of the package, so it must stay one."""
    return default_jit().vectorize(scalars, name=name)


_rebuild_ufunc.__module__ = "jitactors"


class _Specialised(NamedTuple):
    """The code for one set of types, with the bindings and global arrays that it assumes."""

    function: Function
    bindings: tuple[Any, ...]
    passed: tuple[Any, ...]
    array_watches: list[dispatch.Watch]

    def is_fresh(self) -> bool:
        array_watches = [e for each in self.passed for e in dispatch.watches_of_array(each)]
        return array_watches == self.array_watches and all(each.holds() for each in self.bindings)


@cpython.native(objects.Native)
class Native:
    """What `native` returns. Call it like its function, from any thread."""

    # Nothing takes a lock. Threads that race to replace a table only lose each other's work.
    __slots__ = ("__dict__", "__weakref__", "_compiled", "_jit", "_opt", "_table")
    __wrapped__: Callable[..., Any]
    __qualname__: str
    _thunk: int

    def __init__(self, function: Callable[..., Any], jit: blocking.Jit | None, opt: Opt) -> None:
        functools.update_wrapper(self, function, updated=())
        self._jit, self._opt = jit, opt
        self._compiled: dict[object, _Specialised] | None = {}
        self._table = dispatch.table()

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if self._thunk:  # a caller has taken this method, and not the quick way
            return self(*args, **keywords)
        return self._call_slowly(*args, **keywords)

    def nogil(self, /, *args: Any, **keywords: Any) -> Any:
        """Call it, and let other Python threads run meanwhile."""
        if self._thunk and not keywords:
            return glue.released()(self, args, 0)
        return self._nogil_slowly(*args, **keywords)

    async def in_thread(self, /, *args: Any, **keywords: Any) -> Any:
        """Compile and call it in another thread, under trio or asyncio. Cancellation stops it."""

        def call(cancel: int) -> Any:
            function, passed = self._prepare(args, keywords)
            return glue.released()(function, passed, cancel)

        return await in_thread.run(call)

    def close(self) -> None:
        """Drop its code. Idempotent, never blocks, and safe from any thread."""
        self._compiled, self._table = None, dispatch.table()

    def __get__(self, instance: object, owner: object = None) -> Any:
        """Bind to an instance, as a function does."""
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str:
        return self.__qualname__

    def __repr__(self) -> str:
        closed = "closed " if self._compiled is None else ""
        return f"<{closed}jitactors.Native {self.__qualname__}>"

    # Glue calls these two if its table lacks the call, or a binding has changed.

    def _call_slowly(self, /, *args: Any, **keywords: Any) -> Any:
        function, passed = self._prepare(args, keywords)
        return function.nogil(*passed) if self._opt == "tiered" else function(*passed)

    def _nogil_slowly(self, /, *args: Any, **keywords: Any) -> Any:
        function, passed = self._prepare(args, keywords)
        return function.nogil(*passed)

    def _prepare(
        self, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[Function, tuple[Any, ...]]:
        """The code for a call, and what to pass to it."""
        from ._language import arguments  # which most programs need not wait for

        given = (*args, *keywords.values())
        places = self._places(len(args), keywords)
        values = [given[each] if type(each) is int else each[0] for each in places.values()]
        kinds = arguments.types_of(list(places), values)
        if (compiled := self._fresh().get(kinds)) is None:
            compiled = self._compile(arguments.translate(self.__wrapped__, kinds))
            self._compiled = self._fresh() | {kinds: compiled}
        passed = (*arguments.flattened(values), *compiled.passed)
        is_flat = all(map(operator.is_, passed, values))
        if is_flat and all(map(_is_described, given)):
            self._remember(compiled, given, tuple(keywords), list(places.values()))
        return compiled.function, passed

    def _places(self, count: int, keywords: dict[str, Any]) -> dict[str, Any]:
        """For each parameter, its place among the caller's arguments, or its default in a list."""
        signature = inspect.signature(self.__wrapped__)
        try:
            numbered = {name: count + number for number, name in enumerate(keywords)}
            given = signature.bind(*range(count), **numbered).arguments
        except TypeError as error:
            raise TypeError(f"{self.__qualname__}(): {error}") from None
        return {
            name: given[name]
            if type(given.get(name)) is int
            else [None if each.default is each.empty else each.default]
            for name, each in signature.parameters.items()
        }

    def _fresh(self) -> dict[object, _Specialised]:
        """Drop the code whose bindings have changed, and return the rest."""
        if (compiled := self._compiled) is None:
            raise ClosedError(f"{self!r} cannot be used")
        if len(fresh := {k: e for k, e in compiled.items() if e.is_fresh()}) < len(compiled):
            self._compiled, self._table = fresh, dispatch.table()
        return fresh

    def _compile(self, made: Any) -> _Specialised:
        guard = GUARD in SYSTEM.features and cpython.in_main_interpreter()
        request = requests.CompileNative(made.kernel, self._opt, guard=guard)
        function = (self._jit or default_jit())._ask(request)[made.kernel._name]
        self._thunk = glue.addresses["jitactors.dispatch"]
        array_watches = [e for each in made.passed for e in dispatch.watches_of_array(each)]
        return _Specialised(function, made.bindings, made.passed, array_watches)

    def _remember(
        self,
        compiled: _Specialised,
        given: tuple[Any, ...],
        keywords: tuple[str, ...],
        places: list[Any],
    ) -> None:
        """Add this kind of call to the table."""
        from ._language.definitions import ABSENT

        sources = [*places, *[[each] for each in compiled.passed]]
        order = [each if type(each) is int else id(each[0]) for each in sources]
        key, versions = dispatch.key_of(given, keywords), self._table[1]
        if key is None or len(order) > layouts.MOST_PASSED or len(versions) >= _MOST_VERSIONS:
            return
        watches = [dispatch.watch(ABSENT, *each) for each in compiled.bindings]
        watches += compiled.array_watches
        kept = compiled, keywords, sources
        new = dispatch.version(key, compiled.function, order, watches, self._opt == "tiered", kept)
        self._table = dispatch.table([*[each for each in versions if each.key != key], new])
        if self._compiled is None:  # it was closed meanwhile
            self.close()


def _is_described(value: Any) -> bool:
    """Whether glue's key says all about it that decides which code runs."""
    if type(value) is tuple:
        return all(map(_is_described, value))
    numpy = sys.modules.get("numpy")
    is_numpys = numpy and (type(value) is numpy.ndarray or type(value) in numpy.sctypeDict.values())
    return bool(is_numpys) or type(value) in _DESCRIBED


@overload
def native(
    function: Callable[..., Any], *, jit: blocking.Jit | None = None, opt: Opt = 2
) -> Native: ...
@overload
def native(
    *, jit: blocking.Jit | None = None, opt: Opt = 2
) -> Callable[[Callable[..., Any]], Native]: ...
def native(function: Any = None, *, jit: blocking.Jit | None = None, opt: Opt = 2) -> Any:
    """A decorator: compile a function for each set of argument types, when it is first called so.

    `jit` is a blocking Jit. The default is one for the whole process, which opens at first need.
    """
    if not isinstance(jit, blocking.Jit | None):
        raise TypeError(f"jit must come from jitactors.blocking.open_jit, and not be {jit!r}")
    opt = options.check_opt(opt)
    if function is None:
        return functools.partial(native, jit=jit, opt=opt)
    if not isinstance(inner := inspect.unwrap(function), types.FunctionType):
        advice = "; pass text to jitactors.kernel()" * isinstance(function, str)
        raise TypeError(f"native takes a Python function, not {type(function).__name__}{advice}")
    # Read its file now, before anyone can edit it.
    linecache.getlines(inner.__code__.co_filename, inner.__globals__)
    return Native(function, jit, opt)
