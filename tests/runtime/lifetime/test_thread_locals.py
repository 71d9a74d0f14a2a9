"""Each thread has its own copy of a thread-local, and a program outlasts its thread destructors."""

import concurrent.futures
import ctypes
import pathlib
import queue
import re
from ctypes import c_int64

import pytest
import trio
from llvmlite.binding import llvm_version_info

from jitactors import LinkError

from ...programs import FOLDER, ir_from, ir_of, needs, output_of, shared_library
from ...support import (
    PATIENCE,
    WINDOWS,
    c_library,
    code_bytes,
    constant,
    eventually,
    glibc_only,
    linux_only,
    native_only,
    run_script,
)

libc = c_library()
MODELS = ("", "(localdynamic)", "(initialexec)", "(localexec)")


class NativeThread:
    """Unlike a Python thread's `join`, leaving this waits for the thread's destructors."""

    def __enter__(self):
        self._calls, self._results = queue.SimpleQueue(), queue.SimpleQueue()
        self._routine = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(self._serve)
        self._id = ctypes.c_ulong()
        if WINDOWS:
            self._id.value = ctypes.windll.kernel32.CreateThread(0, 0, self._routine, 0, 0, 0)
        else:
            assert libc.pthread_create(ctypes.byref(self._id), None, self._routine, None) == 0
        return self

    def _serve(self, _):
        while call := self._calls.get():
            self._results.put(call())
            del call

    def run(self, call):
        self._calls.put(call)
        return self._results.get(timeout=PATIENCE)

    def __exit__(self, *_):
        self._calls.put(None)
        if WINDOWS:
            assert ctypes.windll.kernel32.WaitForSingleObject(self._id, -1) == 0
        else:
            assert libc.pthread_join(self._id, None) == 0


def in_new_thread(call):
    with NativeThread() as thread:
        return thread.run(call)


def bump(variable="@t", name="bump", by_intrinsic=True):
    """Older IR uses a thread-local's name as its address."""
    place = "%p" if by_intrinsic else variable
    return f"""
    define i64 @{name}() {{
      {f"%p = call ptr @llvm.threadlocal.address(ptr {variable})" * by_intrinsic}
      %old = load i64, ptr {place}
      %new = add i64 %old, 1
      store i64 %new, ptr {place}
      ret i64 %new
    }}
    """


OWNER = "@t = thread_local global i64 40" + bump()
USER = "@t = external thread_local global i64" + bump()


@pytest.mark.parametrize("opt", [0, 2])
async def test_every_model_and_linkage(jit, opt):
    linkages = ("", "internal", "private", "weak", "linkonce_odr hidden", "dso_local")
    heads = [f"{linkage} thread_local{model}" for linkage in linkages for model in MODELS]
    source = "".join(
        f"@t{n} = {head} global i64 {10 * n}"
        + bump(f"@t{n}", f"new{n}")
        + bump(f"@t{n}", f"old{n}", by_intrinsic=False)
        for n, head in enumerate(heads)
    )
    module = await jit.compile(source, opt=opt)

    def bump_all():
        return [(module[f"new{n}"](), module[f"old{n}"]()) for n in range(len(heads))]

    first = [(10 * n + 1, 10 * n + 2) for n in range(len(heads))]
    assert bump_all() == first
    assert in_new_thread(bump_all) == first
    assert bump_all() == [(a + 2, b + 2) for a, b in first]


