"""An actor's state is reachable only from its own tasks, and only its owner opens a module."""

import collections
import contextvars
import ctypes
import functools
import gc
import itertools
import threading
import types
import weakref

import pytest
import trio

import jitactors
from jitactors import messages
from jitactors._actors import messages as m
from jitactors._actors.allocator import Allocator
from jitactors._actors.compiler.actor import Compiler
from jitactors._actors.dispatcher.actor import Dispatcher
from jitactors._actors.mailbox import Mailbox
from jitactors._actors.registrar import Registrar
from jitactors._api.request_table import RequestTable
from jitactors._memory.allocation import InFlightAllocation
from jitactors._platform import pages
from jitactors._protocol.tenants import THE_JIT
from jitactors._runtime.lifetime.destructors import DestructorThread
from jitactors._runtime.lifetime.lifetimes import Lease, ModuleState, Program
from jitactors._runtime.linking.imports import NOTHING, Offer
from jitactors._runtime.loading.profile import LiveProfile
from jitactors._runtime.loading.stubs import Stubs
from jitactors._runtime.namespace.entries import Entry
from jitactors._runtime.namespace.name_table import NameTable

from .. import large
from ..support import HANG, constant, eventually, forwarder, linux_only, posix_only, with_startup

ADDRESSES = (Mailbox, trio.MemorySendChannel)
SCHEDULER = (trio.Nursery, trio.CancelScope, trio.lowlevel.Task)
CODE = (type, types.ModuleType, types.CodeType)
BOUNDARIES = ADDRESSES + SCHEDULER + CODE


def is_only_held(value):
    """Any party may keep a module, a program or the empty offer. `Accesses` sees who opens them."""
    return isinstance(value, ModuleState | Program) or value is NOTHING


def reachable(*roots):
    """By id. A function leads to what it has captured, and not to its globals."""
    found, unvisited = {}, list(roots)
    while unvisited:
        each = unvisited.pop()
        if id(each) in found or isinstance(each, BOUNDARIES):
            continue
        found[id(each)] = each
        if is_only_held(each):
            continue
        if isinstance(each, types.FunctionType):
            unvisited += each.__closure__, each.__defaults__
        elif isinstance(each, functools.partial):
            unvisited += each.func, each.args, *each.keywords.values()
        elif isinstance(each, weakref.ref):
            unvisited.append(each())
        else:
            unvisited += gc.get_referents(each)
    return found


def is_mutable(value):
    if is_only_held(value):
        return False
    if isinstance(value, dict | list | set | bytearray | collections.deque):
        return True
    is_frozen = isinstance(value, tuple) or type(value).__setattr__ is not object.__setattr__
    return type(value).__module__.startswith("jitactors.") and not is_frozen


def variables_of_tasks(task):
    """For this task and each below it, the local variables of the library's frames."""
    frames = [frame for frame, _ in task.iter_await_frames()]
    ours = [each for each in frames if each.f_globals["__name__"].startswith("jitactors._actors")]
    yield [value for frame in ours for value in frame.f_locals.values()]
    for nursery in task.child_nurseries:
        for child in nursery.child_tasks:
            yield from variables_of_tasks(child)


def state_by_actor():
    """A task belongs to each actor that it can reach, so one that reaches two shows as sharing."""
    [system] = [
        task
        for nursery in trio.lowlevel.current_task().child_nurseries
        for task in nursery.child_tasks
        if task.name.endswith("System.run")
    ]
    tasks = [reachable(*each) for each in list(variables_of_tasks(system))[1:]]
    kinds = Allocator | Compiler | Dispatcher | Registrar
    actors = {each for task in tasks for each in task.values() if isinstance(each, kinds)}
    states = {actor: reachable(actor) for actor in actors}
    for own, state in [(mutable(each), each) for each in states.values()]:
        for task in tasks:
            if own & task.keys():
                state.update(task)
    return states


def mutable(objects):
    return {key for key, each in objects.items() if is_mutable(each)}


def check_ownership(jit):
    states = state_by_actor()
    kinds = sorted(type(each).__name__ for each in states)
    assert kinds == ["Allocator", "Compiler", "Compiler", "Dispatcher", "Registrar"]
    states[jit] = reachable(jit)
    for one, other in itertools.combinations(states, 2):
        shared = mutable(states[one]) & mutable(states[other])
        assert {type(states[one][each]) for each in shared} == set(), (one, other)
    owners = collections.defaultdict(set)
    for actor, state in states.items():
        for each in state.values():
            owners[type(each).__name__].add(type(actor))
    assert owners["Arena"] == owners["CodeWriter"] == owners["Ledger"] == {Allocator}
    assert owners["GlueSpace"] == {Allocator}
    assert owners["ModuleSet"] == owners["Process"] == owners["MemoryManager"] == {Compiler}
    assert owners["Backlog"] == owners["ImportGraph"] == {Dispatcher}
    assert owners[RequestTable.__name__] == {jitactors.Jit}


