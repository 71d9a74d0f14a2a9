"""The keys of thunks and callbacks. Each holds its code, so all who may call that keep the key."""

import functools
import weakref
from collections.abc import Collection

from ..._platform import fork
from ..._protocol.glue_keys import (
    CALLBACK,
    HOT_THUNK,
    MOST_WORDS,
    REFUSE,
    THUNK,
    WORD_KINDS,
    WORD_THUNK,
    counts_calls,
)
from ..._protocol.signature import Signature

_MANY = 24  # signatures. A module with more waits only for those that the word thunk cannot serve
_RECENT = 256  # the number of each kind that are kept with nothing to use them


class Key(str):
    """The name of one piece of glue, which holds its code. No two that are in use are equal."""

    __slots__ = ("__weakref__", "address", "asked_of", "code", "hot", "shape")
    code: object

    def __init__(self, text: str) -> None:
        self.address = 0  # until the code is there
        self.shape = 0  # of a thunk for which the word thunk can stand in
        self.hot: Key | None = None  # that of the optimised thunk, once this one is called a lot
        self.asked_of: object = None  # the Jit that is to make this hot one


_in_use: weakref.WeakValueDictionary[str, Key] = weakref.WeakValueDictionary()


WORDS = Key(WORD_THUNK)


def _key(text: str) -> Key:
    with fork.lock:
        return _in_use.setdefault(text, Key(text))


@functools.lru_cache(maxsize=_RECENT)
def thunk_key(signature: Signature) -> Key:
    if signature.problem:
        return _key(REFUSE)
    key = _key(THUNK + signature.key)
    key.shape = _shape(signature)
    return key


def _shape(signature: Signature) -> int:
    """Its kinds and its number of parameters, as the word thunk reads them, or 0 if it cannot."""
    types, count = [each.type for each in signature.parameters], len(signature.parameters)
    if any(each.extension or each.kind == "signed" for each in (*types, signature.result)):
        return 0
    kinds = [*map(str, signature.parameters), *["void"] * (MOST_WORDS - count)]
    kinds.append(str(signature.result))
    if count > MOST_WORDS or not set(kinds) <= set(WORD_KINDS):
        return 0
    return sum(code << 2 * n for n, code in enumerate([*map(WORD_KINDS.index, kinds), count]))


def to_wait_for(keys: Collection[Key]) -> set[Key]:
    """Of the thunks of one module's exports, those that it must have before it is published."""
    if len(keys) <= _MANY or not counts_calls(WORDS):
        return set(keys)
    return {key if key.address or not key.shape else WORDS for key in keys}


def hot_key(key: Key) -> Key:
    key.hot = key.hot or _key(HOT_THUNK + key.removeprefix(THUNK))
    return key.hot


@functools.lru_cache(maxsize=_RECENT)
def callback_key(signature: Signature) -> Key:
    return _key(CALLBACK + signature.key)