async def test_initialisers_and_alignments(jit):
    variables = {
        "{ i8, i128, [3 x i16] } { i8 1, i128 2, [3 x i16] [i16 3, i16 4, i16 5] }": (32, 3),
        "<{ i8, i64 }> <{ i8 1, i64 7 }>": (1, 7),
        "%pair { i8 1, <4 x i32> splat (i32 9) }": (28, 9),
        "[100000 x i8] zeroinitializer": (99999, 0),
        "double -0.0": (7, 128),
    }
    alignments = (1, 64, 4096, 1 << 16, 1 << 21)
    source = "%pair = type { i8, <4 x i32> }\n" + "".join(
        f"@t{n} = thread_local global {value}, align {alignment}\n"
        f"define ptr @f{n}() {{ ret ptr @t{n} }}\n"
        for n, (value, alignment) in enumerate(zip(variables, alignments, strict=True))
    )
    module = await jit.compile(source)
    with NativeThread() as thread:
        for n, (offset, expected) in enumerate(variables.values()):
            addresses = {module[f"f{n}"](), thread.run(module[f"f{n}"])}
            assert [each % alignments[n] for each in addresses] == [0, 0]
            assert {ctypes.string_at(each + offset, 1)[0] for each in addresses} == {expected}


async def test_an_initialiser_may_hold_addresses(jit):
    source = """
    @g = global i64 0
    @t = thread_local global [2 x ptr] [ptr @g, ptr @f]
    define i1 @f() {
      %data = load ptr, ptr @t
      %code = load ptr, ptr getelementptr (ptr, ptr @t, i64 1)
      %a = icmp eq ptr %data, @g
      %b = icmp eq ptr %code, @f
      %both = and i1 %a, %b
      ret i1 %both
    }"""
    module = await jit.compile(source, opt=0)
    assert module["f"]()
    await jit.reoptimize(module, 2)
    assert in_new_thread(module["f"])


async def test_aliases_and_constant_expressions(jit):
    source = """
    @t = thread_local global [2 x i64] [i64 10, i64 20]
    @whole = thread_local alias i64, ptr @t
    @second = thread_local alias i64, getelementptr (i64, ptr @t, i64 1)
    @again = thread_local alias i64, ptr @second
    define i64 @pick(i1 %which) {
    entry:
      br i1 %which, label %other, label %done
    other:
      br label %done
    done:
      %p = phi ptr [@t, %entry], [getelementptr (i64, ptr @t, i64 1), %other]
      %value = load i64, ptr %p
      ret i64 %value
    }"""
    source += bump("@whole", "a") + bump("@second", "b") + bump("@again", "c", by_intrinsic=False)
    for opt in (0, 2):
        module = await jit.compile(source, opt=opt)
        assert [module[each]() for each in "abc"] == [11, 21, 22]
        assert [module["pick"](each) for each in (False, True)] == [11, 22]
        assert in_new_thread(module["c"]) == 21


async def test_an_undefined_weak_one_is_null(jit):
    source = "@t = extern_weak thread_local global i64\ndefine ptr @f() { ret ptr @t }"
    assert not (await jit.compile(source))["f"]()


async def test_a_type_may_be_named_thread_local(jit):
    maker = """%struct.thread_local = type { i64, i64 }
    define %struct.thread_local @make() { ret %struct.thread_local { i64 1, i64 2 } }"""
    user = """define i64 @f() {
      %pair = call { i64, i64 } @make()
      %second = extractvalue { i64, i64 } %pair, 1
      ret i64 %second
    }"""
    for source in (maker + user, [maker, "declare { i64, i64 } @make()" + user]):
        assert (await jit.compile(source, opt=0))["f"]() == 2


async def test_threads_that_are_older_or_newer_than_the_program(jit):
    with concurrent.futures.ThreadPoolExecutor(1) as pool, NativeThread() as native:
        pool.submit(int).result()
        f = (await jit.compile(OWNER))["bump"]
        for expected in (41, 42):
            assert [f(), pool.submit(f).result(), native.run(f)] == [expected] * 3
            assert in_new_thread(f) == 41


async def test_values_survive_reoptimize_and_not_replace(jit):
    module = await jit.compile(OWNER.replace("thread_local", "internal thread_local"), opt=0)
    f = module["bump"]
    with NativeThread() as thread:
        assert [f(), f(), thread.run(f)] == [41, 42, 41]
        await jit.reoptimize(module, 3)
        assert [f(), thread.run(f), in_new_thread(f)] == [43, 42, 41]
        for start in (50, 60, 70):  # the later ones reuse the index of a freed variable
            await jit.replace(module, OWNER.replace("40", str(start)))
            await jit.wait_idle()
            assert [f(), thread.run(f)] == [start + 1] * 2


