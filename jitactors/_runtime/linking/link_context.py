"""A build checked against its signatures, imports and module. It lacks only memory."""

import os
from collections.abc import Callable

from ..._errors import CompileError, LinkError, SignatureError
from ..._link import symbols
from ..._platform import libraries
from ..._protocol import glue_keys, library_names, signature
from ..._protocol.image import OPTIONAL, PREEMPTIBLE, REQUIRED
from ..._protocol.kernels import OF_THE_LIBRARY
from ..._protocol.orders import DATA, THREAD_LOCAL, Compiled, Target
from ..calls import callbacks, glue, thread_locals
from ..calls.callbacks import Binding, Callback
from ..lifetime import routines
from ..lifetime.lifetimes import (
    NO_DEPENDENCIES,
    Dependencies,
    Linkage,
    ModuleId,
    ModuleState,
    Program,
    new_id,
)
from ..lifetime.routines import Preview
from ..loading import exports, signature_keys
from ..loading.builds import BuildKind
from ..loading.spec import ModuleSpec
from ..namespace import entries
from ..namespace.namespaces import NamespaceState
from ..namespace.proposals import LinkRequest
from . import imports
from .imports import Import, ImportedAddress, ImportedFunction

_OUR_PREFIXES = *glue_keys.HELPER_PREFIXES, glue_keys.RUNTIME, library_names.PREFIX
_NO_PREVIEW = Preview()


