"""Turn a public request into a job: check it, copy its sources, and take hold of its handles.

This runs in the caller's task, so a bad request never reaches an actor.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import attrs

from .._actors import messages as m
from .._actors.mailbox import Mailbox
from .._errors import InvalidArgument
from .._language import Formula, Kernel
from .._link import symbols
from .._protocol import glue_keys, signature
from .._protocol.orders import Compiled, Surroundings, Target, cost_of_text, size_class
from .._protocol.tenants import THE_JIT, Tenant
from .._runtime.handles import Module
from .._runtime.lifetime import under_construction
from .._runtime.lifetime.lifetimes import ModuleState
from .._runtime.linking.imports import NOTHING, Offer
from .._runtime.loading import signature_keys
from .._runtime.loading.spec import ModuleSpec
from . import artifact, imports, options, query, requests
from .on_missing import Supplier
from .request_table import OpenRequest, RequestTable
from .settings import check_hook
from .thread_request import ThreadRequest

# The options that Load and Replace inherit if they are None.
_INHERITED: dict[str, Callable[[Any], object]] = {
    "opt": options.check_opt,
    "libraries": options.check_libraries,
    "name": options.check_name,
    "guard": options.check_guard,
}


class Connection(NamedTuple):
    """What all the references to one Jit's actors share."""

    table: RequestTable
    dispatcher: Mailbox
    identity: object  # what modules know their Jit by
    target: Target
    compilers: int


class Admission:
    """Makes the job for one request, and says in that request how to finish the job's result."""

    def __init__(
        self,
        connection: Connection,
        subject: int | str,
        request: OpenRequest,
        from_thread: Callable[[object], ThreadRequest],
    ) -> None:
        self._table, self._jit, self._target = (
            connection.table,
            connection.identity,
            connection.target,
        )
        self._subject, self._compiler = subject, subject if isinstance(subject, int) else None
        self._request, self._ticket = request, request.ticket
        self._from_thread = from_thread
        self.modules = self._modules(request.message)

    def _modules(self, message: object) -> dict[ModuleState, object] | None:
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

    def _own(self, handle: object) -> ModuleState:
        if not isinstance(handle, Module):
            raise TypeError(f"expected a Module, not {type(handle).__name__}")
        module = imports.state_of(handle, self._jit).state
        if self._compiler not in (None, module.owner.compiler):
            raise InvalidArgument(
                f"{handle!r} belongs to compiler {module.owner.compiler}, not {self._compiler}"
            )
        under_construction.check_is_free(module.membership.id, f"module {module.name!r}")
        return module

    async def job(self) -> m.Job:
        request, message, ticket = self._request, self._request.message, self._ticket
        check_hook("progress", getattr(message, "progress", None))
        if self.modules is not None:
            return await self._job_about(self.modules, message)
        match message:
            case requests.Compile():
                offer = imports.take(
                    message.imports, self._jit, message.namespace, message.inline_from
                )
                return await self._new_program(await self._spec(message, ticket.tenant), offer)
            case requests.Build():
                spec = await self._spec(message, THE_JIT)  # an artifact belongs to none
                unit = spec.first_build(Surroundings(imports.builtin_names(message.imports or ())))
                request.finish = functools.partial(artifact.make, spec, unit, self._target)
                return m.NewProgram(ticket, self._compiler, spec, None, unit)
            case requests.Load():
                return await self._load(message)
            case requests.Vectorize():
                from . import vectorize  # which few programs need

                spec, offer, request.finish = vectorize.plan(message, self._jit, self._target)
                return await self._new_program(attrs.evolve(spec, tenant=ticket.tenant), offer)
            case requests.Query():
                planner = query.planner(message.schema, message.where, message.select)
                # A tenant plans one query at a time, since that takes the GIL from everyone.
                async with self._table.lane(ticket.tenant.account, "planning", 1):
                    spec, request.finish = await self._table.in_thread(planner, self._target)
                return await self._new_program(attrs.evolve(spec, tenant=ticket.tenant), NOTHING)
            case requests.Inspect(artifact.Artifact() as stored):
                unit = stored._spec.first_build(Surroundings(stored._not_builtin))
                return m.InspectUnit(ticket, self._compiler or 0, unit)
            case requests.CreateNamespace(hook):
                check_hook("on_missing", hook)
                supplier = None if hook is None else Supplier(hook, self._from_thread)
                return m.NewNamespace(ticket, supplier)
            case requests.WaitIdle():
                return m.AwaitIdle(ticket)
            case requests.ListModuleNames():
                return m.Survey(ticket, "names", None)
        account = None if ticket.tenant is THE_JIT else ticket.tenant.account
        if self._subject == "jit":
            request.finish = functools.partial(self._table.complete, account)
        return m.Survey(ticket, self._subject, account)

    async def _job_about(self, modules: dict[ModuleState, object], message: object) -> m.Job:
        if isinstance(message, requests.FreeGeneratedCode):
            by_owner: dict[int, list[ModuleState]] = {}
            for each in modules:
                by_owner.setdefault(each.owner.compiler, []).append(each)
            return m.FreeCode(self._ticket, modules, by_owner)
        [module] = modules
        about = self._ticket, module.owner.compiler, module
        if isinstance(message, requests.Reoptimize):
            return m.RebuildProgram(*about, options.check_opt(message.opt))
        if not isinstance(message, requests.Replace):
            return m.InspectModule(*about)
        if module.is_member:
            raise InvalidArgument(
                f"module {module.name!r} is a member of a namespace, and cannot be replaced; "
                "compile the new source into the namespace"
            )
        offer = None if message.imports is None else imports.take(message.imports, self._jit)
        libraries = None
        if message.inline_from is not None:
            libraries = imports.take_libraries(message.inline_from, self._jit)
        changes = _changes(message)
        changes["sources"], changes["labels"] = await self._read(message.source)
        await self._open(changes.get("libraries", ()))
        return m.ReplaceProgram(*about, changes, offer, libraries)

    async def _new_program(
        self, spec: ModuleSpec, offer: Offer, build: Compiled | None = None
    ) -> m.NewProgram:
        await self._open(spec.libraries)
        unit, route = spec.first_build(offer.surroundings), "artifact" if build else "shared"
        return m.NewProgram(self._ticket, self._compiler, spec, offer, unit, build, route=route)

    async def _load(self, message: requests.Load) -> m.NewProgram:
        stored = message.artifact
        if not isinstance(stored, artifact.Artifact):
            hint = "; use Artifact.from_bytes()" if isinstance(stored, bytes) else ""
            raise TypeError(f"expected an Artifact, not {type(stored).__name__}{hint}")
        offer = imports.take(message.imports, self._jit, message.namespace)
        spec = stored._spec.changed({**_changes(message), "tenant": self._ticket.tenant})
        build = artifact.usable_build(stored, offer.surroundings, self._target)
        return await self._new_program(spec, offer, build)

    async def _spec(self, message: requests.Compile | requests.Build, tenant: Tenant) -> ModuleSpec:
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
            return cast(options.Copied, await self._table.in_thread(options.read_sources, source))
        return options.read_sources(source)

    async def _open(self, libraries: tuple[str, ...]) -> None:
        if libraries and not symbols.are_open(libraries):
            await self._table.in_thread(symbols.open_libraries, libraries)


