"""From a recipe to IR that is ready to optimise, and the interface that it will have."""

import re

from .._errors import CompileError, LinkError
from .._link import symbols
from .._wire import Interface, Recipe
from . import attributes, intake, sharing, support
from .llvm import Context, Module
from .outline import NAME, Outline

_CALL = re.compile(rf"^  (?:%{NAME} = )?(?:\w*tail )?(?:call|invoke) (.*)", re.MULTILINE)
_CALLEE = re.compile(rf'([@%]{NAME})\(|( asm (?:(?!unwind)\w+ )*")')
_KEEPER = "jitactors.linkonce"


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
        self.namesakes: tuple[str, ...] = ()  # its functions that the C library has too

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
    text = module.text()
    if "linkonce" in text:
        # LLVM would drop those that nothing uses yet, though a later source may.
        entities = Outline(text).entities.values()
        kept = [f"ptr @{each.token}" for each in entities if each.linkage.startswith("linkonce")]
        text += f"\n@{_KEEPER} = appending global [{len(kept)} x ptr] [{', '.join(kept)}]"
    try:
        whole.link_in(text)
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
    if keeper := outline.entities.pop(_KEEPER, None):
        outline.set_line(keeper.index, "")
    if "thread_local" in text:
        _refuse_thread_locals(outline, text)
    features = attributes.retarget(context, outline, recipe.opt)
    if "i1 @" in text and "musttail" not in text:  # which needs its callee's result unchanged
        attributes.extend_bool_results(outline)
    prepared.interface = _interface(outline, text, (*context.baseline, *features))
    prepared.unwinds = _may_unwind(outline, text)
    prepared.needs_passes = recipe.opt > 0 or "alwaysinline" in text or "@llvm.coro." in text
    attributes.reach_anywhere(outline)
    if "!DICompileUnit(" in text:
        attributes.drop_debug_tables(outline)
    if len(outline.entities) > 1:  # a function by itself has no caller to mislead
        prepared.namesakes = _namesakes(outline)
    if recipe.not_builtin or prepared.namesakes:
        attributes.forbid_builtins(outline, recipe.not_builtin + prepared.namesakes)
    if not (obstacle := sharing.obstacle(text)):
        prepared.shared = sharing.share(outline, text)
    elif recipe.later:
        raise CompileError(f"the program cannot be rebuilt, so it stays as it is: {obstacle}")
    else:
        prepared.shared = list(prepared.interface.variables)


def _namesakes(outline: Outline) -> tuple[str, ...]:
    """LLVM would take a module's own `exp` or `abs` for the library's, and fold calls to it."""
    return tuple(
        each.name
        for each in outline.entities.values()
        if each.kind == "define" and each.is_defined and symbols.is_in_c_library(each.name)
    )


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
            if entity.name.startswith(".L"):
                raise CompileError(f"{entity.name} cannot be exported: the assembler reserves .L")
            exports.append((entity.name, prototype))
    catches = " personality ptr " in text
    return Interface(tuple(exports), declared, variables, features, catches)


def _may_unwind(outline: Outline, text: str) -> bool:
    """Whether it calls anything but intrinsics and its own functions."""
    if " personality ptr " in text:
        return True
    if "call " not in text:
        return False
    return not all(_stays_inside(outline, call) for call in _CALL.findall(text))


def _stays_inside(outline: Outline, call: str) -> bool:
    if (found := _CALLEE.search(call)) is None:
        return False  # the callee is a constant address
    if found[2]:
        return True
    entity = outline.entities.get(found[1][1:]) if found[1][0] == "@" else None
    if entity is None:
        return False
    return entity.is_special or (entity.is_defined and entity.kind == "define")
