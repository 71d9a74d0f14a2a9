"""What `inspect` and `help` see of a Function."""

import inspect
import keyword
from collections.abc import Callable
from typing import Any

from ..loading.exports import Export


class PerInstance:
    """Like a property, but on the class itself it has a plain value, as those tools expect."""

    def __init__(self, make: Callable[[Export], object], for_class: object = None) -> None:
        self._make = make
        self._for_class = for_class

    def __get__(self, function: Any, owner: type | None = None) -> Any:
        return self._for_class if function is None else self._make(function._export)


def python_signature(export: Export) -> inspect.Signature:
    if export.signature.problem:
        return inspect.Signature([inspect.Parameter("args", inspect.Parameter.VAR_POSITIONAL)])
    given, names = dict(enumerate(export.parameter_names.split(","))), list[str]()
    for position, parameter in enumerate(export.signature.parameters):
        if parameter.is_argument:
            name = given.get(position) or f"arg{len(names) + 1}"
            while keyword.iskeyword(name) or name in names:
                name += "_"
            names.append(name)
    return inspect.Signature(
        [inspect.Parameter(e, inspect.Parameter.POSITIONAL_ONLY) for e in names]
    )


def documentation(export: Export) -> str:
    return f"{export.name}{python_signature(export)}\n\nGenerated code: {export.signature}"
