"""One corpus goes every way that a source can, and gives the same results, traps and refusals."""

import functools
import hashlib
import json
import marshal
import pathlib
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import llvmlite
import pytest
import trio

import jitactors
from jitactors._actors.compiler import launch
from jitactors._actors.compiler.runner import JobRunner
from jitactors._platform.host import SYSTEM
from jitactors._platform.systems import GUARD
from jitactors._protocol.image import CONTINUED, DIRECT, MERGED, PARTITIONED, PROMOTED, WHOLE
from jitactors._protocol.orders import Compiled, CompileUnit
from jitactors._protocol.profiles import PERIOD
from jitactors._version import IMAGE_REVISION
from jitactors._worker import build, passes
from jitactors._worker.llvm.binding import Context
from jitactors._worker.passes.source import Source
from jitactors._worker.routes import partitioned, tuning

from ...support import PATIENCE, c_library, constant, linux_only, native_only, x86_only
from ..passes import test_passes
from . import moves
from .corpus import CORPUS

# Neither is ever compiled. The first is enough for two workers to read, and the second to split.
LONG_COMMENT = "\n;" + "." * (1 << 18) + "\n"
DEAD_CODE = "\ndefine internal void @dead.code() {\n" + "add i8 0, 0\n" * 13_400 + "ret void }\n"
# For each fixture, the routes that it must not take. It must take every other.
RULED_OUT = json.loads(pathlib.Path(__file__).with_name("ruled_out.json").read_text())
DIGESTS = pathlib.Path(__file__).with_name("digests.json")


def padded(source, padding):
    if isinstance(source, str):
        return source + padding
    is_wide = source.startswith(b"\xff\xfe")
    if padding is DEAD_CODE and (is_wide or not source):
        return [padding, source]
    return source + padding.encode("utf-16-le" if is_wide else "ascii")