async def test_a_variable_is_the_calling_threads_copy_and_outlasts_it(jit):
    module = await jit.compile(OWNER)
    ours = module.variable("t", c_int64)
    theirs = in_new_thread(lambda: module.variable("t", c_int64))
    ours.value, theirs.value = 1, 5
    assert (module["bump"](), in_new_thread(module["bump"])) == (2, 41)
    assert (ours.value, theirs.value) == (2, 5)
    with pytest.raises(ValueError, match="t has 8 bytes"):
        module.variable("t", c_int64 * 2)


async def test_another_modules_thread_local(jit):
    owner = await jit.compile(OWNER)
    variable = owner.variable("t", c_int64)
    assert owner.variable("t", c_int64).value == 40  # a second view, which goes at once
    user = await jit.compile(USER, imports={"t": variable}, opt=0)
    weak = await jit.compile(
        "@t = weak thread_local global i64 0" + bump(), imports={"t": variable}
    )
    functions = [each["bump"] for each in (owner, user, weak)]
    assert [each() for each in functions] == [41, 42, 43]
    assert in_new_thread(lambda: [each() for each in functions]) == [41, 42, 43]
    del owner, variable, weak, functions[:]
    await jit.wait_idle()
    await jit.reoptimize(user, 2)
    assert (user["bump"](), in_new_thread(user["bump"])) == (44, 41)


async def test_a_declaration_must_agree_with_its_definition(jit):
    plain = "@t = external global i64" + bump(by_intrinsic=False)
    variable = (await jit.compile(OWNER)).variable("t", c_int64)
    for source, imports in (
        (USER, {"t": c_int64()}),
        (plain, {"t": variable}),
        ([plain, "@t = thread_local global i64 0"], None),
        (USER.replace("@t", "@Py_Version"), None),
    ):
        with pytest.raises(LinkError, match="thread-local") as caught:
            await jit.compile(source, imports=imports)
        assert list(caught.value.symbols) in (["t"], ["Py_Version"])
        del caught


@linux_only
async def test_the_c_librarys_thread_local(jit):
    source = """@errno = external thread_local(initialexec) global i32
    declare ptr @__errno_location()
    define i1 @f() {
      %real = call ptr @__errno_location()
      %same = icmp eq ptr %real, @errno
      ret i1 %same
    }"""
    f = (await jit.compile(source))["f"]
    assert f() and in_new_thread(f)


@needs("clang")
@linux_only
async def test_a_shared_librarys_thread_local(jit, tmp_path):
    text = "_Thread_local long t = 40; long peek(void) { return t; }"
    library = shared_library(tmp_path / "libt.so", text)
    peek = ctypes.CDLL(library).peek
    sources = [USER.replace("thread_local", "thread_local" + model) for model in MODELS]
    sources.append("@t = linkonce_odr thread_local global i64 0" + bump())
    functions = [(await jit.compile(each, libraries=[library]))["bump"] for each in sources]
    for run in (in_new_thread, lambda call: call()):
        assert run(lambda: [each() for each in (*functions, peek)]) == [41, 42, 43, 44, 45, 45]


# `arm` has `end` run when its thread ends. That appends a digit to the import `log`.
DESTRUCTOR = """
@log = external global i64
@t = internal thread_local global i64 DIGIT
define void @end(ptr %object) {
  %digit = load i64, ptr @t
  %old = load i64, ptr @log
  %shifted = mul i64 %old, 10
  %new = add i64 %shifted, %digit
  store i64 %new, ptr @log
  ret void
}
"""
REGISTRATIONS = {
    "thread_atexit": """
    @__dso_handle = external hidden global i8
    declare i32 @__cxa_thread_atexit(ptr, ptr, ptr)
    define void @arm() {
      call i32 @__cxa_thread_atexit(ptr @end, ptr @t, ptr @__dso_handle)
      ret void
    }""",
    "key": """
    declare i32 @pthread_key_create(ptr, ptr)
    declare i32 @pthread_setspecific(i32, ptr)
    define void @arm() {
      %place = alloca i32
      call i32 @pthread_key_create(ptr %place, ptr @end)
      %key = load i32, ptr %place
      call i32 @pthread_setspecific(i32 %key, ptr @t)
      ret void
    }""",
}


