"""Turn a `Vectorize` request into the compile of a module that has a ufunc's kernels."""

import types
from collections.abc import Callable
from typing import Any, cast

from .._errors import InvalidArgument, SignatureError
from .._language import Formula, Kernel
from .._protocol import glue_keys, library_names, signature
from .._protocol.signature import Signature
from .._runtime.calls import ufunc_kernels, ufuncs
from .._runtime.calls.function import Function, Handle
from .._runtime.handles import Module
from .._runtime.linking.imports import NOTHING, Offer
from .._runtime.linking.libraries import InlinedModule
from .._runtime.loading.spec import ModuleSpec
from .._runtime.namespace.namespaces import Held, NamespaceState
from . import imports, options, requests

_LEVEL = 2


def plan(message: requests.Vectorize, jit: object) -> tuple[ModuleSpec, Offer, Callable[..., Any]]:
    """What to compile, and what then makes the ufunc from the Module."""
    scalars = _listed(message.what)
    own_names = [each.__name__ if isinstance(each, Function) else each._name for each in scalars]
    name = options.check_name(message.name) or own_names[0]
    loops = [ufunc_kernels.names(*each) for each in enumerate(own_names)]
    signatures = list(map(_signature, scalars))
    ufuncs.check(name, signatures)
    sources, libraries = [], list[InlinedModule]()
    for scalar, typed, pair in zip(scalars, signatures, loops, strict=True):
        if not isinstance(scalar, Function):
            callee, definition = scalar._name, scalar.ir.replace("define ", "define internal ", 1)
        else:
            callee = library_names.qualified(len(libraries), scalar.__name__)
            definition = ufunc_kernels.declaration(callee, typed)
            libraries.append(_library(scalar, jit))
        sources.append(definition + ufunc_kernels.kernels(*pair, callee, typed))
    guard = any(each.program.guard for each in libraries)
    doc = "\n".join(map(repr, scalars))

    def make(module: Module) -> Any:
        with module:
            kernels = [[module[each] for each in pair] for pair in loops]
            has_kernels = module._open().current().program.dependencies.live is not None
            may_raise = has_kernels or any(each.program.may_raise for each in libraries)
            return ufuncs.make(kernels, name, doc, signatures, may_raise)

    spec = ModuleSpec(tuple(sources), (), _LEVEL, (), (), name, guard, (glue_keys.UFUNCS,))
    return spec, NOTHING.beside(None, None, tuple(libraries)), make


def _listed(what: object) -> list[options.Scalar]:
    scalars: list[Any] = list(what) if isinstance(what, list | tuple) else [what]
    for each in scalars:
        if not isinstance(each, Function | Formula | Kernel):
            advice = {
                str: "; pass text through jitactors.formula()",
                types.FunctionType: "; pass it through jitactors.kernel()",
                Module: '; use module["name"]',
            }
            raise TypeError(
                "vectorize takes a Function, a Formula, a Kernel or a list of these, "
                f"not {type(each).__name__}{advice.get(type(each), '')}"
            )
    if not scalars:
        raise InvalidArgument("the list to vectorize is empty")
    return scalars


def _signature(scalar: options.Scalar) -> Signature:
    if isinstance(scalar, Function):
        if problem := scalar._export.signature.problem:
            raise SignatureError(f"{scalar.__name__} cannot be a ufunc: {problem}")
        return scalar._export.signature
    parsed = signature.parse(f"{scalar.result}({', '.join(scalar.parameters.values())})")
    if any(each.shape for each in parsed.parameters):
        return parsed  # which cannot be a ufunc
    kinds = [parsed.result, *[each.type for each in parsed.parameters]]
    result, *listed = [each.ir + " zeroext" * (each.kind == "bool") for each in kinds]
    return signature.bind(str(parsed), f"{result}({', '.join(listed)})")


def _library(function: Function, jit: object) -> InlinedModule:
    module = imports.state_to_call(cast("Handle[Held]", function), jit)
    if isinstance(module, NamespaceState):
        raise InvalidArgument(
            f"a ufunc is bound to one program, and a namespace's {function.__name__} follows each "
            "redefinition; take the function from the module that defines it"
        )
    return InlinedModule.of(module)
