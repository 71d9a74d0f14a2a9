"""Every row of cases/EXPECT.tsv."""

import ast
import csv

import pytest

import jitactors

from ..support import (
    CASES,
    EMULATED,
    PATIENCE,
    code_bytes,
    constant,
    glibc_only,
    linux_only,
    posix_only,
    x86_only,
)

with open(CASES / "EXPECT.tsv", newline="") as table:
    ROWS = list(csv.DictReader(table, delimiter="\t"))

X86_ONLY = {
    "mistakes/feat_avx512.ll",
    "programs/foreign_triple.ll",
    "programs/inline_asm.ll",
    "saved/old_linux_layout.ll",
}


def group_of(row):
    if row["expected"] == "CompileTimeout":
        return "slow"
    if row["file"] == "programs/unwind_through_jit.ll":
        return "exceptions"
    if row["file"] == "programs/far_host_data.ll":
        return "posix"
    return "x86" if row["file"] in X86_ONLY else row["file"].partition("/")[0]


async def outcomes(jit, row, opt):
    """The call's result, or the names of the error's classes."""
    name, _, arguments = row["call"].partition("(")
    libraries = ["stdc++"] if group_of(row) == "exceptions" else []
    try:
        module = await jit.compile(CASES / row["file"], opt=opt, libraries=libraries)
    except jitactors.JitError as error:
        assert "could not process" not in str(error)
        return {each.__name__ for each in type(error).__mro__}
    with module:
        return {str(module[name](*ast.literal_eval(f"[{arguments[:-1]}]")))}


@pytest.mark.parametrize(
    "group",
    [
        "programs",
        "mistakes",
        "saved",
        "slow",
        pytest.param("x86", marks=[x86_only, glibc_only]),
        pytest.param("posix", marks=posix_only),
        pytest.param("exceptions", marks=linux_only),
    ],
)
async def test_cases(group):
    rows = [row for row in ROWS if group_of(row) == group]
    assert rows
    timeout = (5 if EMULATED else 0.5) if group == "slow" else PATIENCE
    async with jitactors.open_jit(compilers=1, compile_timeout=timeout) as jit:
        for row in rows:
            for opt in (0, 2):
                assert await outcomes(jit, row, opt) & set(row["expected"].split("|")), (row, opt)
                assert (await jit.compile(constant(7), opt=0))["f"]() == 7
                await jit.wait_idle()
                assert await code_bytes(jit) == 0, (row, opt)


def test_every_file_has_a_row():
    files = {each.relative_to(CASES).as_posix() for each in CASES.glob("*/*")}
    assert files == {row["file"] for row in ROWS} >= X86_ONLY
