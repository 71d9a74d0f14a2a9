"""From a recipe to IR that is ready to optimise, and the interface that it will have."""

import re

from .._errors import CompileError, LinkError
from .._wire import Interface, Recipe
from . import attributes, intake, sharing, support
from .llvm import Context, Module
from .outline import NAME, Outline

_CALLEE = re.compile(rf"^ .*\b(?:call|invoke) .*?([@%]{NAME})\(", re.MULTILINE)
_CALL = re.compile(r"\b(?:call|invoke) ")


class Prepared:
    """Holds an open LLVM module, unless it was edited. Take that, or close this."""

    def __init__(self, recipe: Recipe, outline: Outline, module: Module | None) -> None:
        self.recipe = recipe
        self.outline = outline
        self._module = module
        self.interface: Interface
        self.shared: list[str] = []
        self.unwinds = False  # whether an exception could pass through its frames
        self.needs_passes = True

    @property
    def exports(self) -> list[str]:
        return [name for name, _ in self.interface.exports]

    def take_module(self) -> Module:
        module, self._module = self._module, None
        return module or Module(self.outline.text())

    def close(self) -> None:
        if self._module is not None:
            self.take_module().close()


def prepare(context: Context, recipe: Recipe) -> Prepared:
    module = _read_all(context, recipe.sources)
    try:
        text = module.text()
        outline = Outline(text)
        if names := _wanted_support(outline, recipe):
            module.link_in(context.header + support.exit_support(names))
            text = module.text()
            outline = Outline(text)
        prepared = Prepared(recipe, outline, module)
        _edit(context, prepared, text)
    except BaseException:
        module.close()
        raise
    if outline.edited:
        prepared.close()
    return prepared


def _read_all(context: Context, sources: tuple[str | bytes, ...]) -> Module:
    whole: Module | None = None
    for index, source in enumerate(sources):
        try:
            module = intake.read(context, source)
            if whole is None:
                whole = module
            else:
                with module:
                    _link(whole, module)
        except (CompileError, LinkError) as error:
            if whole is not None:
                whole.close()
            vars(error)["source"] = index
            raise
    assert whole is not None
    return whole


def _link(whole: Module, module: Module) -> None:
    try:
        whole.link_in(module.text())
    except CompileError as error:
        raise LinkError(f"cannot be linked with the sources before it: {error}") from None


def _wanted_support(outline: Outline, recipe: Recipe) -> list[str]:
    return [
        name
        for name in support.EXIT_NAMES.intersection(outline.entities)
        if not outline.entities[name].is_defined and name not in recipe.not_builtin
    ]


def _edit(context: Context, prepared: Prepared, text: str) -> None:
    outline, recipe = prepared.outline, prepared.recipe
    if "thread_local" in text:
        _refuse_thread_locals(outline, text)
    features = attributes.retarget(context, outline, recipe.opt)
    prepared.interface = _interface(outline, text, (*context.baseline, *features))
    prepared.unwinds = _may_unwind(outline, text)
    prepared.needs_passes = recipe.opt > 0 or "alwaysinline" in text or "@llvm.coro." in text
    attributes.reach_anywhere(outline)
    if recipe.not_builtin:
        attributes.forbid_builtins(outline, recipe.not_builtin)
    if not (obstacle := sharing.obstacle(text)):
        prepared.shared = sharing.share(outline, text)
    elif recipe.later:
        raise CompileError(f"the program cannot be rebuilt, so it stays as it is: {obstacle}")
    else:
        prepared.shared = list(prepared.interface.variables)


def _refuse_thread_locals(outline: Outline, text: str) -> None:
    names = [
        each.name
        for each in outline.entities.values()
        if "thread_local" in each.middle and (each.is_defined or text.count("@" + each.token) > 1)
    ]
    if names:
        raise LinkError(f"thread-local variables are not supported: {', '.join(names)}")


def _interface(outline: Outline, text: str, features: tuple[str, ...]) -> Interface:
    exports, declared, variables = [], {}, {}
    for entity in outline.entities.values():
        if entity.is_special or entity.is_local or entity.token.isdecimal():
            continue
        prototype = outline.prototype(entity)
        if not entity.is_defined:
            declared[entity.name] = prototype
        elif not prototype:
            if entity.name != "__dso_handle":
                variables[entity.name] = outline.aliasee(entity).kind == "constant"
        elif not entity.linkage.startswith("linkonce"):
            exports.append((entity.name, prototype))
    catches = " personality ptr " in text
    return Interface(tuple(exports), declared, variables, features, catches)


def _may_unwind(outline: Outline, text: str) -> bool:
    """Whether it calls anything but intrinsics and its own functions."""
    if not _CALL.search(text):
        return False
    for callee in set(_CALLEE.findall(text)):
        entity = outline.entities.get(callee[1:]) if callee[0] == "@" else None
        if entity is None or not (
            entity.is_special or (entity.is_defined and entity.kind == "define")
        ):
            return True
    return " personality ptr " in text
