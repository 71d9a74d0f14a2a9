"""`reoptimize` changes only speed: every build of a program has the same globals."""

import ctypes

import pytest

from jitactors import CompileError

from ...support import code_bytes, constant, x86_only

LEVELS = (0, 3, 1, 2, 0)


def counter(definitions, name):
    return f"""{definitions}
    define i64 @bump() {{
      %old = load i64, ptr {name}
      %new = add i64 %old, 1
      store i64 %new, ptr {name}
      ret i64 %new
    }}"""


async def at_each_level(jit, source, look, levels=LEVELS):
    module = await jit.compile(source, opt=levels[0])
    seen = []
    for level in levels:
        await jit.reoptimize(module, level)
        assert module.opt == level
        seen.append(look(module))
    return seen


async def test_variables_keep_their_values(jit):
    for definitions, name in [
        *((f"@g = {each} global i64 0", "@g") for each in ("", "internal", "private", "common")),
        ("@g = private unnamed_addr global i64 0", "@g"),
        ("$g = comdat any\n@g = linkonce_odr global i64 0, comdat", "@g"),
        ("@0 = private global i64 0", "@0"),
        ("@0 = global i64 9\n@1 = global i64 0", "@1"),
        ("@.Lg = private global i64 0", "@.Lg"),
        ('@"\\01.Lg" = internal global i64 0', '@"\\01.Lg"'),
        ('@"é \\22" = internal global i64 0', '@"é \\22"'),
        ('@g = internal global i64 0, section "own"', "@g"),
        ("@g = internal global i64 0\n@a = internal alias i64, ptr @g", "@a"),
        ("@0 = private global i64 0\n@1 = private alias i64, ptr @0", "@1"),
        (
            "@g = internal global [2 x i64] [i64 5, i64 0]\n"
            "@a = alias i64, getelementptr (i64, ptr @g, i64 1)",
            "@a",
        ),
        (
            '@g = internal global i64 0, section "own"\n@__start_own = external global i64',
            "@__start_own",
        ),
    ]:
        for levels in ((0, 3, 0), (3, 0, 3)):
            seen = await at_each_level(
                jit, counter(definitions, name), lambda m: m["bump"](), levels
            )
            assert seen == [1, 2, 3], definitions


async def test_every_way_of_writing_a_variable_counts(jit):
    for write in [
        "%p = getelementptr i64, ptr @g, i64 %zero\n store i64 7, ptr %p",
        "%p = select i1 true, ptr @g, ptr null\n store i64 7, ptr %p",
        "%p = load ptr, ptr @pointer\n store i64 7, ptr %p",
        "%i = ptrtoint ptr @g to i64\n %p = inttoptr i64 %i to ptr\n store i64 7, ptr %p",
        "atomicrmw add ptr @g, i64 7 monotonic",
        "call void @llvm.memset.p0.i64(ptr @g, i8 7, i64 1, i1 false)",
    ]:
        source = f"""
        @g = internal global i64 0
        @pointer = internal global ptr {"@g" if "@pointer" in write else "null"}
        define i64 @f(i64 %zero) {{
          %old = load i64, ptr @g
          {write}
          ret i64 %old
        }}"""
        assert await at_each_level(jit, source, lambda m: m["f"](0), (0, 3)) == [0, 7], write


async def test_constructors_do_not_run_again(jit):
    source = (
        counter("@g = internal global i64 0", "@g")
        + """
    @llvm.global_ctors = appending global [1 x {i32, ptr, ptr}] [
      {i32, ptr, ptr} {i32 65535, ptr @start, ptr null}]
    define internal void @start() {
      call i64 @bump()
      ret void
    }"""
    )
    for levels in (LEVELS, (3, 0, 1, 2, 3)):
        assert await at_each_level(jit, source, lambda m: m["bump"](), levels) == [2, 3, 4, 5, 6]


