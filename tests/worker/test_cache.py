"""`cache_dir`, and identical sources that are in flight together."""

import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import trio

import jitactors
from jitactors._platform.host import HOST
from jitactors._protocol.orders import CompileUnit, Target
from jitactors._worker import cache

from ..support import ADD, COUNTER, WINDOWS, constant, glibc_only, posix_only, run_script

COSINE = """
declare double @cos(double)
define double @f() {
  %value = call double @cos(double 0.0)
  ret double %value
}
"""


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "made" / "cache"


@pytest.fixture
async def cached(folder):
    async with jitactors.open_jit(compilers=1, cache_dir=folder) as jit:
        yield jit


async def counts(jit):
    statistics = await jit.statistics()
    return statistics.compiles, statistics.cache_hits


async def value(jit, source, **options):
    return (await jit.compile(source, **options))["f"]()


def warnings(caplog):
    records = [each for each in caplog.records if each.levelname == "WARNING"]
    return [each.getMessage() for each in records if each.name == "jitactors"]


async def test_a_second_jit_compiles_nothing(cached, folder):
    async def tier_up(jit):
        module = await jit.compile(COUNTER, opt="tiered")
        assert module["bump"]() == 1
        await jit.wait_idle()
        assert (module.opt, module["bump"]()) == (3, 2)

    await tier_up(cached)
    async with jitactors.open_jit(compilers=1, cache_dir=str(folder)) as second:
        await tier_up(second)
        assert (await counts(cached), await counts(second)) == ((2, 0), (0, 2))
    modes = [stat.S_IMODE(each.stat().st_mode) for each in (folder, *folder.iterdir())]
    assert WINDOWS or modes == [0o700, *[0o600] * 3]  # the build, its promotions and its profile


async def test_sources_that_were_built_together_are_found_apart(cached):
    async with trio.open_nursery() as nursery:
        for number in range(30):
            nursery.start_soon(cached.compile, constant(number))
    assert [await value(cached, constant(each)) for each in range(30)] == list(range(30))
    assert await counts(cached) == (30, 30)


async def test_the_key_is_what_shapes_the_code(cached, folder):
    nine = jitactors.callback("f64(f64)", lambda x: 9)
    assert await value(cached, COSINE) == 1
    assert await value(cached, COSINE, name="n", signatures={"f": "f64()"}, libraries=["m"]) == 1
    assert await counts(cached) == (1, 1)
    assert await value(cached, COSINE, imports={"cos": nine}) == 9
    assert await value(cached, COSINE, opt=1) == 1
    assert await value(cached, COSINE.replace("@cos", "@sin")) == 0
    assert await counts(cached) == (4, 1)
    baseline = next(iter(HOST.baselines))
    async with jitactors.open_jit(compilers=1, cache_dir=folder, cpu=baseline) as other:
        assert await value(other, COSINE) == 1
        assert await counts(other) == (1, 0)


def test_another_toolchain_misses(folder):
    def opened(toolchain):
        return cache.Cache(str(folder), Target(toolchain, "cpu", frozenset()), pytest.fail)

    unit = CompileUnit((ADD,), 2)
    opened("old").put(opened("old").key(unit), "build")
    assert [opened(each).get(opened(each).key(unit)) for each in ("old", "new")] == ["build", None]


async def test_a_file_is_keyed_on_its_contents(cached, tmp_path):
    for number in (1, 2, 1):
        (tmp_path / "f.ll").write_text(constant(number))
        assert await value(cached, tmp_path / "f.ll") == number
    assert await counts(cached) == (2, 1)


def test_processes_share_it_at_the_same_time(folder):
    script = f"""
    import jitactors
    with jitactors.blocking.open_jit(compilers=1, cache_dir={str(folder)!r}) as jit:
        for n in range(40):
            assert jit.compile("define i64 @f() {{ ret i64 %d }}" % n)["f"]() == n
        print(jit.statistics().cache_hits)
    """
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(run_script, [script] * 3))  # a warning on stderr would fail it
    assert len(list(folder.iterdir())) == 40
    assert run_script(script) == "40\n"


async def test_the_least_recently_used_go_when_it_is_too_big(cached, folder):
    assert await value(cached, constant(1)) == 1
    [used] = folder.iterdir()
    os.utime(used, (0, 0))
    old = [folder / f"{number:064x}.jit" for number in range(10)]
    for age, path in enumerate([*old, folder / "not ours"]):
        path.touch()
        os.truncate(path, 50 << 20)  # sparse
        os.utime(path, (1000 - age, 1000 - age))
    async with jitactors.open_jit(compilers=1, cache_dir=folder) as later:
        assert [await value(later, constant(each)) for each in (1, 2)] == [1, 2]
    assert [each.exists() for each in old] == [True] * 3 + [False] * 7
    assert used.exists()
    assert (folder / "not ours").exists()