class LinkContext:
    """What one load knows. To make it raises for every fault that shows without an address."""

    def __init__(
        self,
        compiled: Compiled,
        spec: ModuleSpec,
        offer: imports.Offer,
        module: ModuleState | None = None,
        later_of: Program | None = None,
    ) -> None:
        """Check a new module's build, a new program's for `module`, or a program's later one."""
        self.image, self.interface = compiled
        self.is_later = later_of is not None
        self.current = module.lease.program if module and module.lease else later_of
        self.kind = BuildKind.COUNTING if self.interface.profiled else BuildKind.WHOLE
        self.module_id = module.membership.id if module else new_id()
        self.entries = self.image.entries
        self.exports: exports.Exports
        if later_of and not self.entries:  # a promotion, which has only some functions
            self.exports = later_of.exports
        else:
            self.exports = exports.of(self.interface, spec.signatures)
            if earlier := module or later_of:
                self._keep_order(earlier.exports)
        self.name = spec.name or (module.name if module else self._default_name(spec.labels))
        self.spec = spec.named(self.name) if spec.name is None else spec
        self._is_replacement = module is not None
        self.imports = offer
        self.dependencies = NO_DEPENDENCIES
        self.joins = offer.joins  # the namespace, for a new member
        self.preview = _NO_PREVIEW
        self._from_libraries: dict[str, int] = {}  # those of `inline_from`
        if offer is not imports.NOTHING and not later_of:
            self._take_imports(offer)
        if self.interface.has_kernels:
            self.dependencies = self.dependencies._replace(live=callbacks.LIVE)

    @classmethod
    def for_later_build(
        cls, compiled: Compiled, program: Program, kind: BuildKind = BuildKind.WHOLE
    ) -> "LinkContext":
        offer = imports.offer_in(program.dependencies.offer)
        context = cls(compiled, program.spec, offer, later_of=program)
        context.kind = kind
        return context

    @property
    def has_routines(self) -> bool:
        """Whether it has IFUNC resolvers, constructors or destructors."""
        return bool(self.image.resolvers or self.image.constructors or self.image.destructors)

    def _default_name(self, labels: tuple[str, ...]) -> str:
        if len(labels) == 1 and labels[0] != "source 1":
            return os.path.basename(labels[0])
        return next(iter(self.exports), "unnamed")

    def _keep_order(self, earlier: exports.Exports) -> None:
        """Renumber the exports, so that the handles and stubs of the `earlier` ones stay right."""
        ordered = exports.after(earlier, self.exports, self.interface)
        self.entries = [self.entries[each.number] for each in ordered]
        self.exports = {each.name: each._replace(number=n) for n, each in enumerate(ordered)}

    def _take_imports(self, offer: imports.Offer) -> None:
        declared = self.interface.declared
        wanted = [name for name, meaning in self.image.externals if meaning <= PREEMPTIBLE]
        wanted += declared.keys() - self.interface.unused
        self.imports = offer.narrowed(sorted(wanted))
        # Until it joins, its constructors and destructors need the namespace as importers do.
        modules = (*self.imports.modules, self.joins) if self.joins else self.imports.modules
        if offer.libraries:
            for name in declared:
                self._take_from_libraries(name)
        checked = [*self.interface.unused, *(self.imports.used if self.joins else ())]
        for name in filter(offer.__contains__, checked):
            self._check(name, offer.peek(name))
        used = self.imports.used
        bindings = [self._check(name, value) for name, value in used.items()]
        self.dependencies = Dependencies(modules, tuple(filter(None, bindings)), self.imports)

    def _take_from_libraries(self, name: str) -> None:
        inlined, address = self.imports.libraries, None
        if name.startswith(library_names.PREFIX):  # code that was inlined needs it
            number, own_name, is_stub = library_names.parts(name)
            address = inlined[number].address(own_name, is_stub)
            if not address and (found := inlined[number].locate(own_name)):
                address = self._address_of(name, *found, own_name)
        elif name not in self.imports.surroundings.shadowed and (
            library := next((each for each in inlined if name in each), None)
        ):
            library.check(name, self.interface.declared[name], self.name)
            address = library.address(name)
        if address:
            self._from_libraries[name] = address

    # Cycles of imports

    @property
    def importer(self) -> ModuleId | None:
        """The module or namespace that gains imports, if others may import it in turn."""
        if self.is_later or not self.imports.modules:
            return None
        if self.joins:
            return self.joins.membership.id
        return self.module_id if self._is_replacement else None

    def cycle_error(self) -> LinkError:
        if self.joins:
            return LinkError(
                f"module {self.name!r} imports a module that imports its namespace, which would "
                "make a cycle of imports; make that module a member"
            )
        return LinkError(f"module {self.name!r} would import itself, through a cycle of imports")

    # Namespaces

    @property
    def spaces(self) -> list[NamespaceState]:
        """The namespaces that the build must be linked against, in order."""
        found = () if self.is_later else (self.imports.space, self.joins)
        return [each for each in found if each]

    @property
    def linkages(self) -> tuple[Linkage, ...]:
        return (self.current if self.current and self.is_later else self).dependencies.linkages

    def link_request(self, space: object) -> LinkRequest:
        """Describe the build to a namespace, leaving out the names that it has addresses for."""
        interface, image = self.interface, self.image
        known = {*self.imports.used, *self._from_libraries, *interface.unused}
        known.update(*[each.addresses for each in self.linkages])
        declared = {
            name: prototype
            for name, prototype in interface.declared.items()
            if name not in known and not name.startswith(_OUR_PREFIXES)
        }
        is_last = space is self.spaces[-1]
        found = {name: symbols.find(name, self.spec.libraries) for name in declared if is_last}
        outside = {name: address for name, address in found.items() if address}
        sizes = {e: image.shared[e][2] for e in interface.variables if e in image.shared}
        weak = {name: sizes[name] for name in interface.weak if name in sizes}
        request = LinkRequest(new_id(), self.name, interface, declared, outside, weak)
        if space is not self.joins:
            return request
        inline = exports.bind(tuple(interface.inline_functions.items()), ())
        first = len(self.exports)
        numbered = {name: e._replace(number=first + e.number) for name, e in inline.items()}
        return request._replace(
            id=self.module_id,
            joins=True,
            exports={**self.exports, **numbered},
            variables=sizes,
            runs_early=bool(image.constructors or image.resolvers),
        )

    def member_entries(self, program: Program) -> list[int]:
        """Return where each export runs, and then each inline function."""
        stubs = [program.symbols.extent(name)[0] for name in self.interface.inline_functions]
        return [*program.entries(), *stubs]

    def link(self, linkage: Linkage, preview: Preview) -> None:
        self.dependencies = self.dependencies._replace(linkages=(*self.linkages, linkage))
        self.preview = preview

    # Symbols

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

    def lacking_glue(self) -> set[str]:
        """Return the keys of glue, and the names of helpers, that the process lacks."""
        lacking = {key for key in self._glue_keys() if not glue.has(key)}
        for name, _ in self.image.externals:
            if name.startswith(glue_keys.HELPER_PREFIXES) and not self._from_outside(name):
                lacking.add(name)
        return lacking

    def _glue_keys(self) -> set[str]:
        keys = set[str](signature_keys.to_wait_for({e.thunk_key for e in self.exports.values()}))
        keys.update([each.key for each in self.dependencies.bindings])
        for name, _ in self.image.externals:
            if name.startswith(glue_keys.RUNTIME) and not name.startswith(OF_THE_LIBRARY):
                keys.add(glue_keys.routines_with(name))
        keys.update(self.spec.glue)
        if self.imports.surroundings.is_interposable:
            keys.update([entries.refusal_glue(), routines.export().thunk_key])
        if self.spec.guard and self.has_routines:
            keys.add(routines.export().thunk_key)
        return keys | {glue_keys.GUARDS} if self.spec.guard else keys

    def imported(self) -> dict[str, int]:
        """Return the address of each import but the callbacks, and of each preempted variable."""
        found = {}
        for name, meaning in self.image.externals:
            at = meaning == PREEMPTIBLE and symbols.in_libraries(name, self.spec.libraries)
            if at and not libraries.is_function(at[0]):
                found[name] = self._address_of(name, *at)
        for linkage in self.linkages:
            found.update(linkage.addresses)
        found.update(self._from_libraries)
        for name, value in self.imports.used.items():
            if isinstance(value, ImportedFunction):
                found[name] = value.module.address(value.export)
            elif isinstance(value, ImportedAddress):
                found[name] = value.address
        return found

    def resolve(self, own_address: Callable[[str, int], int | None]) -> list[int]:
        """Return each external's address: the module's own, or else one from outside.

        One LinkError names all that have none.
        """
        addresses, undefined = [], []
        for name, meaning in self.image.externals:
            address = own_address(name, meaning)
            if not address and meaning in (REQUIRED, OPTIONAL):
                address = self._from_outside(name)
            addresses.append(address or 0)
            if not address and meaning != OPTIONAL:
                undefined.append(name)
        if undefined:
            noun = "symbols" if len(undefined) > 1 else "symbol"
            raise LinkError(
                f"undefined {noun}: {', '.join(sorted(undefined))} "
                f"(not in {self._places_searched()})",
                undefined,
            )
        return addresses

    def _places_searched(self) -> str:
        places = ["the module", "imports"]
        if self.imports.libraries:
            places.append("the exports of inline_from")
        if self.spaces:
            places.append("the namespace")
        advice = "; only a function can be defined later" if self.joins else ""
        return f"{', '.join(places)}, libraries or the process{advice}"

    def _from_outside(self, name: str) -> int:
        if found := symbols.locate(name.removeprefix(OF_THE_LIBRARY), self.spec.libraries):
            return self._address_of(name, *found)
        for library in self.imports.libraries:  # for a personality that came with inlined code
            if found := library.locate(name):
                return self._address_of(name, *found)
        return glue.addresses.get(name, 0) if name.startswith(_OUR_PREFIXES) else 0

    def _address_of(self, name: str, address: int, library: int, own_name: str = "") -> int:
        # In inlined code a thread-local has been lowered already, and looks like any variable.
        is_lowered = own_name and libraries.is_thread_local(address)
        declared = THREAD_LOCAL if is_lowered else self._declared(name)
        if declared in (DATA, THREAD_LOCAL):
            _check_thread_local(name, declared == THREAD_LOCAL, libraries.is_thread_local(address))
        if declared == THREAD_LOCAL:
            return thread_locals.of_library(library, own_name or name)
        return address


def _check_thread_local(name: str, declared: bool, actual: bool) -> None:
    if declared != actual:
        ours, theirs = ("thread-local", "not") if declared else ("not thread-local", "thread-local")
        raise LinkError(f"the IR's {name} is {ours}, but its definition is {theirs}", [name])


def check_runs_here(compiled: Compiled, target: Target) -> None:
    if not target.host_features.issuperset(features := compiled.interface.features):
        lacking = [each for each in features if each not in target.host_features]
        raise CompileError(
            f"code for {target.processor.partition(' ')[0]} needs {', '.join(lacking)}, which "
            "this machine's CPU lacks; Jit.build() can still compile it for another machine"
        )