class Ways:
    """Each method makes a fixture's function, and checks that it came the way that was meant."""

    def __init__(self, jit, fixture, routes):
        self._ruled_out = RULED_OUT.get(fixture.name, ())
        self._jit = jit
        self._source = fixture.read()
        self._name = fixture.function
        self._options = {"libraries": fixture.libraries, "guard": GUARD in SYSTEM.features}
        self._routes = routes  # of the builds that have arrived
        self.between_calls = None

    async def _compile(self, source, opt, **options):
        self._routes.clear()
        return await self._jit.compile(source, opt=opt, **self._options, **options)

    async def whole(self, opt):
        module = await self._compile(self._source, opt)
        assert self._routes == [WHOLE]
        return module[self._name]

    async def merged(self, opt):
        self._routes.clear()
        sent = [(self._source, self._options), (constant(1), {})]
        send, receive = trio.open_memory_channel(2)
        requests = [jitactors.messages.Compile(text, opt=opt, **rest) for text, rest in sent]
        async with trio.open_nursery() as nursery:
            for request in requests:
                nursery.start_soon(functools.partial(self._jit.send, request, reply_to=send))
        replies = [await receive.receive() for _ in requests]
        module = next(each for each in replies if each.request is requests[0]).unwrap()
        is_apart = self._routes != [MERGED, MERGED]
        if MERGED in self._ruled_out:
            assert is_apart
        elif is_apart and len(self._source) < 20_000:
            # LLVM puts its lookup tables and 64-byte constants in one section, which cannot be cut.
            assembly = (await self._jit.inspect(module)).assembly
            has_wide_constant = '.rodata,"a",@progbits\n\t.p2align\t6, 0x0\n.LCPI' in assembly
            assert opt and (b"switch" in _bytes(self._source) or has_wide_constant)
        return module[self._name]

    async def _large(self, route, padding, opt):
        module = await self._compile(padded(self._source, padding), opt)
        assert (self._routes == [route]) == (route not in self._ruled_out)
        return module[self._name]

    async def direct(self, opt):
        return await self._large(DIRECT, LONG_COMMENT, opt)

    async def partitioned(self, opt):
        return await self._large(PARTITIONED, DEAD_CODE, opt)

    async def remote(self, opt):
        before = (await self._jit.statistics()).remote_builds
        function = await self.partitioned(opt)
        assert (await self._jit.statistics()).remote_builds > before
        return function

    async def promoted(self, opt):
        module = await self._compile(self._source, opt)

        async def wait():
            await self._jit.wait_idle()
            assert module.opt == 3
            assert self._routes[-1] == PROMOTED or b"__LLVM_StackMaps" in _bytes(self._source)

        self.between_calls = wait
        return module[self._name]

    async def counted_in_partitions(self, opt):
        return (await self._compile(padded(self._source, DEAD_CODE), opt))[self._name]

    async def inlined(self, opt):
        library = await self._compile(self._source, 0)
        signature = library[self._name]._export.signature
        result = signature.result.ir
        listed = ", ".join(f"{e.type.ir} %a{n}" for n, e in enumerate(signature.parameters))
        call = f"call {result} @{self._name}({listed})"
        body = f"{call} ret void" if result == "void" else f"%r = {call} ret {result} %r"
        query = f"declare {result} @{self._name}({listed})\n"
        query += f"define {result} @query({listed}) {{ {body} }}"
        return (await self._compile(query, opt, inline_from=[library]))["query"]

    async def in_a_namespace(self, opt):
        space = await self._jit.namespace()
        await self._compile(self._source, opt, namespace=space)
        return space[self._name]

    async def from_an_artifact(self, opt):
        built = await self._jit.build(self._source, opt=opt, libraries=self._options["libraries"])
        compiles = (await self._jit.statistics()).compiles
        stored = jitactors.Artifact.from_bytes(built.to_bytes())
        module = await self._jit.load(stored, guard=self._options["guard"])
        assert (await self._jit.statistics()).compiles == compiles
        return module[self._name]

    async def counting_turns(self, opt, loops, turns):
        """Fill in how many turns the first call makes of each loop, less any whole periods."""
        module = await self._compile(self._source, opt)
        before = {loop: moves.turns(module, loop) for loop in loops}

        async def count():
            turns.update({e: (moves.turns(module, e) - before[e]) % PERIOD for e in loops})

        self.between_calls = count
        return module[self._name]

    async def moved(self, opt, function, loop, built_for, turns):
        """`turns` is what `counting_turns` found."""
        module = await self._compile(self._source, opt)
        await moves.move_at(self._jit, module, function, loop, built_for, loop % 3 % (turns or 1))
        assert self._routes[-1] == CONTINUED

        async def check():
            assert moves.has_moved(module, loop) == bool(turns)

        self.between_calls = check
        return module[self._name]


def _bytes(source):
    return source.encode() if isinstance(source, str) else source


WAYS = [
    *[(Ways.whole, 2), (Ways.merged, 0), (Ways.merged, 2), (Ways.direct, 0)],
    *[(Ways.partitioned, 0), (Ways.partitioned, 1), (Ways.promoted, "tiered")],
    *[(Ways.counted_in_partitions, "tiered"), (Ways.inlined, 2), (Ways.in_a_namespace, 1)],
    (Ways.from_an_artifact, 1),
]


@pytest.fixture
def routes(monkeypatch):
    seen, count = [], JobRunner._count

    def note(runner, payer, result):
        if isinstance(result, Compiled):
            seen.append(result.image.route)
        count(runner, payer, result)

    monkeypatch.setattr(JobRunner, "_count", note)
    return seen


class FromTrio:
    """A blocking Jit, which can outlast a test, behind async methods."""

    def __init__(self, jit):
        self._jit = jit

    def __getattr__(self, name):
        async def call(*arguments, **options):
            return getattr(self._jit, name)(*arguments, **options)

        return call


