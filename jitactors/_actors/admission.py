"""Turn a public message into a job: check it, copy its sources, and take hold of its handles.

This runs in the caller's task, so a bad request never reaches an actor.
"""

from typing import Any

import attrs
import trio

from .. import _artifact, _imports, _plan, messages
from .._errors import Refused
from .._handles import Module
from .._lifetime import ModuleState
from .._link import symbols
from .._plan import Plan
from .._wire import Target
from . import protocol as p
from .replies import ReplyTo


@attrs.frozen
class ListModuleNames:
    """A private request, for the pytest plugin."""


_REQUESTS = (ListModuleNames, *(getattr(messages, n) for n in messages.__all__ if n != "Reply"))


@attrs.frozen
class Admission:
    jit: object
    target: Target
    subject: int | str  # who is asked: a compiler's number, "jit" or "allocator"

    @property
    def _compiler(self) -> int | None:
        return self.subject if isinstance(self.subject, int) else None

    def check_kind(self, message: object) -> None:
        if self.subject == "allocator" and not isinstance(message, messages.GetStatistics):
            raise TypeError(f"the allocator takes only GetStatistics, not {type(message).__name__}")
        if not isinstance(message, _REQUESTS):
            raise TypeError(f"expected a request from jitactors.messages, not {message!r}")

    async def job(self, message: Any, reply_to: ReplyTo) -> p.Job:
        match message:
            case messages.Compile():
                imports = _imports.take(message.imports, self.jit)
                plan = await _new_plan(message)
                await _open(plan.libraries)
                recipe = plan.recipe(imports.not_builtin)
                return p.NewProgram(reply_to, self._compiler, plan, imports, recipe)
            case messages.Build():
                plan = await _new_plan(message)
                recipe = plan.recipe(_imports.builtin_names(message.imports or ()))
                return p.NewProgram(reply_to, self._compiler, plan, None, recipe)
            case messages.Load():
                return await self._load(message, reply_to)
            case messages.Reoptimize():
                return p.Rebuild(reply_to, self._own(message.module), _plan.check_opt(message.opt))
            case messages.Replace():
                return await self._replace(message, reply_to)
            case messages.Inspect(_artifact.Artifact() as artifact):
                recipe = artifact._plan.recipe(artifact._not_builtin)
                return p.ExamineArtifact(reply_to, self._compiler, recipe)
            case messages.Inspect():
                return p.Examine(reply_to, self._own(message.module))
            case messages.FreeGeneratedCode():
                if isinstance(message.modules, Module):
                    raise TypeError("free_generated_code takes a list of modules, such as [module]")
                return p.Unload(reply_to, {self._own(each): each for each in message.modules})
            case messages.WaitIdle():
                return p.AwaitIdle(reply_to)
        return p.Survey(reply_to, "names" if isinstance(message, ListModuleNames) else self.subject)

    def _own(self, handle: object) -> ModuleState:
        if not isinstance(handle, Module):
            raise TypeError(f"expected a Module, not {type(handle).__name__}")
        module = _imports.state_of(handle, self.jit)
        if self._compiler not in (None, module.home.compiler):
            raise Refused(
                f"{handle!r} belongs to compiler {module.home.compiler}, not {self._compiler}"
            )
        return module

    async def _load(self, message: messages.Load, reply_to: ReplyTo) -> p.NewProgram:
        artifact = message.artifact
        if not isinstance(artifact, _artifact.Artifact):
            hint = "; use Artifact.from_bytes()" if isinstance(artifact, bytes) else ""
            raise TypeError(f"expected an Artifact, not {type(artifact).__name__}{hint}")
        imports = _imports.take(message.imports, self.jit)
        plan = artifact._plan.changed(_changes(message))
        await _open(plan.libraries)
        build = _artifact.usable_build(artifact, imports.not_builtin, self.target)
        recipe = plan.recipe(imports.not_builtin)
        return p.NewProgram(reply_to, self._compiler, plan, imports, recipe, build)

    async def _replace(self, message: messages.Replace, reply_to: ReplyTo) -> p.Swap:
        module = self._own(message.module)
        imports = None if message.imports is None else _imports.take(message.imports, self.jit)
        changes = _changes(message)
        if message.opt is not None:
            changes["opt"] = _plan.check_opt(message.opt)
        changes["sources"], changes["labels"] = await _read(message.source)
        await _open(changes.get("libraries", ()))
        return p.Swap(reply_to, module, changes, imports)


async def _new_plan(message: messages.Compile | messages.Build) -> Plan:
    opt = _plan.check_opt(message.opt)
    signatures = _plan.check_signatures(message.signatures)
    libraries = _plan.check_libraries(message.libraries)
    name = _plan.check_name(message.name)
    return Plan(*await _read(message.source), opt, signatures, libraries, name)


def _changes(message: messages.Load | messages.Replace) -> dict[str, Any]:
    changes: dict[str, Any] = {"signatures": _plan.check_signatures(message.signatures)}
    if message.libraries is not None:
        changes["libraries"] = _plan.check_libraries(message.libraries)
    if message.name is not None:
        changes["name"] = _plan.check_name(message.name)
    return changes


async def _read(source: _plan.Source) -> tuple[tuple[str | bytes, ...], tuple[str, ...]]:
    if type(source) is str and len(source) <= _plan.MAX_SOURCE_BYTES:
        return (source,), ()
    if _plan.names_files(source):
        return await trio.to_thread.run_sync(_plan.read_sources, source, abandon_on_cancel=True)
    return _plan.read_sources(source)


async def _open(libraries: tuple[str, ...]) -> None:
    if libraries and not symbols.are_open(libraries):
        await trio.to_thread.run_sync(symbols.open_libraries, libraries, abandon_on_cancel=True)
