"""Turn a public request into a job: check it, copy its sources, and take hold of its handles.

This runs in the caller's task, so a bad request never reaches an actor.
"""

import functools
from collections.abc import Iterable
from typing import Any, cast

import attrs

from .._actors import messages as m
from .._actors.ticket import Ticket
from .._errors import InvalidArgument
from .._language import Formula, Kernel
from .._link import symbols
from .._protocol import glue_keys, signature
from .._protocol.orders import Surroundings, Target, cost_of_text, size_class
from .._protocol.tenants import THE_JIT, Tenant
from .._runtime.handles import Module
from .._runtime.lifetime import under_construction
from .._runtime.lifetime.lifetimes import ModuleState
from .._runtime.linking.imports import NOTHING, Offer
from .._runtime.loading import signature_keys
from .._runtime.loading.spec import ModuleSpec
from . import artifact, imports, options, query, requests, tracing
from .request_table import Finish, RequestTable


@attrs.frozen
class Admission:
    """The checks for requests to one actor."""

    table: RequestTable
    jit: object
    target: Target
    subject: int | str  # who is asked: a compiler's number, "jit" or "allocator"

    @property
    def _compiler(self) -> int | None:
        return self.subject if isinstance(self.subject, int) else None

    def check_kind(self, message: object) -> None:
        if self.subject == "allocator" and not isinstance(message, requests.GetStatistics):
            raise TypeError(f"the allocator takes only GetStatistics, not {type(message).__name__}")
        if not isinstance(message, requests.KINDS):
            raise TypeError(f"expected a request from jitactors.messages, not {message!r}")

    def modules_of(self, message: object) -> dict[ModuleState, object] | None:
        """The modules whose order a request must keep, with their handles, or None."""
        match message:
            case requests.Compile() | requests.Inspect(artifact.Artifact()):
                return None
            case requests.Reoptimize() | requests.Replace() | requests.Inspect():
                return {self._own(message.module): message.module}
            case requests.FreeGeneratedCode():
                if isinstance(message.modules, Module):
                    raise TypeError("free_generated_code takes a list of modules, such as [module]")
                return {self._own(each): each for each in message.modules}
        return None

    async def job(
        self, message: Any, reply_to: Ticket, modules: dict[ModuleState, object]
    ) -> tuple[m.Job, Finish | None]:
        tracing.check_hook("progress", getattr(message, "progress", None))
        tenant = reply_to.tenant
        match message:
            case requests.Compile():
                offer = imports.take(
                    message.imports, self.jit, message.namespace, message.inline_from
                )
                spec = await self._new_spec(message, tenant)
                await self._open(spec.libraries)
                unit = spec.first_build(offer.surroundings)
                return m.NewProgram(reply_to, self._compiler, spec, offer, unit), None
            case requests.Build():
                spec = await self._new_spec(message, THE_JIT)  # an artifact belongs to none
                unit = spec.first_build(Surroundings(imports.builtin_names(message.imports or ())))
                finish = functools.partial(artifact.make, spec, unit.not_builtin, self.target)
                return m.NewProgram(reply_to, self._compiler, spec, None, unit), finish
            case requests.Vectorize():
                from . import vectorize  # which few programs need

                spec, offer, make = vectorize.plan(message, self.jit, self.target)
                return self._planned(reply_to, spec, offer), make
            case requests.Query():
                planner = query.planner(message.schema, message.where, message.select)
                async with self.table.planner(tenant.account):
                    spec, make = await self.table.in_thread(planner, self.target)
                return self._planned(reply_to, spec, NOTHING), make
            case requests.Load():
                return await self._load(message, reply_to), None
            case requests.Replace():
                return await self._replace(message, reply_to, *modules), None
        return self._plain_job(message, reply_to, modules), None

    def _planned(self, reply_to: Ticket, spec: ModuleSpec, offer: Offer) -> m.NewProgram:
        spec, unit = (
            attrs.evolve(spec, tenant=reply_to.tenant),
            spec.first_build(offer.surroundings),
        )
        return m.NewProgram(reply_to, self._compiler, spec, offer, unit)

    def _plain_job(
        self, message: Any, reply_to: Ticket, modules: dict[ModuleState, object]
    ) -> m.Job:
        match message:
            case requests.Reoptimize():
                return m.Reoptimize(
                    reply_to, *_with_owner(*modules), options.check_opt(message.opt)
                )
            case requests.Inspect(artifact.Artifact() as stored):
                unit = stored._spec.first_build(Surroundings(stored._not_builtin))
                return m.InspectUnit(reply_to, self._compiler or 0, unit)
            case requests.Inspect():
                return m.InspectModule(reply_to, *_with_owner(*modules))
            case requests.FreeGeneratedCode():
                return m.FreeCode(reply_to, modules, _by_owner(modules))
            case requests.CreateNamespace():
                tracing.check_hook("on_missing", message.on_missing)
                return m.NewNamespace(reply_to, None)
            case requests.WaitIdle():
                return m.AwaitIdle(reply_to)
            case requests.ListModuleNames():
                return m.Survey(reply_to, "names", None)
        account = reply_to.tenant.account
        return m.Survey(reply_to, self.subject, None if account.name is None else account)

    def _own(self, handle: object) -> ModuleState:
        if not isinstance(handle, Module):
            raise TypeError(f"expected a Module, not {type(handle).__name__}")
        module = imports.state_of(handle, self.jit).state
        if self._compiler not in (None, module.owner.compiler):
            raise InvalidArgument(
                f"{handle!r} belongs to compiler {module.owner.compiler}, not {self._compiler}"
            )
        under_construction.check_is_free(module.membership.id, f"module {module.name!r}")
        return module

    async def _load(self, message: requests.Load, reply_to: Ticket) -> m.NewProgram:
        stored = message.artifact
        if not isinstance(stored, artifact.Artifact):
            hint = "; use Artifact.from_bytes()" if isinstance(stored, bytes) else ""
            raise TypeError(f"expected an Artifact, not {type(stored).__name__}{hint}")
        offer = imports.take(message.imports, self.jit, message.namespace)
        spec = stored._spec.changed({**_changes(message), "tenant": reply_to.tenant})
        await self._open(spec.libraries)
        build = artifact.usable_build(stored, offer.surroundings, self.target)
        unit = spec.first_build(offer.surroundings)
        return m.NewProgram(
            reply_to,
            self._compiler,
            spec,
            offer,
            unit,
            build,
            route="artifact" if build else "shared",
        )

    async def _replace(
        self, message: requests.Replace, reply_to: Ticket, module: ModuleState
    ) -> m.Replace:
        if module.is_member:
            raise InvalidArgument(
                f"module {module.name!r} is a member of a namespace, and cannot be replaced; "
                "compile the new source into the namespace"
            )
        offer = None if message.imports is None else imports.take(message.imports, self.jit)
        libraries = None
        if message.inline_from is not None:
            libraries = imports.take_libraries(message.inline_from, self.jit)
        changes = _changes(message)
        if message.opt is not None:
            changes["opt"] = options.check_opt(message.opt)
        changes["sources"], changes["labels"] = await self._read(message.source)
        await self._open(changes.get("libraries", ()))
        return m.Replace(reply_to, *_with_owner(module), changes, offer, libraries)

    async def _new_spec(
        self, message: requests.Compile | requests.Build, tenant: Tenant
    ) -> ModuleSpec:
        opt = options.check_opt(message.opt)
        signatures = options.check_signatures(message.signatures)
        libraries = options.check_libraries(message.libraries)
        name = options.check_name(message.name)
        guard = isinstance(message, requests.Compile) and options.check_guard(message.guard)
        sources, labels = await self._read(message.source)
        return ModuleSpec(
            sources, labels, opt, signatures, libraries, name, guard, _glue_for(message), tenant
        )

    async def _read(self, source: options.Source) -> options.Copied:
        if type(source) is str and len(source) <= options.MAX_SOURCE_BYTES:
            return (source,), ()
        if options.names_files(source):
            return cast(options.Copied, await self.table.in_thread(options.read_sources, source))
        return options.read_sources(source)

    async def _open(self, libraries: tuple[str, ...]) -> None:
        if libraries and not symbols.are_open(libraries):
            await self.table.in_thread(symbols.open_libraries, libraries)


