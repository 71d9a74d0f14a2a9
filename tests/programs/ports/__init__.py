"""The test programs as clang compiles them for Windows and macOS.

No clang runs where those are tested. So `python -m tests.programs.ports FOLDER` compiles them
beforehand, and records what each prints here.
"""

import ctypes

import jitactors

NAMES = ["linkage.c", "lifetime.c", "arithmetic.c", "threaded.c", "frames.c", "objects.cpp"]
# clang's flags, and the level for each of three calls.
VARIANTS = {
    "text": (("-S", "-O0", "-g"), (0, 3, 1)),
    "bitcode": (("-c", "-O2", "-fstack-protector-all"), ("tiered", 2, 0)),
}


def transcript(jit, printer, source, levels, **options):
    """What a program prints from its load to its end, when called once at each level."""
    printed = []
    imports = {
        "print_text": ("void(ptr, i64)", lambda *text: printed.append(ctypes.string_at(*text))),
        "print_integer": ("void(i64)", lambda value: printed.append(b"%d" % value)),
        "print_real": ("void(f64)", lambda value: printed.append(b"%.9g" % value)),
    }
    callbacks = {name: jitactors.callback(*each) for name, each in imports.items()}
    with jit.compile(printer, opt=0, imports=callbacks) as library:
        functions = {name: library[name] for name in library}
    with jit.compile(source, opt=levels[0], imports=functions, **options) as module:
        for level in levels:
            jit.reoptimize(module, level)
            module["run"]()
    jit.wait_idle()
    return b"".join(printed).decode()
