"""A function has one address, and calls through it reach the right build of the right program."""

import concurrent.futures
import ctypes

import pytest

import jitactors

from ...programs import ir_from, needs
from ...support import address_of, constant, portable, posix_only, x86_only

# It returns 0 from an O0 build, and 1 from an optimised one.
PROBE = """{
  %place = alloca i64
  store i64 1, ptr %place
  %value = load i64, ptr %place
  %known = call i1 @llvm.is.constant.i64(i64 %value)
  %result = zext i1 %known to i64
  ret i64 %result
}
"""


def caller(name, pointer):
    return f"""
    define i64 @{name}() {{
      %target = load volatile ptr, ptr {pointer}
      %result = call i64 %target()
      ret i64 %result
    }}
    """


def routines(kind, name):
    return f"""
    @llvm.global_{kind} = appending global [1 x {{ i32, ptr, ptr }}]
        [{{ i32, ptr, ptr }} {{ i32 65535, ptr @{name}, ptr null }}]
    """


async def test_owner_importer_and_ctypes_see_one_address(jit):
    taker = "define ptr @address() { ret ptr @f }\n"
    source = constant(1) + taker + "@stored = global ptr @f\n@other = alias i64 (), ptr @f\n"
    owner = await jit.compile(source + "define ptr @aliased() { ret ptr @other }", opt=0)
    user = await jit.compile("declare i64 @f()\n" + taker, imports={"f": owner["f"]})

    def addresses():
        stored = owner.variable("stored", ctypes.c_void_p).value
        taken = owner["address"](), owner["aliased"](), user["address"]()
        return {stored, address_of(owner["f"].to_ctypes()), *taken}

    (address,) = addresses()
    await jit.reoptimize(owner, 2)
    assert addresses() == {address}
    await jit.replace(owner, constant(2, "e") + source + "define ptr @aliased() { ret ptr @f }")
    assert addresses() == {address}


async def test_an_address_has_the_functions_alignment(jit):
    source = """
    define void @first() { ret void }
    define void @f() align 256 { ret void }
    define internal void @g() align 512 { ret void }
    define ptr @exported() { ret ptr @f }
    define ptr @internal() { ret ptr @g }"""
    module = await jit.compile(source, opt=0)
    assert (module["exported"]() % 256, module["internal"]() % 512) == (0, 0)


async def test_pointers_tables_and_ifuncs_follow_reoptimize(jit):
    linkages = ("", "internal", "private", "linkonce_odr", "weak")
    source = "".join(
        f"""
        define {linkage} i64 @probe{n}() noinline {PROBE}
        @table{n} = constant [2 x ptr] [ptr null, ptr @probe{n}]
        define internal ptr @resolve{n}() {{ ret ptr @probe{n} }}
        @picked{n} = ifunc i64 (), ptr @resolve{n}
        @pointer{n} = global ptr @picked{n}
        {caller(f"by_table{n}", f"getelementptr (ptr, ptr @table{n}, i64 1)")}
        {caller(f"by_ifunc{n}", f"@pointer{n}")}
        """
        for n, linkage in enumerate(linkages)
    )
    module = await jit.compile(source, opt=0)
    names = [name for name in module if name.startswith(("by_", "picked"))]
    assert len(names) == 15
    for opt, expected in ((0, 0), (2, 1), (0, 0)):
        await jit.reoptimize(module, opt)
        assert {name: module[name]() for name in names} == dict.fromkeys(names, expected)


@needs("clang")
async def test_an_older_objects_virtual_calls_follow_reoptimize(jit):
    text = """
    struct Probe { virtual long level() { long one = 1; return __builtin_constant_p(one); } };
    static Probe object;
    Probe *volatile pointer = &object;
    extern "C" long f() { return pointer->level(); }"""
    source = ir_from(text, "-fno-rtti", "-Xclang", "-disable-llvm-passes", language="c++")
    module = await jit.compile(source, opt=0)
    assert module["f"]() == 0
    await jit.reoptimize(module, 2)
    assert module["f"]() == 1


def announcing(version, extra=0):
    """Its constructor and its destructor each pass `note` what a pointer to `f` returns."""
    return f"""
    {constant(version)}
    {"".join(constant(n, f"extra{n}") for n in range(extra))}
    @pointer = global ptr @f
    {caller("through", "@pointer")}
    declare void @note(i64)
    define internal void @begin() {{
      %version = call i64 @through()
      call void @note(i64 %version)
      ret void
    }}
    define internal void @end() {{
      %version = call i64 @through()
      %negated = sub i64 0, %version
      call void @note(i64 %negated)
      ret void
    }}
    {routines("ctors", "begin")}
    {routines("dtors", "end")}
    """


def noting(notes):
    return {"note": jitactors.callback("void(i64)", notes)}


async def test_constructors_and_destructors_call_their_own_exports(jit):
    notes = []
    module = await jit.compile(announcing(1), imports=noting(notes.append))
    for version in (2, 3):
        await jit.replace(module, announcing(version, extra=version))
        await jit.wait_idle()
        assert module["through"]() == version
    module.close()
    await jit.wait_idle()
    assert notes == [1, 2, -1, 3, -2, -3]


