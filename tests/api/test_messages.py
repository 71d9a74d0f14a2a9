"""The public message API."""

import attrs
import pytest
import trio

import jitactors
from jitactors import messages

from ..support import ADD, HANG, code_bytes, constant, eventually


def test_messages_are_frozen():
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        messages.Compile(ADD).opt = 0


async def test_each_actor_answers_for_itself(jit):
    last = jit.compilers[-1]
    module = await last.ask(messages.Compile(constant(1), opt=0))
    await last.ask(messages.Replace(module, constant(2)))
    assert module["f"]() == 2
    own = await last.ask(messages.GetStatistics())
    assert (own.modules, own.compiles) == (1, 2)
    assert own == (await jit.ask(messages.GetStatistics())).compilers[-1]
    assert (await jit.allocator.ask(messages.GetStatistics())).code_bytes == await code_bytes(jit)


async def test_a_message_for_another_actor_is_refused():
    async with jitactors.open_jit(compilers=2) as jit:
        module = await jit.compilers[0].ask(messages.Compile(ADD))
        with pytest.raises(jitactors.JitError, match="belongs to compiler 0, not 1"):
            await jit.compilers[1].ask(messages.Reoptimize(module))
        with pytest.raises(TypeError, match="only GetStatistics"):
            await jit.allocator.ask(messages.Compile(ADD))
        with pytest.raises(TypeError, match="expected a request"):
            await jit.ask("compile")


async def test_exactly_one_reply_follows_even_on_a_full_channel(jit):
    requests = [messages.Compile(constant(n)) for n in range(20)]
    bad = [messages.Compile("nonsense"), messages.Compile(ADD, opt=9)]
    send, receive = trio.open_memory_channel(0)
    with send:
        for request in requests + bad:
            await jit.send(request, reply_to=send)

    async def all_loaded():
        return (await jit.statistics()).modules == 20

    await eventually(all_loaded)  # so no actor waited for the channel
    replies = {id(reply.request): reply async for reply in receive}
    assert len(replies) == 22
    assert [replies[id(each)].unwrap()["f"]() for each in requests] == list(range(20))
    for request, kind in zip(bad, (jitactors.CompileError, ValueError), strict=True):
        with pytest.raises(kind):
            replies[id(request)].unwrap()


@pytest.mark.parametrize("room", [0, 5])
@pytest.mark.parametrize("closed_early", [True, False])
async def test_a_reply_that_nobody_receives_is_dropped_with_its_handles(jit, room, closed_early):
    send, receive = trio.open_memory_channel(room)
    await jit.compilers[0].send(messages.Compile(ADD), reply_to=send)
    if closed_early:
        receive.close()
    (await jit.compilers[0].ask(messages.Compile(constant(1)))).close()
    receive.close()

    async def all_freed():
        return await code_bytes(jit) == 0

    await eventually(all_freed)
    assert (await jit.statistics()).compiles == 2


async def test_operations_on_a_module_take_effect_in_the_order_sent(jit):
    module = await jit.compile(constant(0))
    function = module["f"]
    requests = [
        messages.Replace(module, constant(1), opt=3),
        messages.FreeGeneratedCode([module]),
        messages.Reoptimize(module, opt=0),
        messages.Replace(module, "broken"),
        messages.Replace(module, constant(2)),
        messages.Reoptimize(module, opt=1),
    ]
    send, receive = trio.open_memory_channel(10)
    for request in requests:
        await jit.send(request, reply_to=send)
    replies = [await receive.receive() for _ in requests]
    assert [each.request for each in replies] == requests
    assert replies[1].unwrap() == [module]
    assert (function(), module.opt) == (2, 1)


async def test_a_request_holds_the_handles_that_it_names(jit):
    module = await jit.compile(constant(1))
    function = module["f"]
    send, receive = trio.open_memory_channel(1)
    await jit.send(messages.Replace(module, constant(2)), reply_to=send)
    module.close()
    assert (await receive.receive()).unwrap() is None
    assert function() == 2


async def test_closing_answers_every_open_request():
    send, receive = trio.open_memory_channel(0)
    errors = []

    async def ask(number):
        with pytest.raises(jitactors.ClosedError) as caught:
            await jit.compile(constant(number))
        errors.append(caught.type)

    async with trio.open_nursery() as nursery, jitactors.open_jit(compilers=1) as jit:
        await jit.send(messages.Compile(HANG), reply_to=send)
        for number in range(600):  # more than there is room for
            nursery.start_soon(ask, number)
        await trio.testing.wait_all_tasks_blocked()
    assert len(errors) == 600
    with pytest.raises(jitactors.ClosedError):
        (await receive.receive()).unwrap()
