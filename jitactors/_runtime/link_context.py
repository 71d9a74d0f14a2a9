"""A build checked against its signatures, imports and module. It lacks only memory."""

import os
from collections.abc import Mapping

from .._errors import CompileError, LinkError, SignatureError
from .._link import symbols
from .._protocol import glue_keys, signature
from .._protocol.image import OPTIONAL, PREEMPTIBLE, REQUIRED
from .._protocol.orders import DATA, THREAD_LOCAL, Compiled, Target
from . import exports, glue, imports, thread_locals
from .callbacks import Binding, Callback
from .imports import Import, ImportedAddress, ImportedFunction
from .lifetimes import NO_DEPENDENCIES, PROFILED, Dependencies, ModuleState, Program
from .spec import ModuleSpec


class LinkContext:
    """Making one raises for every fault that can be seen without an address."""

    def __init__(
        self,
        compiled: Compiled,
        spec: ModuleSpec,
        offer: imports.Offer,
        module: ModuleState | None = None,
        later: bool = False,
    ) -> None:
        """`module` is the one that it is for, if any. A `later` build joins its program."""
        self.image, self.interface = compiled
        self.spec = spec
        self.current: Program | None = module.lease.program if module and module.lease else None
        self.is_later = later
        self.entries = self.image.entries
        self.exports: exports.Exports
        if module and later and not self.entries:  # a promotion, which has only some functions
            self.exports = module.exports
        else:
            self.exports = exports.bind(self.interface.exports, spec.signatures)
            if module:
                self._keep_order(module.exports)
        self.name = spec.name or (module.name if module else self._default_name())
        self.imports = offer
        self.dependencies = NO_DEPENDENCIES
        if offer is not imports.NOTHING and not later:
            self._take_imports(offer)

    def _default_name(self) -> str:
        labels = self.spec.labels
        if len(labels) == 1 and labels[0] != "source 1":
            return os.path.basename(labels[0])
        return next(iter(self.exports), "unnamed")

    @property
    def first_level(self) -> int:
        return PROFILED if self.interface.profiled else self.spec.first_level

    def _keep_order(self, earlier: exports.Exports) -> None:
        ordered = exports.after(earlier, self.exports)
        self.entries = [self.entries[each.number] for each in ordered]
        self.exports = {each.name: each._replace(number=n) for n, each in enumerate(ordered)}

    def _take_imports(self, offer: imports.Offer) -> None:
        declared = self.interface.declared
        wanted = [name for name, meaning in self.image.externals if meaning <= PREEMPTIBLE]
        wanted += declared.keys() - self.interface.unused
        self.imports = offer.narrowed(sorted(wanted))
        for name in filter(offer.__contains__, self.interface.unused):
            self._check(name, offer.peek(name))
        used = self.imports.used
        bindings = [self._check(name, value) for name, value in used.items()]
        self.dependencies = Dependencies(
            self.imports.modules, tuple(filter(None, bindings)), self.imports
        )

    def _declared(self, name: str) -> str | None:
        if kind := self.interface.variables.get(name):
            return THREAD_LOCAL if kind == THREAD_LOCAL else DATA
        return self.interface.declared.get(name)

    def _check(self, name: str, value: Import | None) -> Binding | None:
        """Compare an import with its declaration. Return its binding, if it is a callback."""
        declared = self._declared(name)
        if isinstance(value, ImportedAddress):
            if declared is not None:
                _check_thread_local(name, declared == THREAD_LOCAL, value.is_thread_local)
        elif value and declared in (DATA, THREAD_LOCAL):
            raise SignatureError(f"the import {name} is a function, but the IR declares data")
        elif isinstance(value, Callback):
            try:
                return Binding(name, value, declared, name in self.interface.noreturn)
            except SignatureError as error:
                raise SignatureError(f"the callback {name}: {error}") from None
        elif value and declared:
            actual = value.export.signature.prototype
            if not signature.compatible(declared, actual):
                raise SignatureError(
                    f"the import {name} is {actual}, but the IR declares it as {declared}"
                )
        return None

    def glue_keys(self) -> set[str]:
        keys = {each.thunk_key for each in self.exports.values()}
        keys.update([glue_keys.callback_key(e.signature) for e in self.dependencies.bindings])
        if any(name.startswith(glue_keys.RUNTIME) for name, _ in self.image.externals):
            keys.add(glue_keys.THREADS)
        return keys | {glue_keys.GUARDS} if self.spec.guard else keys

    def missing_helpers(self) -> list[str]:
        return [
            name
            for name, _ in self.image.externals
            if name.startswith(glue_keys.HELPER_PREFIXES) and not self._from_outside(name)
        ]

    def imported(self) -> dict[str, int]:
        """The address of each import that is not a callback, and of each preempted variable."""
        found = {}
        for name, meaning in self.image.externals:
            if meaning == PREEMPTIBLE and (at := symbols.in_libraries(name, self.spec.libraries)):
                found[name] = self._address_of(name, *at)
        for name, value in self.imports.used.items():
            if isinstance(value, ImportedFunction):
                found[name] = value.module.current().program.stubs.address(value.export.number)
            elif isinstance(value, ImportedAddress):
                found[name] = value.address
        return found

    def resolve(self, known: Mapping[int, int | None]) -> list[int]:
        """The address of each external, given those that the program has by their index.

        One LinkError names all that have none.
        """
        addresses, undefined = [], []
        for index, (name, meaning) in enumerate(self.image.externals):
            address = known.get(index) or (
                meaning in (REQUIRED, OPTIONAL) and self._from_outside(name)
            )
            addresses.append(address or 0)
            if not address and meaning != OPTIONAL:
                undefined.append(name)
        if undefined:
            raise LinkError(
                f"undefined symbol{'s' * (len(undefined) > 1)}: {', '.join(sorted(undefined))} "
                "(not in the module, imports, libraries or the process)",
                undefined,
            )
        return addresses

    def _from_outside(self, name: str) -> int:
        if found := symbols.locate(name, self.spec.libraries):
            return self._address_of(name, *found)
        is_ours = name.startswith((*glue_keys.HELPER_PREFIXES, glue_keys.RUNTIME))
        return glue.addresses.get(name, 0) if is_ours else 0

    def _address_of(self, name: str, address: int, library: int) -> int:
        declared = self._declared(name)
        if declared in (DATA, THREAD_LOCAL):
            _check_thread_local(name, declared == THREAD_LOCAL, symbols.is_thread_local(address))
        return thread_locals.of_library(library, name) if declared == THREAD_LOCAL else address


def _check_thread_local(name: str, declared: bool, actual: bool) -> None:
    if declared != actual:
        ours, theirs = ("thread-local", "not") if declared else ("not thread-local", "thread-local")
        raise LinkError(f"the IR's {name} is {ours}, but its definition is {theirs}", [name])


def check_runs_here(compiled: Compiled, target: Target) -> None:
    if lacking := [e for e in compiled.interface.features if e not in target.host_features]:
        raise CompileError(
            f"code for {target.processor.partition(' ')[0]} needs {', '.join(lacking)}, which "
            "this machine's CPU lacks; Jit.build() can still compile it for another machine"
        )
