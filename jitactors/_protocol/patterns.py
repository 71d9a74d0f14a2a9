"""Regular expressions that are compiled when first used. A worker starts sooner that way."""

import re
from typing import Any, cast


class _Lazy:
    """It stands for a compiled pattern."""

    def __init__(self, text: str, flags: int) -> None:
        self._arguments = text, flags

    def __getattr__(self, name: str) -> Any:
        vars(self)[name] = found = getattr(re.compile(*self._arguments), name)
        return found


def pattern(text: str, flags: int = 0) -> re.Pattern[str]:
    return cast(re.Pattern[str], _Lazy(text, flags))