async def test_exports_that_earlier_replacements_added_are_detoured_too(jit):
    def plain(extra):
        return "".join(constant(0, name) for name in ("f", "through", *extra))

    notes, names = [], [f"extra{n}" for n in range(200)]
    module = await jit.compile(plain([]), opt=0)
    await jit.replace(module, plain(names))
    await jit.replace(module, announcing(7, extra=200), imports=noting(notes.append))
    assert (notes, module["through"]()) == ([7], 7)
    assert [module[name].to_ctypes()() for name in names] == list(range(200))


async def test_other_threads_call_the_old_program_while_constructors_run(jit):
    seen = []

    def note(version):
        if version == 2:
            with concurrent.futures.ThreadPoolExecutor(1) as pool:
                seen.append(pool.submit(pointer).result())

    module = await jit.compile(announcing(1), imports=noting(note))
    pointer = module["f"].to_ctypes()
    await jit.replace(module, announcing(2))
    assert (seen, pointer()) == ([1], 2)
    pointer = None


@posix_only
async def test_a_thread_that_a_constructor_starts_runs_its_own_program(jit):
    def source(version):
        return f"""
        @result = global ptr null
        declare i32 @pthread_create(ptr, ptr, ptr, ptr)
        declare i32 @pthread_join(i64, ptr)
        define ptr @work(ptr %argument) {{
          %is.itself = icmp eq ptr %argument, @work
          %version = select i1 %is.itself, ptr inttoptr (i64 {version} to ptr), ptr null
          ret ptr %version
        }}
        define internal void @begin() {{
          %place = alloca i64
          call i32 @pthread_create(ptr %place, ptr null, ptr @work, ptr @work)
          %thread = load i64, ptr %place
          call i32 @pthread_join(i64 %thread, ptr @result)
          ret void
        }}
        {routines("ctors", "begin")}"""

    module = await jit.compile(portable(source(1)))
    await jit.replace(module, portable(source(2)))
    assert module.variable("result", ctypes.c_int64).value == 2


async def test_a_handler_calls_its_own_export_by_an_address_that_only_a_later_build_takes(jit):
    def source(version):
        return f"""
        {constant(version)}
        declare void @note(i64)
        declare i32 @atexit(ptr)
        define internal void @end() {{
          %place = alloca ptr
          store ptr @f, ptr %place
          %target = load ptr, ptr %place
          %version = call i64 %target()
          call void @note(i64 %version)
          ret void
        }}
        define void @arm() {{ call i32 @atexit(ptr @end)  ret void }}"""

    notes = []
    module = await jit.compile(source(1), imports=noting(notes.append), opt=2)
    module["arm"]()
    await jit.reoptimize(module, 0)
    await jit.replace(module, source(2))
    await jit.wait_idle()
    assert notes == [1]


@x86_only
async def test_stubs_and_detours_keep_every_argument_register(jit):
    def source(declaration):
        return f"""{declaration}
        define i64 @call() {{
          %result = call preserve_nonecc i64 @digits({arguments})
          ret i64 %result
        }}"""

    arguments = ", ".join(f"i64 {n + 1 << 4 * n}" for n in range(12))
    head = f"preserve_nonecc i64 @digits({', '.join(f'i64 %a{n}' for n in range(12))})"
    sums = "".join(f"%s{n + 1} = add i64 {f'%s{n}' if n else 0}, %a{n}\n" for n in range(12))
    digits = f"define {head} {{ {sums} ret i64 %s12 }}"
    owner = await jit.compile(digits)
    user = await jit.compile(source("declare " + head), imports={"digits": owner["digits"]})
    assert user["call"]() == 0xCBA987654321
    await jit.replace(owner, digits + announcing(1), imports=noting(int))
    assert user["call"]() == 0xCBA987654321


JUMPS = {
    "from a table": """
    @labels = internal constant [2 x ptr] [ptr blockaddress(@f, %even), ptr blockaddress(@f, %odd)]
    @count = internal global i64 0
    define i64 @f() {
      %old = atomicrmw xor ptr @count, i64 1 monotonic
      %place = getelementptr ptr, ptr @labels, i64 %old
      %target = load ptr, ptr %place
      indirectbr ptr %target, [label %even, label %odd]
    even:
      %a = call i64 @probe()
      ret i64 %a
    odd:
      %b = call i64 @probe()
      %sum = add i64 %b, 10
      ret i64 %sum
    }""",
    "kept between calls": """
    @next = global ptr blockaddress(@f, %even)
    define i64 @f() {
    entry:
      %target = load ptr, ptr @next
      indirectbr ptr %target, [label %odd, label %even, label %odd]
    even:
      store ptr blockaddress(@f, %odd), ptr @next
      %a = call i64 @probe()
      ret i64 %a
    odd:
      %ten = phi i64 [10, %entry], [10, %entry]
      store ptr blockaddress(@f, %even), ptr @next
      %b = call i64 @probe()
      %sum = add i64 %b, %ten
      ret i64 %sum
    }""",
}


@pytest.mark.parametrize("kind", JUMPS)
async def test_a_program_with_block_addresses_can_be_rebuilt(jit, kind):
    module = await jit.compile(f"define internal i64 @probe() {PROBE}" + JUMPS[kind], opt=0)
    assert [module["f"]() for _ in range(3)] == [0, 10, 0]
    await jit.reoptimize(module, 2)
    assert [module["f"]() for _ in range(3)] == [11, 1, 11]
