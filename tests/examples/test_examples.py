"""The examples that need only jitactors and NumPy, run as scripts."""

import re

from ..support import linux_only, python


def output_of(example):
    finished = python(f"examples/{example}.py")
    assert finished.returncode == 0, finished.stderr
    return finished.stdout.splitlines()


def test_thousand_functions():
    compiled, live, dropped = output_of("thousand_functions")
    assert compiled == "compiled 1000 functions, and 1000 gave the right answer"
    assert int(live.rpartition(" ")[2]) > 1000
    assert dropped == "code_bytes after dropping them: 0"


def test_outlive_the_compiler():
    assert output_of("outlive_the_compiler") == [
        "after its compiler was killed: square(6) = 36",
        "with no Jit and no event loop: square(7) = 49",
    ]


def test_reuse_code_space():
    assert output_of("reuse_code_space") == [
        "400 modules of 16 KiB ran in 256 KiB",
        "code_bytes at the end: 0",
    ]


def test_free_and_recover():
    freed, refused, rebuilt, unlinked, recovered = output_of("free_and_recover")
    assert freed == "freed: code_bytes = 0"
    assert refused.startswith("NotLoadedError")
    assert rebuilt.endswith("answer() = 42")
    assert re.match("LinkError: .*missing", unlinked)
    assert recovered.endswith("answer() = 42, bytes lost = 0")


def test_reoptimize_while_running():
    *levels, calls = output_of("reoptimize_while_running")
    assert levels == [f"now running at O{level}" for level in (1, 2, 3)]
    assert re.fullmatch(r"[1-9]\d* calls, 0 wrong", calls)


@linux_only
def test_user_functions():
    assert sorted(output_of("user_functions")) == [
        "careless: IndexError",
        "greedy: MemoryError",
        "honest: 2",
        "sly: CompileError",
        "stuck: TooSlowError",
    ]
