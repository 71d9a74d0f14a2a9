"""The keys of thunks and callbacks. Each holds its code, so all who may call that keep the key."""

import functools
import weakref

from ..._platform import fork
from ..._protocol.glue_keys import CALLBACK, REFUSE, THUNK
from ..._protocol.signature import Signature

_RECENT = 256  # the number of each kind that are kept with nothing to use them


class Key(str):
    """The name of one piece of glue, which holds its code. No two that are in use are equal."""

    __slots__ = ("__weakref__", "address", "code")
    code: object

    def __init__(self, text: str) -> None:
        self.address = 0  # until the code is there


_in_use: weakref.WeakValueDictionary[str, Key] = weakref.WeakValueDictionary()


def _key(text: str) -> Key:
    with fork.lock:
        return _in_use.setdefault(text, Key(text))


@functools.lru_cache(maxsize=_RECENT)
def thunk_key(signature: Signature) -> Key:
    return _key(REFUSE if signature.problem else THUNK + signature.key)


@functools.lru_cache(maxsize=_RECENT)
def callback_key(signature: Signature) -> Key:
    return _key(CALLBACK + signature.key)