@posix_only
async def test_no_actor_reaches_anothers_state():
    async def two_wait():
        return (await jit.statistics()).queue_depth == 2

    imports = {"note": jitactors.callback("i64(i64)", abs)}
    async with jitactors.open_jit(compilers=2) as jit, trio.open_nursery() as nursery:
        first, second = jit.tenant("a", memory_limit=1 << 20).compilers
        await jit.compile("define i7 @f(i11 %new, i13 %glue) { ret i7 0 }")
        low = await first.ask(messages.Compile(with_startup(constant(1)), imports=imports))
        high = await second.ask(messages.Compile(forwarder(), imports={"g": low["f"]}))
        await jit.replace(low, with_startup(constant(2)))
        await jit.reoptimize(high, "tiered")
        assert high["f"]() == 2
        space = await jit.namespace()
        await jit.compile(forwarder(), namespace=space, inline_from=[low])
        await jit.wait_idle()
        check_ownership(jit)

        # Both workers are busy, one job waits for a worker, and one waits for its module's turn.
        nursery.start_soon(jit.replace, low, HANG)
        nursery.start_soon(jit.replace, low, HANG)
        nursery.start_soon(jit.compile, HANG + constant(1, "one") + " " * 20_000)
        nursery.start_soon(jit.compile, HANG + constant(2, "two") + " " * 20_000)
        await eventually(two_wait)
        check_ownership(jit)
        nursery.cancel_scope.cancel()


class Accesses:
    """Records each use of an object by any party but the actor that made it."""

    def __init__(self, monkeypatch):
        self.reads, self.writes = collections.defaultdict(set), set()
        self._patch = monkeypatch.setattr
        self._actor = contextvars.ContextVar("actor", default=None)
        self._makers = {}
        for kind in (Allocator, Compiler, Dispatcher, Registrar):
            self._before(kind, "run", self._actor.set)  # the tasks that it starts inherit this

    def _before(self, kind, name, note):
        real, loop_thread = getattr(kind, name), threading.get_ident()

        def method(*arguments):
            if threading.get_ident() == loop_thread:
                note(*arguments)
            return real(*arguments)

        self._patch(kind, name, method)

    @property
    def _party(self):
        return type(actor).__name__ if (actor := self._actor.get()) else "caller"

    def _is_foreign(self, thing):
        return self._makers.get(id(thing), "nobody") is not self._actor.get()

    def watch(self, kind):
        def made(thing, *_):
            self._makers[id(thing)] = self._actor.get()

        def read(thing, name):
            is_method = isinstance(getattr(type(thing), name, None), types.FunctionType | property)
            if self._is_foreign(thing) and not is_method and name != "__class__":
                self.reads[self._party].add(f"{kind.__name__}.{name}")

        def written(thing, name, _):
            if self._is_foreign(thing):
                self.writes.add((self._party, kind.__name__, name))

        self._before(kind, "__init__", made)
        self._before(kind, "__getattribute__", read)
        self._before(kind, "__setattr__", written)

    def callers(self, kind, name, when=lambda *_: True):
        found = set()
        self._before(kind, name, lambda *given: when(*given) and found.add(self._party))
        return found


# What an importer or a handle may read. Without the GIL, a call also adds itself to `callers`.
PUBLISHED = {
    "ModuleState": """anchor calls exports is_member is_unloading lease level membership name owner
        variables definers unguarded callers""",
    "Lease": "program table",
    "Program": "dependencies exports spec stubs symbols",
    "Stubs": "_earlier _memory _stride first",
    "DestructorThread": "_door _expected _inbox _is_started _served",
}


async def use_modules_across_compilers(jit):
    first, second = jit.compilers
    imports = {"note": jitactors.callback("i64(i64)", abs)}
    low = await first.ask(messages.Compile(with_startup(constant(1)), "tiered", imports=imports))
    high = await second.ask(messages.Compile(forwarder(), "tiered", imports={"g": low["f"]}))
    hot = await jit.compile(large.profiled(large.loop("f", "add i64 %x, 3")), opt="tiered")
    assert (high["f"](), hot["f"](300_000)) == (1, 900_000)
    await jit.wait_idle()
    assert (low.opt, high.opt, hot.opt) == (3, 3, 3)
    with pytest.raises(jitactors.LinkError, match="cycle"):
        await jit.replace(low, forwarder(), imports={"g": high["f"]})
    space = await jit.namespace()
    for compiler in (first, second):  # the second retires the first's member
        source = with_startup(constant(5, "g"))
        await compiler.ask(messages.Compile(source, "tiered", imports=imports, namespace=space))
    await first.ask(messages.Compile(forwarder("h"), imports={"g": high["f"]}, namespace=space))
    await first.ask(messages.Compile(forwarder("i"), namespace=space))
    query = await second.ask(messages.Compile(forwarder("q", "f"), inline_from=[low]))
    user = await jit.compile(forwarder("u"), imports=space, inline_from=[low])
    await jit.replace(user, forwarder("u", "h"))
    await jit.replace(low, with_startup(constant(2)))
    assert (space["h"](), space["i"](), query["q"]()) == (2, 5, 1)
    assert await jit.free_generated_code([query, hot]) == [query, hot]
    await jit.wait_idle()


