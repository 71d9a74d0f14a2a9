"""Write the IR of thunks (Python to native) and callbacks (native to Python), for a signature."""

from ..._platform.host import HOST, SYSTEM
from ..._platform.layouts import CallFrame
from ..._platform.objects import IS_FREE_THREADED, Function, Holder, Lease, Member, ModuleState
from ..._platform.records import Record, offset_of, size_of
from ..._platform.systems import GUARD
from ..._protocol import glue_keys
from ..._protocol.signature import Signature, infer
from ..._protocol.value_types import Type
from . import host, parameters
from .emitter import GlueEmitter

_MOST_CALLS_COUNTED = 10_000  # without the GIL, since threads would contend for the count
_CALLS_IF_HOT = 1 << 14


class _WordEmitter(GlueEmitter):
    def box(self, value: str, scalar: Type) -> str:
        return self.let(f"call ptr @jitactors.box_word(ptr %function, i64 {value})")


def thunk(name: str, signature: Signature) -> str:
    out = GlueEmitter(takes_buffers=True)
    _begin(out, name, len(signature.arguments))
    return _finish(out, name, signature, parameters.convert(out, signature))


def word_thunk(name: str) -> str:
    """It passes a word for every parameter that a function might have, which no ABI minds."""
    out, count, values = _WordEmitter(), glue_keys.MOST_WORDS, []
    shape = out.read("i64", "%function", Function, "_shape")
    _begin(out, name, out.let(f"lshr i64 {shape}, {2 * (count + 1)}"))
    for number in range(count):
        given = f"ptr %function, ptr %args, i64 {number}, ptr {out.view()}, ptr %out"
        out.require(out.let(f"call i1 @jitactors.word({given})"))
        values.append(out.let("load i64, ptr %out"))
    return _finish(out, name, infer(f"i64({', '.join(['i64'] * count)})"), values)


def _begin(out: GlueEmitter, name: str, count: int | str) -> None:
    out.prologue += "%out = alloca i64", f"%frame = alloca [{size_of(CallFrame)} x i8], align 8"
    out.prologue.append("%never = alloca i8")
    if glue_keys.counts_calls(name):
        _count_call(out, name)
    _check_shape_of_call(out, count)


def _count_call(out: GlueEmitter, name: str) -> None:
    """Now and then, let Python ask for a hot thunk, or give the function one that has come."""
    calls = f'@"calls of {name}"'
    out.globals.append(f"{calls} = internal global i64 1")
    turn = out.let(f"and i64 {_add(out, calls, 1)}, {_CALLS_IF_HOT - 1}")
    out.likely(out.let(f"icmp ne i64 {turn}, 0"), "start", "improve")
    out.start("improve")
    out.do(f"call void @Py_DecRef(ptr {(answer := out.ask('improve', '%function'))})")
    out.require(out.let(f"icmp eq ptr {answer}, null"), "start")
    out.do("ret ptr null")
    out.start("start")


def _finish(out: GlueEmitter, name: str, signature: Signature, values: list[str]) -> str:
    """Take a lease, call, and give it back. Whatever has failed so far goes to `refuse`.

    Converting can run Python code that closes the function, so the lease comes afterwards.
    """
    out.prologue.append(f"%value = alloca {_storage(signature.result)}")
    calls = (_take_call_lease if IS_FREE_THREADED else _take_lease)(out)
    _call_under_lease(out, name, signature, values, calls)
    if IS_FREE_THREADED:
        out.do("call void @Py_DecRef(ptr %holder)")
    else:
        _drop_lease(out)
    out.lines += out.releases
    out.do("ret ptr %result")
    out.start("refuse")
    out.lines += out.releases
    out.do(
        "%refusal = call ptr @jitactors.refuse(ptr %function, ptr %args, i64 %flagged, ptr %mode)"
    )
    out.do("ret ptr %refusal")
    head = f'ptr @"{name}"(ptr %function, ptr %args, i64 %flagged, ptr %mode)'
    return _define(head, out, signature) + _framed(name, signature)


def _storage(result: Type) -> str:
    return "i8" if result.kind == "void" else result.ir


def _framed(name: str, signature: Signature) -> str:
    """The call that can be left early, by a jump to the label at its end.

    No value lives past that label, and the function saves every register that its caller needs.
    """
    exits, out = HOST.exits, GlueEmitter()
    values = [f"%a{number}" for number in range(len(signature.parameters))]
    if GUARD in SYSTEM.features:
        out.do('call void asm sideeffect ".cfi_personality 0x1b, personality", ""()')
    words = out.field("%frame", offset_of(CallFrame, "exit_sp"))
    out.do(f'call void asm sideeffect "{exits.mark}", "{host.EXIT_CONSTRAINTS}"(ptr {words})')
    if value := _call(out, "%code", signature, values):
        out.do(f"store {signature.result.ir} {value}, ptr %value")
    clobbers = ",".join(f"~{{{each}}}" for each in (*exits.others, "memory"))
    out.do(f'call void asm sideeffect "1:", "{clobbers}"()')
    out.do("ret void")
    head = f'internal void @"framed {name}"({_framed_arguments("%code", signature, values)})'
    return _define(f'{head} "frame-pointer"="all"', out, signature)