def lane_of(message: Any) -> object:
    """What requests of like cost have in common, as far as is known before they are read.

    It is None for those that are answered even while the queue is full.
    """
    source: Any = getattr(message, "source", None)
    if type(text := source.ir if type(source) in (Formula, Kernel) else source) in (str, bytes):
        return size_class(cost_of_text(len(text), message.opt not in (0, "tiered")))
    return type(message) if isinstance(message, requests.ABOUT_CODE) else None


def _glue_for(message: requests.Compile | requests.Build) -> tuple[str, ...]:
    """What a kernel or a formula is known to need, so that another worker can make it meanwhile."""
    source = message.source
    if isinstance(message, requests.Build) or not isinstance(source, Formula | Kernel):
        return ()
    if not source._signature:
        return ()
    wanted = {
        signature_keys.thunk_key(signature.bind(*source._signature)): not message.signatures,
        glue_keys.KERNELS: glue_keys.KERNEL_RUNTIME in source.ir,
        glue_keys.GUARDS: message.guard,
        glue_keys.DISPATCH: isinstance(message, requests.CompileNative),
    }
    return tuple([key for key, is_wanted in wanted.items() if is_wanted])


def _with_owner(module: ModuleState) -> tuple[int, ModuleState]:
    return module.owner.compiler, module


def _by_owner(modules: Iterable[ModuleState]) -> dict[int, list[ModuleState]]:
    found: dict[int, list[ModuleState]] = {}
    for module in modules:
        found.setdefault(module.owner.compiler, []).append(module)
    return found


def _changes(message: requests.Load | requests.Replace) -> dict[str, Any]:
    changes: dict[str, Any] = {"signatures": options.check_signatures(message.signatures)}
    if message.libraries is not None:
        changes["libraries"] = options.check_libraries(message.libraries)
    if message.name is not None:
        changes["name"] = options.check_name(message.name)
    if message.guard is not None:
        changes["guard"] = options.check_guard(message.guard)
    return changes
