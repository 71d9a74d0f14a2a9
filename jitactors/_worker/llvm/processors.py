"""What LLVM knows about a named processor. llvmlite has no call that says, so these probe it."""

import re
from collections.abc import Iterable

from . import standard_error
from .binding import Context, LlvmModule

# Virtual machines often hide these, and LLVM uses them only where the IR has their intrinsics.
_NEVER_USED_UNASKED = """
    amx-bf16 amx-complex amx-fp16 amx-int8 amx-tile cldemote clflushopt clwb clzero enqcmd fsgsbase
    hreset invpcid kl lwp movdir64b movdiri mwaitx pconfig pku ptwrite rdpid rdpru rdrnd rdseed rtm
    serialize sgx shstk tsxldtrk uintr waitpkg wbnoinvd widekl xsavec xsaveopt xsaves
    ccdp ccpp dit mte pauth rand sb ssbs wfxt
"""
# LLVM knows these too, and aborts when it is asked for their 64-bit code.
_32_BIT = re.compile(
    r"i[3-6]86|pentium.*|prescott|yonah|lakemont|k6.*|athlon(-(?!fx).*)?|geode|winchip.*|c3.*"
)


def features(context: Context, cpu: str, candidates: Iterable[str]) -> tuple[str, ...] | None:
    """The candidates that a processor has, or None if LLVM has no such one for 64-bit code."""
    names = sorted(set(candidates).difference(_NEVER_USED_UNASKED.split()))
    with standard_error.captured() as complaints:
        found = _inlinable(context, cpu, [e for e in names if not e.startswith(("v8", "v9"))])
    return None if complaints or _32_BIT.fullmatch(cpu) else found


def _inlinable(context: Context, cpu: str, names: list[str]) -> tuple[str, ...]:
    """Test each feature by a function that needs it, which LLVM inlines only if the CPU has it."""
    base = "+64bit" if "64bit" in names else ""  # or LLVM aborts over an unknown x86 processor
    text = "".join(
        f"""define void @callee{n}() "target-cpu"="{cpu}" "target-features"="+{name},{base}" {{
          call void asm sideeffect "", ""()
          ret void
        }}
        define void @caller{n}() "target-cpu"="{cpu}" "target-features"="{base}" {{
          call void @callee{n}()
          ret void
        }}"""
        for n, name in enumerate(names)
    )
    with LlvmModule(context.header + text, alone=True) as module:
        context.optimize(module, 1)
        printed = module.text()
    return tuple(name for n, name in enumerate(names) if f"call void @callee{n}()" not in printed)
