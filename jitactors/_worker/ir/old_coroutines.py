"""Refuse the coroutines that an older clang has left for LLVM to lower.

Their intrinsics have changed since, and LLVM aborts as it reads some of them.
"""

from ..._errors import CompileError
from ..._protocol.patterns import pattern
from ..llvm import api
from ..llvm.binding import LLVM_VERSION, LlvmModule

# It had two arguments up to LLVM 17, and a result up to LLVM 21.
_ARGUMENTS = r"[^,]*,[^,)]*\)" if api.LLVM_RELEASE[0] < 22 else ""
_OLD_END = pattern(rf"(?m)^[^;\n\"]*call i1 @llvm\.coro\.en[d_]\({_ARGUMENTS}")


def check(source: str | bytes) -> None:
    """`source` is text, or bitcode."""
    if isinstance(source, bytes):
        if b"llvm.coro.end" not in source:
            return
        # Under another name LLVM reads the intrinsic without trying to upgrade it.
        with LlvmModule(source.replace(b"llvm.coro.end", b"llvm.coro.en_")) as module:
            source = module.text()
    if "@llvm.coro.en" in source and _OLD_END.search(source):
        raise CompileError(
            f"LLVM {LLVM_VERSION} cannot lower the coroutines of an older compiler. Let clang "
            "lower them: use `clang++ -O2 -c -emit-llvm`, without `-Xclang -disable-llvm-passes`"
        )
