"""The exceptions, split by who must act."""

from collections.abc import Iterable


class JitError(Exception):
    """The base of every error that jitactors defines."""


class CompileError(JitError):
    """The source cannot be compiled. `line` and `column` count from 1, or are None."""

    def __init__(self, message: str, line: int | None = None, column: int | None = None) -> None:
        super().__init__(message)
        self.line = line
        self.column = column


class CompilerCrashed(CompileError):
    """The worker process died, or could not start. The message has LLVM's last words."""


class CompileTimeout(CompileError):
    """The source took longer to compile than `compile_timeout`."""


class LinkError(JitError):
    """The code compiled, but something that it refers to cannot be found or reached.

    `symbols` has the names at fault, in order. It is empty if the fault is no symbol's.
    """

    def __init__(self, message: str = "", symbols: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.symbols = tuple(sorted(symbols))


class SignatureError(JitError):
    """A signature is malformed, disagrees with the IR, or cannot be called from Python."""


class MemoryLimitError(JitError):
    """The code and data do not fit within `memory_limit`."""


class NotLoadedError(JitError):
    """`free_generated_code` has freed the module's code. `reoptimize` brings it back."""


class ClosedError(JitError):
    """The handle or the `Jit` has been closed."""


class Frame(str):
    """A generated function in a backtrace: its name, and then its place if that is known."""

    name: str
    file: str | None
    line: int | None

    @classmethod
    def of(cls, name: str, file: str | None = None, line: int | None = None) -> "Frame":
        frame = cls(f"{name} at {file}:{line}" if file else name)
        frame.name, frame.file, frame.line = name, file, line
        return frame


class Trap(JitError):
    """Generated code went wrong under a guard. `frames` starts with the innermost function.

    `kind` is "bad address", "division", "floating point", "trap", "stack overflow" or "exception".
    """

    def __init__(self, message: str, kind: str = "trap", frames: Iterable[Frame] = ()) -> None:
        super().__init__(message)
        self.kind = kind
        self.frames = tuple(frames)


class InvalidArgument(JitError, ValueError):
    """An argument that cannot be used. Callers catch it as either of its bases."""

    def __reduce__(self) -> tuple[object, ...]:
        return _invalid_argument, self.args, vars(self)


def _invalid_argument(*args: object) -> InvalidArgument:
    return InvalidArgument(*args)


# Nobody can import it, so a traceback shows the name to catch it by.
InvalidArgument.__name__ = InvalidArgument.__qualname__ = ValueError.__name__
InvalidArgument.__module__ = ValueError.__module__


def copy_of(error: Exception) -> Exception:
    """Copy an error for one of several tasks to raise, since an exception gathers their frames."""
    import copy  # which a worker need not wait for

    twin = copy.copy(error)
    twin.__cause__ = error.__cause__
    return twin
