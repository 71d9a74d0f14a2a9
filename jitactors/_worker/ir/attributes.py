"""An attribute group: what the IR says about a function, or about a call."""

import functools
from collections.abc import Iterator

from ..._protocol.patterns import pattern
from . import lexer

_KEY = pattern(r"[^(=]*")
_BETWEEN_NAMES = pattern(r"[(),]")
# LLVM may add a call to a function that one of these names.
_NAME_A_FUNCTION = (
    *('"vector-function-abi-variant"', '"trap-func-name"', '"probe-stack"'),
    *('"alloc-variant-zeroed"', '"instrument-function-', '"modular-format"'),
)


class Attributes(dict[str, str]):
    """Each attribute's text by its key, which has any quotes. Never change a group in place."""

    @staticmethod
    @functools.lru_cache(maxsize=256)
    def parse(text: str) -> "Attributes":
        words = filter(None, lexer.split(text, " "))
        return Attributes({_KEY.findall(each)[0]: each for each in words})

    def value(self, key: str) -> str:
        """The value of a string attribute, or an empty string."""
        return lexer.decoded(self.get(key, "")[len(key) + 2 : -1])

    def plus(self, text: str) -> "Attributes":
        return Attributes(self | Attributes.parse(text))

    def without(self, *keys: str) -> "Attributes":
        return Attributes({key: each for key, each in self.items() if key not in keys})

    def function_names(self) -> Iterator[str]:
        for key in self:
            if key.startswith(_NAME_A_FUNCTION):
                yield from (self.value(key), *_BETWEEN_NAMES.split(self.value(key)))

    def __str__(self) -> str:
        return " ".join(self.values()) or '"jitactors"'  # a group may not be empty


NONE = Attributes()
