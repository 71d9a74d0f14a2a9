"""The IR of a ufunc's two kernels, which _worker/glue/ufuncs.ll calls.

Each is a loop with the scalar function inlined. Operands are numbered as NumPy has them.
"""

from ..._protocol.signature import Signature
from ..._protocol.value_types import Type

_HINTS = """
!0 = distinct !{}
!1 = distinct !{!1, !{!"llvm.loop.parallel_accesses", !0}, !{!"llvm.loop.unroll.disable"}}
!2 = distinct !{!2, !{!"llvm.loop.isvectorized", i32 1}, !{!"llvm.loop.unroll.disable"}}
"""


def names(number: int, function: str) -> tuple[str, str]:
    """A Trap shows these."""
    return f"vector loop {number} of {function}", f"strided loop {number} of {function}"


def outputs(signature: Signature) -> tuple[Type, ...]:
    return signature.result.fields or (signature.result,)


def operands(signature: Signature) -> list[Type]:
    return [*[each.type for each in signature.parameters], *outputs(signature)]


def declaration(callee: str, signature: Signature) -> str:
    listed = ", ".join(f"{each.type.ir} {each.type.extension}" for each in signature.parameters)
    return f"declare {signature.result.extension} {signature.result.ir} {_quoted(callee)}({listed})"


def kernels(contiguous: str, strided: str, callee: str, signature: Signature) -> str:
    types = operands(signature)
    sizes, steps = [str(each.size) for each in types], [f"%step{k}" for k in range(len(types))]
    one_item = _one_item(_quoted(callee), signature)
    loops = *_loop(contiguous, sizes, one_item, "!1"), *_loop(strided, steps, one_item, "!2")
    return "\n".join(["", *loops, _HINTS])


def _quoted(name: str) -> str:
    escaped = "".join([f"\\{each:02X}" for each in name.encode(errors="surrogateescape")])
    return f'@"{escaped}"'


def _loop(name: str, steps: list[str], one_item: list[str], hints: str) -> list[str]:
    parameters = "ptr %starts, ptr %steps, i64 %n"
    head = f'define void {_quoted(name)}({parameters}) "prefer-vector-width"="512" {{'
    before, addresses = [], []
    for k, step in enumerate(steps):
        for each, kind in (("start", "ptr"), ("step", "i64")):
            before.append(f"%{each}{k}.at = getelementptr {kind}, ptr %{each}s, i64 {k}")
            before.append(f"%{each}{k} = load {kind}, ptr %{each}{k}.at")
        addresses.append(f"%offset{k} = mul nsw i64 %i, {step}")
        addresses.append(f"%at{k} = getelementptr inbounds i8, ptr %start{k}, i64 %offset{k}")
    return [
        *(head, "entry:", *before, "br label %loop"),
        *("loop:", "%i = phi i64 [0, %entry], [%next, %loop]", *addresses, *one_item),
        *("%next = add nuw nsw i64 %i, 1", "%more = icmp slt i64 %next, %n"),
        *(f"br i1 %more, label %loop, label %done, !llvm.loop {hints}", "done:", "ret void", "}"),
    ]


def _one_item(callee: str, signature: Signature) -> list[str]:
    """NumPy keeps a bool in a byte."""
    lines, arguments, result = [], [], signature.result
    access = "align 1, !llvm.access.group !0"
    for k, (_, kind, *_) in enumerate(signature.parameters):
        if kind.kind == "bool":
            lines.append(f"%byte{k} = load i8, ptr %at{k}, {access}")
            lines.append(f"%item{k} = icmp ne i8 %byte{k}, 0")
        else:
            lines.append(f"%item{k} = load {kind.ir}, ptr %at{k}, {access}")
        arguments.append(f"{kind.ir} {kind.extension} %item{k}")
    lines.append(f"%result = call {result.ir} {callee}({', '.join(arguments)}) alwaysinline")
    for field, kind in enumerate(outputs(signature)):
        k = len(arguments) + field
        lines.append(f"%item{k} = {_field(result, field)}")
        if kind.kind == "bool":
            lines.append(f"%byte{k} = zext i1 %item{k} to i8")
        stored = f"i8 %byte{k}" if kind.kind == "bool" else f"{kind.ir} %item{k}"
        lines.append(f"store {stored}, ptr %at{k}, {access}")
    return lines


def _field(result: Type, number: int) -> str:
    if not result.fields:
        return f"bitcast {result.ir} %result to {result.ir}"
    if result.ir.startswith(("{", "[", "<{")):
        return f"extractvalue {result.ir} %result, {number}"
    return f"extractelement {result.ir} %result, i32 {number}"