def with_destructor(digit, registration="thread_atexit"):
    return DESTRUCTOR.replace("DIGIT", str(digit)) + REGISTRATIONS[registration]


async def test_destructors_run_newest_first_when_their_thread_ends(jit):
    log = c_int64()
    modules = [await jit.compile(with_destructor(n), imports={"log": log}) for n in (1, 2)]
    with NativeThread() as thread:
        for number in (0, 1, 1):
            thread.run(modules[number]["arm"])
        assert log.value == 0
    assert log.value == 221


@pytest.mark.parametrize("registration", REGISTRATIONS)
async def test_a_pending_destructor_keeps_its_own_program(jit, registration):
    if WINDOWS and "pthread" in with_destructor(1, registration):
        pytest.skip("it needs POSIX")
    log = c_int64()
    module = await jit.compile(with_destructor(1, registration), imports={"log": log}, opt=0)
    with NativeThread() as thread:
        thread.run(module["arm"])
        await jit.reoptimize(module, 2)
        await jit.replace(module, with_destructor(2, registration))
        module.close()
        await jit.wait_idle()
        assert await code_bytes(jit) > 0
    assert log.value == 1

    async def is_freed():
        return await code_bytes(jit) == 0

    await eventually(is_freed)


CALLS_AT_THE_END = """
    @t = internal thread_local global i64 0
    @seen = global i64 0
    declare i64 @f()
    define internal void @end(ptr %object) { %v = call i64 @f()  store i64 %v, ptr @seen  ret void }
    """ + REGISTRATIONS["thread_atexit"]


def waits_at_a_gate(result):
    return f"""
    @gate = external global i64
    define i64 @f() {{
      store volatile i64 1, ptr @gate
      br label %wait
    wait:
      %state = load volatile i64, ptr @gate
      %is.open = icmp eq i64 %state, 2
      br i1 %is.open, label %done, label %wait
    done:
      ret i64 {result}
    }}"""


async def retired_bytes(jit):
    return (await jit.statistics()).retired_bytes


@pytest.mark.parametrize("in_namespace", [False, True])
async def test_a_running_destructor_keeps_the_import_that_it_is_in(jit, in_namespace):
    gate, space = c_int64(), await jit.namespace() if in_namespace else None
    library = await jit.compile(waits_at_a_gate(1), imports={"gate": gate}, namespace=space)
    user = await jit.compile(CALLS_AT_THE_END, imports=space or {"f": library["f"]})

    async def is_inside():
        return gate.value == 1

    async def is_freed():
        return await retired_bytes(jit) == 0

    async with trio.open_nursery() as nursery:
        nursery.start_soon(trio.to_thread.run_sync, in_new_thread, user["arm"])
        try:
            await eventually(is_inside)
            if in_namespace:
                library.close()
                await jit.compile(constant(2), namespace=space)
            else:
                await jit.replace(library, constant(2))
            await jit.wait_idle()
            assert await retired_bytes(jit) > 0
        finally:
            gate.value = 2
    assert user.variable("seen", c_int64).value == 1
    await eventually(is_freed)


async def test_a_pending_destructor_keeps_no_retired_import(jit):
    library = await jit.compile(constant(1))
    with NativeThread() as thread:
        with await jit.compile(CALLS_AT_THE_END, imports={"f": library["f"]}) as user:
            thread.run(user["arm"])
        await jit.wait_idle()
        await jit.replace(library, constant(2))

        async def is_freed():
            return await retired_bytes(jit) == 0

        await eventually(is_freed)