async def test_constants_and_functions_keep_their_addresses(jit):
    for definition, name in [
        ('@g = private unnamed_addr constant [3 x i8] c"hi\\00"', "@g"),
        ("@g = private unnamed_addr constant double 1.5", "@g"),
        ("@g = internal constant ptr @g", "@g"),
        ("@g = internal global {} zeroinitializer", "@g"),
        (constant(1, "g"), "@g"),
        (constant(1, "g").replace("define", "define private"), "@g"),
        (constant(1, "0").replace("define", "define internal"), "@0"),
        (constant(1, "g") + "@a = alias i64 (), ptr @g", "@a"),
    ]:
        source = f"{definition}\ndefine ptr @f() {{\n  ret ptr {name}\n}}"
        for levels in ((0, 3), (3, 0)):
            first, second = await at_each_level(jit, source, lambda m: m["f"](), levels)
            assert first == second, definition


async def test_a_stored_function_pointer_stays_valid_and_equal(jit):
    source = (
        counter("@g = internal global i64 0\n@stored = internal global ptr null", "@g")
        + """
    define void @store() {
      store ptr @bump, ptr @stored
      ret void
    }
    define i64 @use() {
      %function = load ptr, ptr @stored
      %same = icmp eq ptr %function, @bump
      %value = call i64 %function()
      %result = select i1 %same, i64 %value, i64 -1
      ret i64 %result
    }"""
    )
    module = await jit.compile(source, opt=1)
    await jit.reoptimize(module, 2)
    module["store"]()
    for count, level in enumerate(LEVELS, 1):
        await jit.reoptimize(module, level)
        assert module["use"]() == count


async def test_a_variable_handle_sees_every_build(jit):
    module = await jit.compile(counter("@g = global i64 0", "@g"), opt=0)
    variable = module.variable("g", ctypes.c_int64)
    await jit.reoptimize(module, 3)
    variable.value = 10
    assert (module["bump"](), variable.value) == (11, 11)


async def test_what_is_never_written_still_folds(jit):
    source = """
    @scale = internal global i64 6
    @table = private global [2 x i64] [i64 1, i64 7]
    define i64 @f() {
      %a = load i64, ptr @scale
      %at = getelementptr i64, ptr @table, i64 1
      %b = load i64, ptr %at
      %product = mul i64 %a, %b
      ret i64 %product
    }"""
    module = await jit.compile(source, opt=0)
    await jit.reoptimize(module, 3)
    assert "ret i64 42" in (await jit.inspect(module)).ir
    assert module["f"]() == 42


async def test_exports_are_the_same_at_every_level(jit):
    linkages = ("external", "weak", "weak_odr", "hidden", "internal", "private", "linkonce_odr")
    source = "".join(
        constant(number, f"f_{each}").replace("define", f"define {each}")
        for number, each in enumerate((*linkages, "available_externally"))
    )
    source += "@other = alias i64 (), ptr @f_internal\n@taken = global ptr @f_linkonce_odr"
    expected = {"f_external": 0, "f_weak": 1, "f_weak_odr": 2, "f_hidden": 3, "other": 4}
    seen = await at_each_level(jit, source, lambda m: {name: m[name]() for name in m})
    assert seen == [expected] * len(LEVELS)


@x86_only
async def test_a_program_that_cannot_be_rebuilt_stays_as_it_is(jit):
    obstacle, reason = 'module asm ".data; own: .quad 0"', "assembly defines data"
    module = await jit.compile(counter(obstacle + "\n@g = internal global i64 0", "@g"), opt=0)
    before = module["bump"](), await code_bytes(jit)
    with pytest.raises(CompileError, match=reason):
        await jit.reoptimize(module, 3)
    assert (module.opt, module["bump"]() - 1, await code_bytes(jit)) == (0, *before)


async def test_a_string_is_no_obstacle(jit):
    source = counter('@g = global i64 0\n@s = constant [14 x i8] c"blockaddress(@"', "@g")
    assert await at_each_level(jit, source, lambda m: m["bump"](), (0, 3)) == [1, 2]