def _framed_arguments(code: str, signature: Signature, values: list[str]) -> str:
    """The function's own come first, so that they are in the right registers already."""
    own = [f"{e.native.ir} {value}" for e, value in zip(signature.parameters, values, strict=True)]
    return ", ".join([*own, "ptr %frame", "ptr %value", f"ptr {code}"])


def _define(head: str, out: GlueEmitter, signature: Signature) -> str:
    features = f' "target-features"="{signature.features}"' if signature.features else ""
    lines = ["entry:", *out.prologue, *out.lines]
    return "\n".join([*out.globals, f"define {head}{features} nounwind uwtable {{", *lines, "}\n"])


def _check_shape_of_call(out: GlueEmitter, count: int | str) -> None:
    given = out.let("and i64 %flagged, u0x7FFFFFFFFFFFFFFF")
    out.require(out.let(f"icmp eq i64 {given}, {count}"))
    out.do("%bits = ptrtoint ptr %mode to i64")
    out.likely(out.let("icmp eq i64 %bits, 0"), "convert", "unusual")
    out.start("unusual")
    out.do(f"br i1 {out.let('trunc i64 %bits to i1')}, label %convert, label %refuse")
    out.start("convert")


def _take_lease(out: GlueEmitter) -> str:
    """Define %module and %lease, and return the calls so far. Under the GIL, all this is atomic."""
    _name(out, "%module", "%function", Function, "_lease_source")
    out.require(out.let("icmp ne ptr %module, @_Py_NoneStruct"))
    _name(out, "%lease", "%module", ModuleState, "lease")
    out.require(out.let("icmp ne ptr %lease, @_Py_NoneStruct"))
    _add(out, "%lease", 1)
    return _add(out, out.field("%module", offset_of(ModuleState, "calls")), 1)


def _take_call_lease(out: GlueEmitter) -> str:
    """The same without the GIL, through the handle's own %holder: see calls/call_leases.py."""
    member = out.variable(f"[{size_of(Member)} x i8], align 8")
    slot = {"kind": f"i32 {Member.OBJECT}", "offset": f"i64 {offset_of(Function, '_holder')}"}
    for name, value in (*slot.items(), ("flags", "i32 0")):
        out.do(f"store {value}, ptr {out.field(member, offset_of(Member, name))}")
    kept = out.let(f"call ptr @PyMember_GetOne(ptr %function, ptr {member})")
    out.require(out.let(f"icmp ne ptr {kept}, @_Py_NoneStruct"), "take")
    current = out.read("ptr", out.read("ptr", kept, Holder, "lease_source"), ModuleState, "lease")
    is_current = out.let(f"icmp eq ptr {out.read('ptr', kept, Holder, 'lease')}, {current}")
    out.likely(is_current, "held", "take")
    checked = out.block
    out.start("take")
    out.do(f"call void @Py_DecRef(ptr {kept})")
    taken = out.ask("take", "%function")
    out.require(out.let(f"icmp ne ptr {taken}, null"), "interrupted")
    out.require(out.let(f"icmp ne ptr {taken}, @_Py_NoneStruct"))
    fresh = out.block
    out.do("br label %held")
    out.start("interrupted")
    out.lines += [*out.releases, "ret ptr null"]
    out.start("held")
    out.do(f"%holder = phi ptr [{kept}, %{checked}], [{taken}, %{fresh}]")
    _name(out, "%module", "%holder", Holder, "lease_source")
    _name(out, "%lease", "%holder", Holder, "lease")
    calls = out.let(
        f"load i64, ptr {(count := out.field('%module', offset_of(ModuleState, 'calls')))}"
    )
    out.likely(out.let(f"icmp uge i64 {calls}, {_MOST_CALLS_COUNTED}"), "counted", "count")
    out.start("count")
    _add(out, count, 1)
    out.do("br label %counted")
    out.start("counted")
    return calls


