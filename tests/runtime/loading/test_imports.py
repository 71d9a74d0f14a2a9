"""The `imports` option: other modules' functions, ctypes objects and addresses."""

import ctypes
import enum
import gc
import shutil
import subprocess
import weakref

import numpy as np
import pytest

import jitactors
from jitactors import LinkError, SignatureError, messages
from jitactors._platform import processes

from ...support import (
    ADD,
    COUNTER,
    address_of,
    c_library,
    code_bytes,
    constant,
    forwarder,
    native_only,
    posix_only,
)
from ..calls.test_calls import identity

READ = """
@cell = external global i64
define i64 @swap(i64 %new) {
  %old = load i64, ptr @cell
  store i64 %new, ptr @cell
  ret i64 %old
}
"""


@pytest.mark.parametrize(("exporter", "importer"), [(0, 0), (0, 1), (1, 0)])
async def test_a_function_from_either_compiler(exporter, importer):
    async with jitactors.open_jit(compilers=2) as jit:
        counter = await jit.compilers[exporter].ask(messages.Compile(COUNTER))
        request = messages.Compile(forwarder(plus=100), imports={"g": counter["bump"]})
        user = await jit.compilers[importer].ask(request)
        assert [counter["bump"](), user["f"](), counter["bump"]()] == [1, 102, 3]


async def test_an_importer_keeps_its_imports_alive(jit):
    with await jit.compile(constant(0)) as module:
        top = module["f"]
    for _ in range(5):
        with top:
            top = (await jit.compile(forwarder(plus=1), imports={"g": top}))["f"]
    assert (await jit.statistics()).modules == 6
    assert top() == 5
    top.close()
    assert await code_bytes(jit) == 0


async def test_a_failed_import_holds_nothing(jit):
    with await jit.compile(ADD) as module, module["add"] as add:
        with pytest.raises(SignatureError):
            await jit.compile(forwarder(), imports={"g": add})
        with pytest.raises(LinkError, match="undefined symbol: g"):
            await jit.compile(forwarder(), imports={"unused": add})
    assert await code_bytes(jit) == 0


def user_of(declaration):
    return f"{declaration}\ndefine ptr @where() {{\n  ret ptr @g\n}}\n"


async def test_imported_functions_are_type_checked(jit):
    module = await jit.compile(ADD + identity("bare", "i8") + identity("extended", "i8", "signext"))
    for name, declaration, fits in (
        ("add", "declare noundef i64 @g(i64 noundef, i64)", True),
        ("add", "declare i64 @g(i64)", False),
        ("add", "declare i64 @g(i64, i32)", False),
        ("add", "declare i64 @g(i64, ptr)", False),
        ("add", "declare double @g(i64, i64)", False),
        ("add", "declare i64 @g(i64, i64, ...)", False),
        ("add", "declare fastcc i64 @g(i64, i64)", False),
        ("add", "@g = external global i64", False),
        ("bare", "declare i8 @g(i8 zeroext)", True),
        ("bare", "declare signext i8 @g(i8)", False),
        ("extended", "declare i8 @g(i8 signext)", True),
        ("extended", "declare i8 @g(i8)", False),
        ("extended", "declare zeroext i8 @g(i8 signext)", False),
    ):
        source, imports = user_of(declaration), {"g": module[name]}
        if fits:
            user = await jit.compile(source, imports=imports)
            assert user["where"]() == address_of(module[name].to_ctypes())
        else:
            with pytest.raises(SignatureError, match=r"the import g is .* but the IR declares"):
                await jit.compile(source, imports=imports)


async def test_what_python_cannot_call_can_be_imported(jit):
    pairs = await jit.compile("""
    %pair = type { i64, i64 }
    define fastcc %pair @make(i128 %x) {
      ret %pair { i64 3, i64 4 }
    }
    """)
    source = """
    %other = type { i64, i64 }
    declare fastcc %other @g(i128)
    define i64 @f() {
      %both = call fastcc %other @g(i128 0)
      %second = extractvalue %other %both, 1
      ret i64 %second
    }
    """
    assert (await jit.compile(source, imports={"g": pairs["make"]}))["f"]() == 4


