"""A newcomer's mistakes get errors that say what to write."""

import copy
import pickle
import traceback

import pytest

import jitactors

from ..support import ADD


@pytest.mark.parametrize("door", [jitactors, jitactors.aio])
async def test_open_jit_without_async_with(door):
    with pytest.raises(TypeError, match=r"jitactors\.blocking\.open_jit"), door.open_jit():
        pass
    with pytest.raises(TypeError, match="needs `async with`"):
        await door.open_jit()


def test_an_option_that_an_artifact_cannot_have(blocking_jit):
    library = blocking_jit.compile(ADD)
    with pytest.raises(TypeError, match=r"build takes no inline_from: .* live modules"):
        blocking_jit.build(ADD, inline_from=[library])
    with pytest.raises(TypeError, match="load takes no inline_from"):
        blocking_jit.load(blocking_jit.build(ADD), inline_from=[library])
    with pytest.raises(TypeError, match=r"build takes no guard: .* pass it to load"):
        blocking_jit.build(ADD, guard=True)


def test_a_traceback_names_a_class_that_can_be_caught():
    with pytest.raises(jitactors.JitError) as caught:
        jitactors.Artifact.from_bytes(b"damaged")
    for error in caught.value, pickle.loads(pickle.dumps(caught.value)), copy.copy(caught.value):
        assert isinstance(error, ValueError) and isinstance(error, jitactors.JitError)
        assert traceback.format_exception_only(error) == [f"ValueError: {caught.value}\n"]