def lane_of(message: Any) -> object:
    """Name the lane of a request, by its cost as far as that is known before its source is read.

    The lane is None for those that are answered even while the queue is full.
    """
    source: Any = getattr(message, "source", None)
    if type(text := source.ir if type(source) in (Formula, Kernel) else source) in (str, bytes):
        return size_class(cost_of_text(len(text), message.opt not in (0, "tiered")))
    return type(message) if isinstance(message, requests.ABOUT_CODE) else None


def _glue_for(message: requests.Compile | requests.Build) -> tuple[str, ...]:
    """List the glue that is sure to be needed, for another worker to make during the build."""
    if isinstance(message, requests.Build):
        return ()
    source, wanted = message.source, {glue_keys.GUARDS: message.guard}
    if isinstance(source, Formula | Kernel) and source._signature:
        wanted |= {
            signature_keys.thunk_key(signature.bind(*source._signature)): not message.signatures,
            glue_keys.KERNELS: glue_keys.KERNEL_RUNTIME in source.ir,
            glue_keys.DISPATCH: isinstance(message, requests.CompileNative),
        }
    return tuple([key for key, is_wanted in wanted.items() if is_wanted])


def _changes(message: requests.Load | requests.Replace) -> dict[str, Any]:
    """Check the options that change a spec. Signatures are added to those that it has."""
    changes: dict[str, Any] = {"signatures": options.check_signatures(message.signatures)}
    for name, check in _INHERITED.items():
        if (value := getattr(message, name, None)) is not None:
            changes[name] = check(value)
    return changes
