"""Symbols resolve as the dynamic linker resolves them."""

import ctypes
import itertools
import math
import os
import sys
import sysconfig

import numpy
import pytest

from ...programs import ir_from, needs, output_of, shared_library
from ...support import ROOT, linux_only, native_only, run_script, x86_only

pytestmark = linux_only


def needs_library(name):
    listed = os.path.exists(f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}/{name}")
    return pytest.mark.skipif(not listed, reason=f"it needs {name}")


def script(source, *lists, call="()"):
    """It prints what `f` returns with each list of libraries, before and after a rebuild."""
    return f"""if True:
    from jitactors.blocking import open_jit
    with open_jit(compilers=1) as jit:
        for libraries in {lists!r}:
            module = jit.compile({source!r}, opt=0, libraries=libraries)
            print(module["f"]{call})
            jit.reoptimize(module, 2)
            print(module["f"]{call})"""


@native_only
@needs_library("libjemalloc.so.2")
def test_libraries_do_not_bypass_a_preloaded_malloc():
    source = """@text = private constant [3 x i8] c"hi\\00"
    declare ptr @strdup(ptr) nobuiltin
    declare ptr @realloc(ptr, i64) nobuiltin
    declare i64 @malloc_usable_size(ptr)
    declare void @free(ptr) nobuiltin
    define i64 @f() {
      %copy = call ptr @strdup(ptr @text)
      %longer = call ptr @realloc(ptr %copy, i64 100)
      %size = call i64 @malloc_usable_size(ptr %longer)
      call void @free(ptr %longer)
      ret i64 %size
    }"""
    program = script(source, [], ["m"], ["c"], ["libstdc++.so.6", "libc.so.6"])
    printed = run_script(program, env={**os.environ, "LD_PRELOAD": "libjemalloc.so.2"})
    assert printed.split() == ["112"] * 8  # the C library's would have 104 bytes


@needs("clang")
@x86_only
def test_libraries_do_not_bypass_a_copy_relocation(tmp_path):
    setting = sysconfig.get_config_var
    if (
        not os.path.exists(shared := f"{setting('LIBDIR')}/{setting('INSTSONAME')}")
        or ".so" not in shared
    ):
        pytest.skip("it needs a shared libpython")
    library = shared_library(tmp_path / "libcopied.so", "int copied = 1;")
    main = """extern int copied, opterr;
    int Py_BytesMain(int, char **);
    int main(int n, char **words) { copied = 40; opterr = 2; return Py_BytesMain(n, words); }"""
    host, folder = tmp_path / "host", setting("LIBDIR")
    output_of(
        *("clang", "-fno-pic", "-no-pie", "-o", host, "-x", "c", "-", "-x", "none", library),
        *(shared, f"-Wl,-rpath,{folder}"),
        input=main.encode(),
    )
    source = ir_from("extern int copied, opterr; int f(void) { return copied + opterr; }")
    program = script(source, [], [str(library)], ["c", str(library)])
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
    assert output_of(host, "-c", program, env=environment).split() == [b"42"] * 6


@needs("clang")
@pytest.mark.parametrize("flag", ["-fPIC", "-fPIE", "-fno-pic"])
def test_a_library_supplies_inline_and_weak_variables(blocking_jit, tmp_path, flag):
    suffix = flag.replace("-", "_")  # the dynamic linker may keep one of each for the process
    header = """extern "C" int start();
    inline int &lazyX() { static int n = start(); return n; }
    template <class T> struct BoxX { static inline T value; };
    __attribute__((weak)) int weakX;
    """.replace("X", suffix)
    step = f"lazy{suffix}()++; Box{suffix}<long>::value += 10; weak{suffix} += 100;"
    total = f"lazy{suffix}() + Box{suffix}<long>::value + weak{suffix}"
    library = shared_library(
        tmp_path / "libinline.so",
        f"""{header} extern "C" int start() {{ static int n; return n += 1000; }}
        extern "C" void step() {{ {step} }}""",
        *("-std=c++17", "-lstdc++"),
        language="c++",
    )
    source = f"""{header} extern "C" void step();
    extern "C" long f() {{ step(); {step} return {total}; }}"""
    source = ir_from(source, "-std=c++17", flag, language="c++")
    module = blocking_jit.compile(source, opt=0, libraries=[library])
    assert module["f"]() == 1222
    blocking_jit.reoptimize(module, 2)
    assert module["f"]() == 1444


@needs("clang")
def test_call_once_uses_the_thread_locals_of_its_library(blocking_jit):
    source = """#include <mutex>
    extern "C" int f(int k) {
      static std::once_flag flag;
      static int kept;
      std::call_once(flag, [k] { kept = k; });
      return kept;
    }"""
    f = blocking_jit.compile(ir_from(source, language="c++"), opt=0, libraries=["stdc++"])["f"]
    assert [f(3), f(4)] == [3, 3]


@x86_only
@needs_library("libmvec.so.1")
def test_m_brings_the_vector_functions(blocking_jit):
    source = """declare <2 x double> @_ZGVbN2v_cos(<2 x double>)
    define void @f(ptr %p) {
      %x = load <2 x double>, ptr %p, align 8
      %y = call <2 x double> @_ZGVbN2v_cos(<2 x double> %x)
      store <2 x double> %y, ptr %p, align 8
      ret void
    }"""
    pair = numpy.array([0.0, 1.0])
    blocking_jit.compile(source, libraries=["m"])["f"](pair)
    assert list(pair) == pytest.approx([1, math.cos(1)])


@needs("clang")
@needs_library("libc++.so.1")
@pytest.mark.parametrize("order", [("c++", "stdc++"), ("libstdc++.so.6", "libc++.so.1")])
def test_exceptions_with_either_cxx_library(order):
    source = """struct Counted { int &n; ~Counted() { n++; } };
    __attribute__((noinline)) static void fail(int &n) { Counted c{n}; throw 10L * n; }
    extern "C" long f(int n) {
      try {
        try { fail(n); } catch (int) { return -1; } catch (...) { Counted c{n}; throw; }
      } catch (long thrown) { return thrown + n; }
      return 0;
    }"""
    program = script(ir_from(source, language="c++"), *[[each] for each in order], call="(3)")
    assert run_script(program).split() == ["35"] * 4


def test_constructors_get_the_arguments_and_the_environment(blocking_jit, monkeypatch):
    source = """@count = global i32 0
    @words = global ptr null
    @settings = global ptr null
    define internal void @begin(i32 %argc, ptr %argv, ptr %envp) {
      store i32 %argc, ptr @count
      store ptr %argv, ptr @words
      store ptr %envp, ptr @settings
      ret void
    }
    @llvm.global_ctors = appending global [1 x {i32, ptr, ptr}]
        [{i32, ptr, ptr} {i32 65535, ptr @begin, ptr null}]"""
    monkeypatch.setenv("SEEN_BY_A_CONSTRUCTOR", "yes")
    module = blocking_jit.compile(source)

    def strings(name):
        array = module.variable(name, ctypes.POINTER(ctypes.c_char_p))
        return list(itertools.takewhile(lambda each: each is not None, array))

    assert module.variable("count", ctypes.c_int).value == len(sys.orig_argv)
    assert strings("words") == list(map(os.fsencode, sys.orig_argv))
    assert b"SEEN_BY_A_CONSTRUCTOR=yes" in strings("settings")
