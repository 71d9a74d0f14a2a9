"""A formula as a source: one export, whose parameters are the names in its text."""

import ast
import contextlib
from collections.abc import Mapping

from .._errors import CompileError, SignatureError
from .._protocol.signature import MAX_PARAMETERS
from . import Kernel, arrays, whole_arrays
from .emitter import Emitter
from .exports import ExportWriter
from .functions import Functions
from .spelling import Expression, QuotedName
from .translator import Translator, is_reserved, normalised
from .types import Refused, ScalarType, Value, is_array

_NUMBERS = "bool", "i32", "i64", "f32", "f64", "c128"


def translate(text: str, types: Mapping[str, str] | None, precise: bool) -> Kernel:
    source = Expression(text, "formula")
    types = _names_in(source) if types is None else types
    if len(types) > MAX_PARAMETERS:
        raise CompileError(f"the formula has over {MAX_PARAMETERS} parameters", 1, 1)
    if len(set(map(normalised, types))) < len(types):
        raise ValueError("two of the names in types are the same name to Python")
    export = ExportWriter(Functions(is_kernel=False, is_precise=precise), "formula")
    names = {name: _take(export, name, entry) for name, entry in types.items()}

    def body(out: Emitter) -> Value:
        arrays.retain(out, result := _in_memory(out, Translator(out, names).translate(source)))
        arrays.release(out, *out.temporaries)
        return result

    with source.blamed(source.root):
        return export.write(body)


def _names_in(source: Expression) -> dict[str, str]:
    nodes = list(ast.walk(source.root))
    called = {each.func for each in nodes if isinstance(each, ast.Call)}
    names = [each for each in nodes if isinstance(each, ast.Name) and each not in called]
    names = [each for each in names if isinstance(each, QuotedName) or not is_reserved(each.id)]
    found: dict[str, str] = {}
    for each in sorted(names, key=lambda each: (each.lineno, each.col_offset)):
        if (other := found.setdefault(normalised(each.id), each.id)) != each.id:
            raise source.error_at(each, f"{other!a} and {each.id!a} are the same name to Python")
    return dict.fromkeys(found.values(), "f64")


def _take(export: ExportWriter, name: str, entry: str) -> Value:
    """Add a parameter. A formula's numbers are NumPy's, where a kernel's are Python's."""
    if entry in _NUMBERS:
        return export.take_as(name, ScalarType(entry))
    with contextlib.suppress(Refused, SignatureError):
        if is_array(value := export.take(name, entry)):
            return value
    allowed = f"one of {', '.join(_NUMBERS)}, or an array such as f64[n]"
    raise ValueError(f"the type of {name} is {entry!r}; use {allowed}")


def _in_memory(out: Emitter, value: Value) -> Value:
    if isinstance(value, tuple):
        return tuple([_in_memory(out, each) for each in value])
    return whole_arrays.in_memory(out, value)