def _call_under_lease(
    out: GlueEmitter, name: str, signature: Signature, values: list[str], calls: str
) -> None:
    """Leave the new reference, or null, in %result."""
    table = out.read("ptr", "%lease", Lease, "table")
    index = out.read("i64", "%function", Function, "_index")
    code = out.let(f"load ptr, ptr {out.let(f'getelementptr ptr, ptr {table}, i64 {index}')}")
    out.require(out.let(f"icmp ne i64 {calls}, 0"), "framed")
    callbacks = out.let(f"sub i64 {out.let('load i64, ptr @jitactors.live_callbacks')}, 2")
    reachable = out.let(f"and i64 {callbacks}, {out.read('i64', '%lease', Lease, 'calls_out')}")
    asked = out.let(f"or i64 %bits, {out.read('i64', '%lease', Lease, 'guard')}")
    out.require(out.let(f"icmp eq i64 {out.let(f'or i64 {asked}, {reachable}')}, 0"), "framed")
    plain = out.box(_call(out, code, signature, values), signature.result), out.block
    out.do("br label %returned")

    out.start("framed")  # a first call, a guarded one, one without the GIL, or near a callback
    enter = f"@jitactors.enter(ptr %frame, ptr %module, ptr %lease, ptr %mode, i64 {calls})"
    out.require(out.let(f"call i1 {enter}"), "raised")
    out.do(f'call void @"framed {name}"({_framed_arguments(code, signature, values)})')
    failed = "null", out.block
    out.require(out.let("call i1 @jitactors.leave(ptr %frame)"), "left")
    boxed = out.box(out.let(f"load {_storage(signature.result)}, ptr %value"), signature.result)
    framed = out.join("ptr", "left", failed, (boxed, out.block)), "swept"
    blocks = out.field("%frame", offset_of(CallFrame, "blocks"))
    out.likely(out.let(f"icmp eq ptr {out.let(f'load ptr, ptr {blocks}')}, null"), "swept", "sweep")
    out.start("sweep")  # the arrays of a kernel that has raised, or has been stopped
    out.do(f"call void @jitactors.free_blocks(ptr {blocks})")
    out.do("br label %swept")
    out.start("swept")
    out.do("br label %returned")
    out.start("raised")
    out.do("br label %returned")

    out.start("returned")
    incoming = ", ".join(
        f"[{each}, %{block}]" for each, block in (plain, framed, ("null", "raised"))
    )
    out.do(f"%result = phi ptr {incoming}")


def _drop_lease(out: GlueEmitter) -> None:
    out.require(out.let(f"icmp ne i32 {out.let('load i32, ptr %lease')}, 1"), "last")
    _add(out, "%lease", -1)
    out.do("br label %done")
    out.start("last")
    out.do("call void @Py_DecRef(ptr %lease)")
    out.do("br label %done")
    out.start("done")


def _name(out: GlueEmitter, name: str, base: str, record: type[Record], field: str) -> None:
    out.do(f"{name} = load ptr, ptr {out.field(base, offset_of(record, field))}")


def _add(out: GlueEmitter, counter: str, step: int) -> str:
    """Add to a word, and return what it was. A reference count is an object's first word."""
    before = out.let(f"load i64, ptr {counter}")
    out.do(f"store i64 {out.let(f'add i64 {before}, {step}')}, ptr {counter}")
    return before


def _typed(signature: Signature, values: list[str]) -> list[str]:
    types = [each.native for each in signature.parameters]
    return [f"{e.ir} {e.extension} {value}" for e, value in zip(types, values, strict=True)]


def _call(out: GlueEmitter, code: str, signature: Signature, values: list[str]) -> str:
    call = f"call {signature.result.ir} {code}({', '.join(_typed(signature, values))})"
    if signature.result.kind != "void":
        return out.let(call)
    out.do(call)
    return ""


def callback(name: str, signature: Signature) -> str:
    """Take the GIL, and call the function of the binding that the trampoline passes."""
    result, count = signature.result, len(signature.parameters)
    out = GlueEmitter()
    out.do("%out = alloca i64")
    out.do(f"%args = alloca [{count + 1} x ptr]")
    out.require(out.let(f"icmp ne i32 {out.let('call i32 @Py_IsInitialized()')}, 0"), "zero")
    out.do("%frame = call ptr @jitactors.suspend()")
    out.do("%gil = call i32 @jitactors.acquire_gil(ptr %frame)")
    for index, each in enumerate(signature.parameters):
        out.do(f"store ptr {out.box(f'%a{index}', each.type)}, ptr {out.field('%args', 8 * index)}")
    out.do(f"%result = call ptr @jitactors.invoke(ptr %binding, ptr %args, i64 {count})")
    out.require(out.let("icmp ne ptr %result, null"))
    value = "" if result.kind == "void" else out.unbox("%result", result)
    out.do("call void @Py_DecRef(ptr %result)")
    out.do("call void @jitactors.release_gil(i32 %gil)")
    out.do("call void @jitactors.resume(ptr %frame)")
    out.do(f"ret {result.ir} {value}")
    out.start("refuse")
    out.do("call void @jitactors.fail(ptr %binding, ptr %result, ptr %frame, i32 %gil)")
    out.do("br label %zero")
    out.start("zero")
    out.do("ret void" if result.kind == "void" else f"ret {result.ir} zeroinitializer")
    kinds = [each.type for each in signature.parameters]
    own = [f"{e.ir} {e.extension * bool(e.memory or e.fields)} %a{n}" for n, e in enumerate(kinds)]
    head = f'{result.extension} {result.ir} @"{name}"'
    return _define(f"{head}({', '.join(['ptr nest %binding', *own])})", out, signature)