def test_it_stays_bounded_under_one_long_lived_writer(folder, monkeypatch):
    monkeypatch.setattr(cache, "SIZE_LIMIT", 1 << 20)
    writer = cache.Cache(str(folder), Target("", "", frozenset()), pytest.fail)
    for number in range(100):
        writer.put(writer.key(CompileUnit((str(number),), 2)), bytes(30_000))
        assert 0 < sum(each.stat().st_size for each in folder.iterdir()) <= 1 << 20


@pytest.mark.parametrize("mode", [0o770, 0o702, 0o1777], ids=oct)
@posix_only
async def test_a_folder_that_others_can_write_to_is_refused(tmp_path, mode):
    tmp_path.chmod(mode)
    with pytest.raises(jitactors.JitError, match="other users can write"):
        async with jitactors.open_jit(cache_dir=tmp_path):
            pass


@pytest.mark.skipif(WINDOWS or os.geteuid() != 0, reason="only root can give a folder away")
@posix_only
async def test_another_users_folder_is_refused(tmp_path):
    os.chown(tmp_path, 12345, -1)
    with pytest.raises(jitactors.JitError, match="another user"):
        async with jitactors.open_jit(cache_dir=tmp_path):
            pass


@posix_only
async def test_what_becomes_writable_later_is_not_used(cached, folder, caplog):
    await cached.compile(ADD)
    for builds, path in enumerate([*folder.iterdir(), folder], 2):
        path.chmod(0o777)
        await cached.compile(ADD)
        assert await counts(cached) == (builds, 0)
        assert "other users can write" in warnings(caplog)[-1]
        caplog.clear()


async def test_a_damaged_entry_is_a_miss_and_is_mended(cached, folder, caplog):
    await value(cached, constant(2))
    [other] = folder.iterdir()
    await value(cached, constant(1))
    [entry] = set(folder.iterdir()) - {other}
    good = entry.read_bytes()
    damages = [
        lambda: entry.write_bytes(b""),
        lambda: entry.write_bytes(good[:-1]),
        lambda: entry.write_bytes(good[:-1] + bytes([good[-1] ^ 1])),
        lambda: entry.write_bytes(other.read_bytes()),
        lambda: os.truncate(entry, 8 << 30),
        lambda: (entry.unlink(), os.mkfifo(entry, 0o600)),
        lambda: (entry.unlink(), entry.symlink_to(other)),
    ]
    for number, damage in enumerate(damages[:4] if WINDOWS else damages, 1):
        damage()
        assert [await value(cached, constant(1)) for _ in range(2)] == [1, 1]
        assert await counts(cached) == (2 + number, number)
        assert len(warnings(caplog)) == number


async def test_it_may_be_deleted_at_any_time(cached, folder, caplog):
    await cached.compile(ADD)
    shutil.rmtree(folder.parent)
    for _ in range(2):
        await cached.compile(ADD)
    assert (await counts(cached), warnings(caplog)) == ((2, 1), [])


@glibc_only
async def test_a_full_disk_is_one_warning(cached, folder, caplog):
    worker = (await cached.statistics()).compilers[0].pid
    soft, hard = psutil.Process(worker).rlimit(psutil.RLIMIT_FSIZE)
    psutil.Process(worker).rlimit(psutil.RLIMIT_FSIZE, (10, hard))
    assert [await value(cached, constant(each)) for each in range(3)] == [0, 1, 2]
    assert warnings(caplog) == [f"cannot write to the cache in {folder}: File too large"]
    assert list(folder.iterdir()) == []
    psutil.Process(worker).rlimit(psutil.RLIMIT_FSIZE, (soft, hard))
    assert [await value(cached, constant(3)) for _ in range(2)] == [3, 3]
    assert await counts(cached) == (4, 1)


async def test_a_folder_that_cannot_be_made_is_a_warning(cached, folder, caplog):
    folder.parent.touch()
    assert await value(cached, constant(1)) == 1
    assert f"cannot write to the cache in {folder}: Not a directory" in warnings(caplog)


async def test_identical_sources_in_flight_compile_once_with_separate_globals(jit):
    async def compile_one():
        modules.append(await jit.compile(COUNTER))

    modules = []
    async with trio.open_nursery() as nursery:
        for _ in range(20):
            nursery.start_soon(compile_one)
    assert [each["bump"]() for each in modules] == [1] * 20
    assert await counts(jit) == (1, 0)