@pytest.fixture(scope="module")
def with_an_executor():
    """While it is open, every new worker makes a slice of each function."""
    tiny = "from jitactors._worker.routes import tuning; tuning.SLICE = 1; from "
    with (
        mock.patch.object(launch, "_PROGRAM", launch._PROGRAM.replace("from ", tiny)),
        ThreadPoolExecutor(1) as executor,
        jitactors.blocking.open_jit(compilers=1, executor=executor) as jit,
    ):
        yield FromTrio(jit)


async def behaviour(jit, fixture, routes, capfd, way, *arguments):
    """What two calls give, and what the program prints from its load to its end."""

    def call():
        try:
            return function(*fixture.arguments)
        except jitactors.Trap as trap:
            return trap.kind

    ways = Ways(jit, fixture, routes)
    try:
        function = await way(ways, *arguments)
        results = [call()]
        if ways.between_calls:
            await ways.between_calls()
        results.append(call())
    except jitactors.JitError as error:
        return type(error)
    finally:
        function = ways.between_calls = None
    await jit.wait_idle()
    assert (await jit.statistics()).code_bytes == 0
    c_library().fflush(None)
    return results, capfd.readouterr().out


@native_only
@pytest.mark.parametrize("fixture", CORPUS)
@pytest.mark.long
async def test_every_way_gives_the_same_program(fixture, routes, capfd, with_an_executor):
    limit = 0.3 if fixture.hangs else PATIENCE
    async with jitactors.open_jit(compilers=1, compile_timeout=limit) as jit:
        observe = functools.partial(behaviour, jit, fixture, routes, capfd)
        expected = await observe(Ways.whole, 0)
        for way, opt in WAYS:
            assert await observe(way, opt) == expected, (way.__name__, opt)
        if not isinstance(expected, type):
            with moves.held_back():
                places, turns = list(moves.loops_of(fixture.read())), {}
                await observe(Ways.counting_turns, "tiered", [each[1] for each in places], turns)
                for place in places:
                    found = await observe(Ways.moved, "tiered", *place, turns[place[1]])
                    assert found == expected, place
    if not fixture.hangs:
        remote = await behaviour(with_an_executor, fixture, routes, capfd, Ways.remote, 2)
        assert remote == expected


def digest_of_images():
    """Of the cases for the passes: whole, in partitions and slices, and with counters."""
    portable, digest = Context(), hashlib.sha256()
    portable.choose_cpu("x86-64", ())
    for text in [each.read_text() for each in test_passes.FILES]:
        if "@check()" in text and "REFUSED" not in text:
            for unit in (CompileUnit((text,), 2), CompileUnit((text,), 0, tiered=True)):
                whole = build.whole(passes.run(Source(portable, unit)))
                digest.update(marshal.dumps(whole.pack(), 2))
            unit = CompileUnit((text + DEAD_CODE,), 1)
            split = partitioned.split(passes.run(Source(portable, unit, [PARTITIONED])))
            objects = [partitioned.emit(portable, each) for each in split.pieces]
            linked = partitioned.link(portable, split.link_inputs, objects)
            digest.update(marshal.dumps(linked.pack(), 2))
            with mock.patch.object(tuning, "SLICE", 1):
                cut = partitioned.emit(portable, split.pieces[0])
            digest.update(marshal.dumps(cut if isinstance(cut, bytes) else [*map(tuple, cut)], 2))
    return digest.hexdigest()


@x86_only
@linux_only
def test_images_change_only_with_their_revision():
    recorded = json.loads(DIGESTS.read_text())
    if llvmlite.__version__ != recorded["llvmlite"]:
        pytest.skip("the digest is of another LLVM's code")
    now = {
        "llvmlite": llvmlite.__version__,
        "revision": IMAGE_REVISION,
        "digest": digest_of_images(),
    }
    assert now == recorded, (
        f"Record this in {DIGESTS.name}. Unless only the cases have changed, raise IMAGE_REVISION "
        "first, so that stored images are rebuilt."
    )
