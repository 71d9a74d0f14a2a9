"""An actor's state is reachable only from its own tasks."""

import collections
import ctypes
import functools
import gc
import itertools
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
from jitactors._actors.mailbox import Mailbox, ReplyTo
from jitactors._actors.registrar import Registrar
from jitactors._api.request_table import RequestTable
from jitactors._runtime.calls.function import Handle
from jitactors._runtime.lifetime.lifetimes import ModuleState
from jitactors._runtime.linking.imports import NOTHING

from ..support import HANG, constant, eventually, forwarder, linux_only, posix_only, with_startup

ADDRESSES = (Mailbox, ReplyTo, trio.MemorySendChannel)
PUBLISHED = (Handle, ModuleState)
SCHEDULER = (trio.Nursery, trio.CancelScope, trio.lowlevel.Task)
CODE = (type, types.ModuleType, types.CodeType)
BOUNDARIES = ADDRESSES + PUBLISHED + SCHEDULER + CODE


def reachable(*roots):
    """By id. A function leads to what it has captured, and not to its globals."""
    found, unvisited = {}, list(roots)
    while unvisited:
        each = unvisited.pop()
        if id(each) in found or each is NOTHING or isinstance(each, BOUNDARIES):
            continue
        found[id(each)] = each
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
    assert owners["ModuleSet"] == owners["Process"] == owners["MemoryManager"] == {Compiler}
    assert owners["Backlog"] == owners["ImportGraph"] == {Dispatcher}
    assert owners[RequestTable.__name__] == {jitactors.Jit}


@posix_only
async def test_no_actor_reaches_anothers_state():
    async def two_wait():
        return (await jit.statistics()).queue_depth == 2

    imports = {"note": jitactors.callback("i64(i64)", abs)}
    async with jitactors.open_jit(compilers=2) as jit, trio.open_nursery() as nursery:
        first, second = jit.compilers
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
        nursery.start_soon(jit.compile, HANG + constant(1, "one"))
        nursery.start_soon(jit.compile, HANG + constant(2, "two"))
        await eventually(two_wait)
        check_ownership(jit)
        nursery.cancel_scope.cancel()


@linux_only
async def test_a_reservation_writes_only_its_own_blocks():
    async with jitactors.open_jit(compilers=1) as jit:
        [allocator] = [each for each in state_by_actor() if isinstance(each, Allocator)]
        needs = [[(True, 32, 16), (False, 32, 16)]]
        before, ours, after = await allocator._inbox.mailbox.ask(m.Reserve, [needs] * 3)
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