async def test_what_a_global_destructor_arms_goes_while_other_drops_keep_coming(jit):
    ends = """@llvm.global_dtors = appending global [1 x {i32, ptr, ptr}]
        [{i32, ptr, ptr} {i32 1, ptr @arm, ptr null}]"""
    other, log = await jit.build(with_destructor(2)), c_int64()
    (await jit.compile(f"{with_destructor(1)}\n{ends}", imports={"log": log})).close()
    with trio.fail_after(PATIENCE):
        while not log.value:
            (await jit.load(other, imports={"log": log})).close()


@native_only
@glibc_only
def test_memory_stays_flat_over_many_programs_and_threads():
    """Each copy has 64 KiB, so to leak them would cost tens of megabytes."""
    printed = run_script("""
        import ctypes, jitactors.blocking
        from tests.runtime.lifetime.test_thread_locals import NativeThread, bump, in_new_thread
        from tests.runtime.lifetime.test_thread_locals import libc

        def allocated():
            fields = libc.mallinfo()
            return fields.words[4] + fields.words[7]  # mapped, and on the heap

        class Fields(ctypes.Structure):
            _fields_ = [("words", ctypes.c_int * 10)]

        libc.mallinfo.restype = Fields
        source = "@t = thread_local global [8192 x i64] zeroinitializer" + bump()
        with jitactors.blocking.open_jit(compilers=1) as jit, NativeThread() as thread:
            artifact = jit.build(source)
            lasting = jit.load(artifact)["bump"]
            for rounds in (30, 300):
                before = allocated()
                for _ in range(rounds):
                    f = jit.load(artifact)["bump"]
                    assert [f(), thread.run(f), in_new_thread(lasting)] == [1, 1, 1]
                jit.wait_idle()
            print(allocated() - before)
    """)
    assert int(printed) < 1 << 20


@needs("clang++")
async def test_call_once_async_and_objects_in_cpp(jit):
    module = await jit.compile(ir_of("threads.cpp", "-O1", "-c"), libraries=["stdc++"], opt=0)
    assert (module["once"](), module["in_two_threads"]()) == (1, 9207)
    await jit.reoptimize(module, 1)
    assert (in_new_thread(module["once"]), module["in_two_threads"]()) == (1, 9207)


@needs("clang")
async def test_an_object_that_a_destructor_constructs_is_destroyed_too(jit):
    text = """extern "C" { extern long log; }
    struct Late { ~Late() { log = 10 * log + 2; } };
    struct Early { ~Early() { static thread_local Late late; log = 10 * log + 1; } };
    extern "C" void arm() { static thread_local Early early; }"""
    log = c_int64()
    module = await jit.compile(ir_from(text, language="c++"), imports={"log": log})
    in_new_thread(module["arm"])
    assert log.value == 12


@needs("rustc")
async def test_hash_maps_and_drops_in_rust(jit):
    folder = pathlib.Path(output_of("rustc", "--print=target-libdir").decode().strip())
    version = re.search(rb"LLVM version: (\d+)", output_of("rustc", "-vV"))
    libraries = list(folder.glob("libstd-*.so"))
    if not libraries or int(version[1]) > llvm_version_info[0]:
        pytest.skip("this rustc has no shared standard library, or a newer LLVM than llvmlite")
    flags = "--edition=2021", "--crate-type=lib", "--emit=llvm-ir=-", "-O", "-Cprefer-dynamic"
    source = output_of("rustc", *flags, FOLDER / "threads.rs")
    module = await jit.compile(source, libraries=libraries, opt=0)
    assert module["distinct_squares"](101) == 51
    assert in_new_thread(lambda: module["distinct_squares"](7) + module["touch"]()) == 11
    assert module["dropped"]() == 7


async def test_one_function_with_a_thread_local_and_a_retired_expression(jit):
    source = """@t = thread_local global i64 40
    @g = global i64 0
    define i64 @f() {
      %t = load i64, ptr @t
      %r = add i64 %t, select (i1 icmp eq (ptr @g, ptr null), i64 1, i64 2)
      ret i64 %r
    }""".replace("\n    ", "\n")
    assert (await jit.compile(source, opt=0))["f"]() == 42
