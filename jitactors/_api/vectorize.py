"""Turn a `Vectorize` request into the compile of a module that has a ufunc's kernels."""

import copyreg
import functools
import importlib
import pickle
import types
from collections.abc import Callable
from typing import Any, cast

from .._errors import InvalidArgument, SignatureError
from .._language import Formula, Kernel, exports, ufunc_loops
from .._link import vector_routines
from .._protocol import glue_keys, library_names, signature
from .._protocol.orders import Target
from .._protocol.signature import Signature
from .._runtime.calls import ufuncs
from .._runtime.calls.function import Function, Handle
from .._runtime.handles import Module
from .._runtime.linking.imports import NOTHING, Offer
from .._runtime.linking.libraries import InlinedModule
from .._runtime.loading.spec import ModuleSpec
from .._runtime.namespace.namespaces import Held, NamespaceState
from . import imports, options, requests

_LEVEL = 2
_ADVICE = {
    str: "; pass text through jitactors.formula()",
    types.FunctionType: "; pass it through jitactors.kernel()",
    Module: '; use module["name"]',
}


def plan(
    message: requests.Vectorize, jit: object, target: Target
) -> tuple[ModuleSpec, Offer, Callable[..., Any]]:
    """What to compile, and what then makes the ufunc from the Module."""
    scalars = _listed(message.what)
    name = options.check_name(message.name) or _name(scalars[0])
    signatures = list(map(_signature, scalars))
    ufuncs.check(name, signatures)
    libraries = [_library(each, jit) for each in scalars if isinstance(each, Function)]
    written = [_loops(scalars, number, typed, target) for number, typed in enumerate(signatures)]
    guard = any(each.program.guard for each in libraries)
    doc, recipe = "\n".join(map(repr, scalars)), None if libraries else (tuple(scalars), name)

    def make(module: Module) -> Any:
        _register_pickling()
        with module:
            has_kernels = module._open().current().program.dependencies.live is not None
            may_raise = has_kernels or any(each.program.may_raise for each in libraries)
            loops = [
                ufuncs.Loop([module[each] for each in names], typed, may_raise, takes_any_steps)
                for (names, _, takes_any_steps), typed in zip(written, signatures, strict=True)
            ]
            return ufuncs.make(loops, name, doc, recipe)

    sources = tuple(text for _, text, _ in written)
    spec = ModuleSpec(sources, (), _LEVEL, (), (), name, guard, (glue_keys.UFUNCS,))
    return spec, NOTHING.beside(None, None, tuple(libraries)), make


def _name(scalar: options.Scalar) -> str:
    return scalar.__name__ if isinstance(scalar, Function) else scalar._name


def _loops(
    scalars: list[options.Scalar], number: int, typed: Signature, target: Target
) -> tuple[tuple[str, str], str, bool]:
    """Return two loops' names, which a Trap shows; their IR; and if the first takes any steps."""
    scalar = scalars[number]
    names = f"vector loop {number} of {_name(scalar)}", f"strided loop {number} of {_name(scalar)}"
    if isinstance(scalar, Formula) and scalar._signature:
        find_routine = functools.partial(vector_routines.widest, target.features)
        bits = vector_routines.register_bits(target.features)
        return names, *ufunc_loops.of_formula(names, scalar, typed, bits, find_routine)
    if isinstance(scalar, Function):
        library = sum(isinstance(each, Function) for each in scalars[:number])
        callee = library_names.qualified(library, scalar.__name__)
        definition = ufunc_loops.declaration(callee, typed)
    else:
        callee, definition = scalar._name, scalar.ir.replace("define ", "define internal ", 1)
    return names, definition + ufunc_loops.of_function(names, callee, typed), False


@functools.cache
def _register_pickling() -> None:
    """Make our ufuncs pickle. One function serves all ufuncs, so pass others on to NumPy's."""
    kind = importlib.import_module("numpy").ufunc
    others = copyreg.dispatch_table[kind]

    def reduce(ufunc: Any) -> Any:
        if (owned := ufuncs.owned_by.get(id(ufunc))) is None:
            return others(ufunc)
        if owned.recipe is None:
            raise pickle.PicklingError(
                f"{ufunc!r} was made from a Function, which points into this process; only a ufunc "
                "of formulas or kernels can be pickled"
            )
        return importlib.import_module("jitactors")._rebuild_ufunc, owned.recipe

    copyreg.pickle(kind, reduce)


def _listed(what: object) -> list[options.Scalar]:
    scalars: list[Any] = list(what) if isinstance(what, list | tuple) else [what]
    for each in scalars:
        if not isinstance(each, Function | Formula | Kernel):
            kind = types.FunctionType if hasattr(each, "__wrapped__") else type(each)
            raise TypeError(
                "vectorize takes a Function, a Formula, a Kernel or a list of these, "
                f"not {type(each).__name__}{_ADVICE.get(kind, '')}"
            )
    if not scalars:
        raise InvalidArgument("the list to vectorize is empty")
    return scalars


def _signature(scalar: options.Scalar) -> Signature:
    if isinstance(scalar, Function):
        if problem := scalar._export.signature.problem:
            raise SignatureError(f"{scalar.__name__} cannot be a ufunc: {problem}")
        return scalar._export.signature
    if scalar._signature:
        return signature.bind(*scalar._signature)
    parsed = signature.parse(f"{scalar.result}({', '.join(scalar.parameters.values())})")
    return signature.bind(str(parsed), exports.prototype_of(parsed))


def _library(function: Function, jit: object) -> InlinedModule:
    module = imports.state_to_call(cast("Handle[Held]", function), jit)
    if isinstance(module, NamespaceState):
        raise InvalidArgument(
            f"a ufunc is bound to one program, and a namespace's {function.__name__} follows each "
            "redefinition; take the function from the module that defines it"
        )
    return InlinedModule.of(module)