@posix_only
async def test_the_module_comes_first_then_imports_then_the_process(jit):
    imports = {"random": (await jit.compile(constant(-2)))["f"]}
    source = forwarder(to="random")
    assert (await jit.compile([source, constant(-1, "random")], imports=imports, opt=0))[
        "f"
    ]() == -1
    assert (await jit.compile(source, imports=imports))["f"]() == -2
    assert (await jit.compile(source))["f"]() >= 0


@pytest.mark.parametrize("opt", [0, 2])
@pytest.mark.parametrize("linkage", ["", "weak", "linkonce_odr", "internal"])
async def test_an_import_never_overrides_a_definition(jit, linkage, opt):
    source = forwarder().replace("declare i64 @g()", f"define {linkage} i64 @g() {{ ret i64 1 }}")
    for value in (jitactors.callback("i64()", lambda: 2), (await jit.compile(constant(2)))["f"]):
        module = await jit.compile(source, imports={"g": value}, opt=opt)
        assert module["f"]() == 1
        await jit.reoptimize(module, 1)
        assert module["f"]() == 1


@native_only
@pytest.mark.skipif(not shutil.which("clang"), reason="it needs clang")
async def test_libraries_come_between_imports_and_the_process(jit, tmp_path):
    library = tmp_path / "libown.so"
    command = ["clang", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(command, input=b"long random(void) { return -3; }", check=True)
    source, imports = forwarder(to="random"), {"random": jitactors.callback("i64()", lambda: -2)}
    assert (await jit.compile(source, libraries=[library]))["f"]() == -3
    assert (await jit.compile(source, libraries=[library], imports=imports))["f"]() == -2


@pytest.mark.parametrize(
    ("name", "result", "parameter", "argument", "signature"),
    [
        ("sin", "double", "double", "double 0.0", "f64(f64)"),
        ("sqrt", "double", "double", "double 4.0", "f64(f64)"),
        ("fabsf", "float", "float", "float -1.0", "f32(f32)"),
        ("abs", "i32", "i32", "i32 -5", "i32(i32)"),
        ("isdigit", "i32", "i32", "i32 48", "i32(i32)"),
        ("strlen", "i64", "ptr", "ptr @text", "i64(ptr)"),
        ("strlcpy", "i64", "ptr, ptr, i64", "ptr null, ptr @text, i64 0", "i64(ptr, ptr, i64)"),
    ],
)
async def test_an_import_is_never_taken_for_a_builtin(
    jit, name, result, parameter, argument, signature
):
    source = f"""
    @text = private constant [3 x i8] c"ab\\00"
    declare {result} @{name}({parameter})
    define {result} @f() {{
      %value = call {result} @{name}({argument})
      ret {result} %value
    }}
    """
    imports = {name: jitactors.callback(signature, lambda *args: 77)}
    for opt in (0, 2):
        assert (await jit.compile(source, imports=imports, opt=opt))["f"]() == 77


@posix_only
async def test_optimisation_makes_no_calls_to_an_import(jit, capfd):
    source = """
    @line = private constant [2 x i8] c"\\0A\\00"
    declare i32 @printf(ptr, ...)
    define void @f() {
      call i32 (ptr, ...) @printf(ptr @line)
      ret void
    }
    """
    calls = []
    imports = {"putchar": jitactors.callback("i32(i32)", lambda c: calls.append(c) or 0)}
    (await jit.compile(source, imports=imports))["f"]()
    processes.flush_c_streams()
    assert (calls, capfd.readouterr().out) == ([], "\n")


async def test_ctypes_functions_and_addresses(jit):
    source = """
    declare i64 @g(i64)
    define i64 @f(i64 %x) {
      %y = call i64 @g(i64 %x)
      ret i64 %y
    }
    """
    labs = c_library().llabs
    at = address_of(labs)
    for value in (labs, at, np.uint64(at), ctypes.c_void_p(at)):
        assert (await jit.compile(source, imports={"g": value}))["f"](-4) == 4


async def test_a_pointer_from_another_jit_keeps_its_code(jit):
    async with jitactors.open_jit(compilers=1) as other:
        with await other.compile(constant(9)) as module, module["f"] as f:
            with pytest.raises(ValueError, match="belongs to another Jit"):
                await jit.compile(forwarder(), imports={"g": f})
            user = await jit.compile(forwarder(), imports={"g": f.to_ctypes()})
        assert (await other.statistics()).modules == 1
    assert user["f"]() == 9


async def test_ctypes_data_is_shared(jit):
    cells = (ctypes.c_int64 * 1)()
    cell = ctypes.c_int64.from_buffer(cells)
    for value in (cells, cell, ctypes.pointer(cell), ctypes.byref(cell), ctypes.addressof(cell)):
        cell.value = 5
        assert (await jit.compile(READ, imports={"cell": value}))["swap"](6) == 5
        assert cell.value == 6


async def test_a_ctypes_object_lives_as_long_as_its_importer(jit):
    imports = {"cell": ctypes.c_int64(5)}
    watch = weakref.ref(imports["cell"])
    module = await jit.compile(READ, imports=imports)
    imports.clear()
    gc.collect()
    assert (module["swap"](6), watch().value) == (5, 6)
    module.close()
    await jit.wait_idle()
    assert watch() is None


async def test_another_modules_variable(jit):
    with await jit.compile(COUNTER) as counter:
        counter["bump"]()
        user = await jit.compile(READ, imports={"cell": counter.variable("count", ctypes.c_int64)})
    assert (await jit.statistics()).modules == 2
    assert user["swap"](0) == 1


async def test_bad_values(jit):
    module = await jit.compile(constant(1))
    closed = module["f"]
    closed.close()
    for imports, error, message in (
        ({"g": lambda: 1}, TypeError, r"imports\['g'\] .* wrap it in jitactors.callback"),
        ({"g": module}, TypeError, r"imports\['g'\] must be a Function, .* not Module"),
        ({"g": "labs"}, TypeError, "not str"),
        ({"g": None}, TypeError, "not NoneType"),
        ({"g": True}, TypeError, "not bool"),
        ({"g": 4096.0}, TypeError, "not float"),
        ({"g": bytearray(8)}, TypeError, "not bytearray"),
        ({"g": np.array(4096)}, TypeError, "not ndarray"),
        ({"g": np.zeros(2)}, TypeError, "not ndarray"),
        ({"g": 0}, ValueError, r"imports\['g'\] is 0, which is not an address"),
        ({"g": ctypes.c_void_p()}, ValueError, "not an address"),
        ({"g": -1}, ValueError, "not an address"),
        ({"g": 2**64}, ValueError, "not an address"),
        ({"g": closed}, jitactors.ClosedError, "closed"),
        ({b"g": 4096}, TypeError, "must be a str"),
        ([("g", 4096)], TypeError, "must be a mapping"),
    ):
        with pytest.raises(error, match=message):
            await jit.compile(forwarder(), imports=imports)


async def test_odd_names(jit):
    value = jitactors.callback("i64()", lambda: 3)
    imports = dict.fromkeys(["é g", "", "a\0b", '_"\\\n'], value)
    assert (await jit.compile(forwarder(to='"é g"'), imports=imports))["f"]() == 3


async def test_a_name_may_be_a_str_subclass_but_names_are_not_one_str(jit):
    names = enum.StrEnum("Names", ["labs"])
    source = forwarder(to="labs")
    module = await jit.compile(source, imports={names.labs: jitactors.callback("i64()", lambda: 4)})
    assert module["f"]() == 4
    with pytest.raises(TypeError, match="a collection of names"):
        await jit.build(source, imports="labs")
