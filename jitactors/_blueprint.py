"""A build checked against its signatures, imports and module. It lacks only memory."""

import functools
from collections.abc import Mapping

from ._calls import glue, glue_source, signature
from ._calls.callbacks import Binding, Callback
from ._errors import CompileError, LinkError, SignatureError
from ._imports import ImportedAddress, ImportedFunction
from ._lifetime import Export, Imports, ModuleState, Program, Symbol
from ._link import symbols
from ._plan import Plan
from ._wire import Compiled, Target

# What code generation may call unasked, and a worker can supply if no library does.
_HELPER_PREFIXES = ("__trunc", "__aarch64_")
_MAX_SHARED_EXPORTS = 8

_Pairs = tuple[tuple[str, str], ...]


class Blueprint:
    def __init__(
        self,
        compiled: Compiled,
        plan: Plan,
        imports: Imports,
        module: ModuleState | None = None,
        program: Program | None = None,
    ) -> None:
        """`module` is the one that it is for, if any; `program`, the one that it rebuilds."""
        self.image, self.interface = compiled
        self.plan = plan
        self.imports = imports
        self.program = program
        self.exports = exports_of(self.interface.exports, plan.signatures)
        self.entries = self.image.entries
        self.gate = module.lease.program.gate if module and module.lease else None
        self.gated = len(module.exports) if module and self.gate else 0  # exports that it covers
        if module:
            self._keep_order(module.exports)
        self.bindings = self._check_imports() if imports.values and not program else ()

    def _keep_order(self, earlier: Mapping[str, Export]) -> None:
        """Handles and gates know an export by its slot, so the earlier ones keep theirs."""
        for name, old in earlier.items():
            if (new := self.exports.get(name)) is None:
                raise SignatureError(f"the new program does not export {name}")
            if _differ(old.signature, new.signature):
                raise SignatureError(
                    f"{name} was {_in_full(old.signature)}, "
                    f"and the new program makes it {_in_full(new.signature)}"
                )
        ordered = [self.exports[name] for name in {**earlier, **self.exports}]
        self.entries = [self.entries[each.slot] for each in ordered]
        self.exports = {each.name: each._replace(slot=slot) for slot, each in enumerate(ordered)}

    def _check_imports(self) -> tuple[Binding, ...]:
        bindings = []
        for name, value in self.imports.values.items():
            declared = self.interface.declared.get(name)
            if declared == "" and not isinstance(value, ImportedAddress):
                raise SignatureError(f"the import {name} is a function, but the IR declares data")
            if isinstance(value, Callback):
                try:
                    bindings.append(Binding(name, value, declared))
                except SignatureError as error:
                    raise SignatureError(f"the callback {name}: {error}") from None
            elif isinstance(value, ImportedFunction) and declared:
                actual = value.export.signature.prototype
                if not signature.compatible(declared, actual):
                    raise SignatureError(
                        f"the import {name} is {actual}, but the IR declares it as {declared}"
                    )
        return tuple(bindings)

    def glue_keys(self) -> set[str]:
        keys = {each.thunk_key for each in self.exports.values()}
        keys.update([glue_source.callback_key(each.signature) for each in self.bindings])
        return keys

    def missing_helpers(self) -> list[str]:
        return [
            name
            for name, _ in self.image.externals
            if name.startswith(_HELPER_PREFIXES) and not self._from_outside(name)
        ]

    def imported(self) -> dict[str, Symbol]:
        """The address of each import that is not a callback."""
        found = {}
        for name, value in self.imports.values.items():
            if isinstance(value, ImportedFunction):
                found[name] = Symbol(value.module.current().program.gate.address(value.export.slot))
            elif isinstance(value, ImportedAddress):
                found[name] = Symbol(value.address)
        return found

    def resolve(self, known: Mapping[str, Symbol]) -> list[int]:
        """The address of each of the image's externals, or one LinkError for all that have none."""
        addresses, undefined = [], []
        for name, weak in self.image.externals:
            addresses.append(known[name].address if name in known else self._from_outside(name))
            if not (addresses[-1] or weak):
                undefined.append(name)
        if undefined:
            raise LinkError(
                f"undefined symbol{'s' * (len(undefined) > 1)}: {', '.join(sorted(undefined))} "
                "(not in the module, imports, libraries or the process)"
            )
        return addresses

    def _from_outside(self, name: str) -> int:
        found = symbols.find(name, self.plan.libraries)
        return found or (glue.addresses.get(name, 0) if name.startswith(_HELPER_PREFIXES) else 0)


def _in_full(one: signature.Signature) -> str:
    return str(one) if str(one) == one.prototype else f"{one} (in the IR, {one.prototype})"


def _differ(one: signature.Signature, other: signature.Signature) -> bool:
    return (one.key, one.prototype) != (other.key, other.prototype)


def check_runs_here(compiled: Compiled, target: Target) -> None:
    if lacking := [e for e in compiled.interface.features if e not in target.host_features]:
        raise CompileError(
            f"code for {target.processor.partition(' ')[0]} needs {', '.join(lacking)}, which "
            "this machine's CPU lacks; Jit.build() can still compile it for another machine"
        )


def exports_of(prototypes: _Pairs, declared: _Pairs) -> Mapping[str, Export]:
    """Small modules that look alike share one mapping, so never change it."""
    make = _shared_exports if len(prototypes) <= _MAX_SHARED_EXPORTS else _exports
    return make(prototypes, declared)


def _exports(prototypes: _Pairs, declared: _Pairs) -> Mapping[str, Export]:
    texts = dict(declared)
    exports = {}
    for slot, (name, prototype) in enumerate(prototypes):
        try:
            bound = signature.bind(texts.pop(name, None), prototype)
        except SignatureError as error:
            raise SignatureError(f"{name}: {error}") from None
        exports[name] = Export(name, slot, bound, glue_source.thunk_key(bound))
    if texts:
        raise SignatureError(f"there is a signature for {', '.join(texts)}, but no such export")
    return exports


_shared_exports = functools.lru_cache(maxsize=64)(_exports)
