"""A module of `inline_from`, as the query that it was given to holds it."""

import marshal
import weakref
from typing import NamedTuple

from ..._link import symbols
from ..._platform import pages
from ..._protocol.orders import LibraryKey
from ..lifetime.lifetimes import Importable, Program
from ..namespace.namespaces import Held, MemberHold
from ..namespace.proposals import check_function, check_variable

_LEVEL = 2  # any but 0, so that variables which are never written can be folded

# A memo for the callers' tasks, since a service names one large library in every query.
_keys: weakref.WeakKeyDictionary[Program, LibraryKey] = weakref.WeakKeyDictionary()


class InlinedModule(NamedTuple):
    """The program that a module ran when it was named. Queries call that, and not the stubs."""

    name: str
    program: Program
    table: int
    key: bytes
    # What the program can call into. If it can reach the module's stubs, which follow `replace`,
    # that includes the module. So it does if the module has yet to be optimised.
    modules: tuple[Importable, ...]
    kept: object

    @classmethod
    def of(cls, module: Held) -> "InlinedModule":
        lease = module.state.current()
        program = lease.program
        key = _keys[program] = _keys.get(program) or _key(program)
        modules = program.dependencies.modules
        is_tiered = program.spec.opt == "tiered"
        if program.symbols.takes_export_addresses or module.is_member or is_tiered:
            modules = module, *modules
        return cls(module.name, program, lease.table, key, modules, module.anchor)

    def from_within(self, space: object) -> "InlinedModule":
        """Return a copy for a member, without the hold on its namespace that would make a cycle."""
        hold, *others = self.modules or [None]
        if isinstance(hold, MemberHold) and hold.space is space:
            return self._replace(modules=(hold.state, *others), kept=hold.release)
        return self

    def __contains__(self, name: object) -> bool:
        return name in self.program.exports or bool(self.program.symbols.variable(str(name)))

    def check(self, name: str, declared: str, query: str) -> None:
        if variable := self.program.symbols.variable(name):
            check_variable(name, declared, query, variable, self.name)
        else:
            check_function(name, declared, query, self.program.exports[name], self.name)

    def address(self, name: str, is_stub: bool = False) -> int | None:
        """Return the address of anything that the library's own code can refer to."""
        program = self.program
        linkages = program.dependencies.linkages
        if is_stub and linkages and name in linkages[-1].exports:
            return linkages[-1].exports[name]
        if (export := program.exports.get(name)) is None:
            return program.symbols.address(name)
        if is_stub:
            return program.stubs.address(export.number)
        # A tiered program has a stub of its own for each export, which follows promotions.
        own_stub = program.symbols.address(name)
        return own_stub or pages.load_words(self.table + 8 * export.number, 1)[0]

    def locate(self, name: str) -> tuple[int, int] | None:
        return symbols.locate(name, self.program.spec.libraries)


def _key(program: Program) -> LibraryKey:
    import hashlib  # it loads OpenSSL, which most programs need not wait for

    unit = program.spec.first_build(program.dependencies.offer.surroundings)
    unit = unit._replace(opt=_LEVEL, tiered=False)
    key = LibraryKey(hashlib.sha256(marshal.dumps(tuple(unit), 2)).digest())
    key.unit = unit
    return key