async def test_only_an_owner_changes_a_module_and_only_holders_read_one(monkeypatch):
    accesses = Accesses(monkeypatch)
    for kind in (ModuleState, Lease, Program, Stubs, LiveProfile, NameTable, Entry):
        accesses.watch(kind)
    accesses.watch(DestructorThread)
    writers = accesses.callers(InFlightAllocation, "write")
    about_memory = m.Reserve | m.Commit | m.Retire
    clients = accesses.callers(Mailbox, "send", lambda _, sent: isinstance(sent, about_memory))
    glue_writers = accesses.callers(Allocator, "_reserve_glue")
    leaders = accesses.callers(Entry, "lead_to")
    editors = accesses.callers(Offer, "__setattr__", lambda offer, *_: offer is NOTHING)
    async with jitactors.open_jit(compilers=2) as jit:
        await use_modules_across_compilers(jit)
        await jit.compile("define i9 @f(i11 %new, i13 %glue) { ret i9 0 }")
    assert (glue_writers, leaders) == ({"Allocator"}, {"Registrar"})
    assert accesses.reads["Compiler"].isdisjoint({"ModuleState.variables", "ModuleState.definers"})
    assert writers == clients == {"Compiler"}
    assert editors == set()
    assert {each for each in accesses.writes if each[2] != "_is_started"} == set()
    published = {f"{kind}.{name}" for kind, names in PUBLISHED.items() for name in names.split()}
    assert "ModuleState.lease" in accesses.reads["Compiler"]
    for party, names in accesses.reads.items():
        assert names - published == set(), party
        if party not in ("Compiler", "caller"):
            assert {each for each in names if not each.startswith("DestructorThread")} == set()


async def test_a_constructors_thread_writes_none_of_the_registrars_slots(jit, monkeypatch):
    def store(address, value):
        if threading.current_thread().name == "jitactors constructors":
            written.append(address)
        real_store(address, value)

    real_store, written, space = pages.store_word, [], await jit.namespace()
    monkeypatch.setattr(pages, "store_word", store)
    imports = {"note": jitactors.callback("i64(i64)", abs)}
    for value in (1, 2):
        await jit.compile(with_startup(constant(value)), imports=imports, namespace=space)
    [entry] = space._module.table.entries["f"]
    assert written and entry.slot not in written


async def test_the_most_called_module_goes_up_first_whoever_owns_it(caplog):
    caplog.set_level("INFO", "jitactors")
    async with jitactors.open_jit(compilers=2) as jit:
        calls = {"a": 2, "b": 1, "c": 3, "d": 5, "e": 4}
        modules = {
            name: await owner.ask(messages.Compile(constant(1), "tiered", name=name))
            for name, owner in zip(calls, itertools.cycle(jit.compilers))
        }
        for name, count in calls.items():
            assert sum(modules[name]["f"]() for _ in range(count)) == count
        await jit.wait_idle()
    assert [each.args[0] for each in caplog.records if "now runs" in each.msg] == list("decab")


@linux_only
async def test_a_reservation_writes_only_its_own_blocks():
    async with jitactors.open_jit(compilers=1) as jit:
        [allocator] = [each for each in state_by_actor() if isinstance(each, Allocator)]
        needs = [[(True, 32, 16), (False, 32, 16)]]
        before, ours, after = await allocator._inbox.mailbox.ask(
            m.Reserve, [needs] * 3, [THE_JIT] * 3
        )
        for memory, fill in ((before, b"a"), (ours, b"b"), (after, b"c")):
            for block in memory.blocks[0]:
                memory.write(block, fill * 32)
        blocks = ours.blocks[0]
        for block in blocks:
            ours.write(block + 31, b"!")
            for offset, size in ((-32, 32), (-1, 1), (-1, 2), (0, 33), (31, 2), (32, 1)):
                with pytest.raises(ValueError, match="outside this allocation"):
                    ours.write(block + offset, b"x" * size)
        kept = ours.finalize()
        for block in blocks:
            with pytest.raises(ValueError, match="outside this allocation"):
                ours.write(block, b"x")
            assert ctypes.string_at(block - 32, 96) == b"a" * 32 + b"b" * 31 + b"!" + b"c" * 32
        assert (await jit.statistics()).code_bytes == 192
        del before, after, memory
        assert (await jit.statistics()).code_bytes == 64
        del kept
        assert (await jit.statistics()).code_bytes == 0
