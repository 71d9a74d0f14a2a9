"""Python functions that generated code can import."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NoReturn

from ..._errors import JitError, SignatureError
from ..._platform import cpython, objects
from ..._platform.host import unsupported
from ..._protocol import signature
from ..._protocol.value_types import Type
from ..loading import signature_keys
from . import arguments

# Each Binding holds this, as does each kernel that may raise. So thunks can read from its reference
# count whether there are any. While there are none, a call needs no frame for an exception.
LIVE = object()


class Callback:
    """What `callback` returns."""

    __slots__ = ("_function", "_signature")

    def __init__(self, signature: str, function: Callable[..., Any]) -> None:
        self._signature = signature
        self._function = function

    def __repr__(self) -> str:
        return f"<jitactors.callback {self._signature} {self._function!r}>"


def callback(signature: str, python_callable: Callable[..., Any]) -> Callback:
    """Wrap a Python callable for `imports`, with a signature such as "f64(f64, ptr)".

    It runs on the thread that calls it. If it raises, native code receives zero, and the enclosing
    `Function` call raises the first such exception. With no such call, it is unraisable.
    """
    _check_signature(signature)
    if not callable(python_callable):
        raise TypeError(f"a callback needs a callable, not {type(python_callable).__name__}")
    if inspect.iscoroutinefunction(python_callable):
        raise TypeError("a callback cannot be async: native code waits for its result")
    if not (unsupported() or cpython.in_main_interpreter()):
        raise JitError("callbacks work only in the main interpreter, and this is a subinterpreter")
    return Callback(signature, python_callable)


def _check_signature(text: str) -> None:
    if not isinstance(text, str):
        raise TypeError(f"a signature must be a str, not {type(text).__name__}")
    if "[" in (result := str(signature.parse(text).result)) or "bytes" in result:
        raise SignatureError(f"a callback returns only scalars, tuples and ptr, not {result}")
    for parameter in signature.parse(text).parameters:
        if parameter.role != "value":
            raise SignatureError(f"a callback takes only scalars, tuples and ptr, not {parameter}")


@cpython.native(objects.Binding)
class Binding:
    """One program's use of a callback. Its trampoline holds this object's address."""

    __slots__ = ("_live", "function", "key", "name", "signature")

    exits: int  # whether its exception abandons the native frames

    def __init__(
        self, name: str, callback: Callback, prototype: str | None, noreturn: bool = False
    ) -> None:
        declared = callback._signature
        implied = prototype or signature.native_prototype(signature.parse(declared))
        self.signature = signature.bind(declared, implied)
        self.key = signature_keys.callback_key(self.signature)
        self.name = name
        self._live = LIVE
        self.exits, function = noreturn, callback._function
        self.function = functools.partial(_never_return, name, function) if noreturn else function

    def disarm(self) -> None:
        """Let go of the Python function, which may be all that keeps a cycle alive."""
        self.function = _after_destruction

    def bad_result(self, value: object) -> NoReturn:
        result: Type = self.signature.result
        with arguments.Blame(f"the result of the callback {self.name}"):
            # A buffer would be gone by the time that native code used it.
            arguments.check_value(result, value, takes_buffers=False)
            raise TypeError(f"must fit {result}")

    def __repr__(self) -> str:
        return f"<jitactors.callback {self.name}: {self.function!r}>"


def _never_return(name: str, function: Callable[..., Any], /, *args: object) -> NoReturn:
    function(*args)
    raise JitError(f"the callback {name} returned, but the IR declares it noreturn")


def _after_destruction(*args: object) -> NoReturn:
    raise RuntimeError("a callback was called after its program's destructors had run")
