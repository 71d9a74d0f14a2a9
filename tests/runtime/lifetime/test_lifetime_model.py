"""Random histories of real modules, against a model of who holds what."""

import array

import attrs
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run

import jitactors
from jitactors._platform.host import SYSTEM
from jitactors._platform.systems import GUARD

from ... import large
from ...support import EMULATED, constant

PICK = st.integers(0, 1000)
IMPORTS = st.lists(PICK, max_size=2)
BASES = st.sampled_from([1000, 2000])
LEVELS = st.sampled_from([0, 1, "tiered"])
SIZES = st.sampled_from([str] * 4 + [large.profiled, large.split])
HOT = 300_000


def source(base, imports):
    """f() counts its own calls from `base`, and adds what its imports return."""
    lines = [large.loop("spin", "add i64 %x, 2")]
    lines += [f"declare i64 @g{n}()" for n in range(imports)]
    lines += [f"@count = internal global i64 {base}", "define i64 @f() {"]
    lines += ["%old = load i64, ptr @count", "%v0 = add i64 %old, 1", "store i64 %v0, ptr @count"]
    for n in range(imports):
        lines += [f"%r{n} = call i64 @g{n}()", f"%v{n + 1} = add i64 %v{n}, %r{n}"]
    return "\n".join([*lines, f"ret i64 %v{imports}", "}"])


class Shadow:
    def __init__(self, base, imports, sized):
        self.sized = sized
        self.start(base, imports)

    def start(self, base, imports):
        self.base = self.count = base
        self.imports = imports
        self.loaded = True

    def call(self):
        self.count += 1
        return self.count + sum(each.call() for each in self.imports)

    def reach(self):
        return {self}.union(*[each.reach() for each in self.imports])


class Histories(RuleBasedStateMachine):
    def __init__(self, jit):
        super().__init__()
        self.jit = jit
        self.handles = []  # (Module or Function, Shadow)

    def pick(self, number, kind=object):
        found = [each for each in self.handles if isinstance(each[0], kind)]
        return found[number % len(found)]

    def function(self, number):
        handle, shadow = self.pick(number)
        return (handle["f"] if isinstance(handle, jitactors.Module) else handle), shadow

    def imports(self, numbers):
        chosen = [self.function(each) for each in numbers] if self.handles else []
        return {f"g{n}": f for n, (f, _) in enumerate(chosen)}, [shadow for _, shadow in chosen]

    def has_module(self):
        return any(isinstance(handle, jitactors.Module) for handle, _ in self.handles)

    def alive(self):
        return set().union(*[shadow.reach() for _, shadow in self.handles])

    @rule(base=BASES, numbers=IMPORTS, opt=LEVELS, sized=SIZES)
    def compile(self, base, numbers, opt, sized):
        imports, shadows = self.imports(numbers)
        text = sized(source(base, len(imports)))
        if all(each.loaded for each in shadows):
            module = self.jit.compile(text, opt=opt, imports=imports)
            self.handles.append((module, Shadow(base, shadows, sized)))
        else:
            with pytest.raises(jitactors.NotLoadedError):
                self.jit.compile(text, opt=opt, imports=imports)

    @precondition(lambda self: self.handles)
    @rule(number=PICK, nogil=st.booleans())
    def call(self, number, nogil):
        function, shadow = self.function(number)
        if shadow.loaded:
            assert (function.nogil() if nogil else function()) == shadow.call()
        else:
            with pytest.raises(jitactors.NotLoadedError):
                function()

    @precondition(has_module)
    @rule(number=PICK)
    def get_hot(self, number):
        module, shadow = self.pick(number, jitactors.Module)
        if shadow.loaded:
            assert module["spin"](HOT) == 2 * HOT

    @rule(base=BASES, numbers=IMPORTS)
    def compile_and_get_hot(self, base, numbers):
        """The other rules seldom come together like this by chance."""
        self.compile(base, numbers, "tiered", large.profiled)
        if self.has_module():
            self.get_hot(-1)

    @precondition(lambda self: self.handles)
    @rule(number=PICK)
    def clone(self, number):
        function, shadow = self.function(number)
        self.handles.append((function.clone(), shadow))

    @precondition(lambda self: self.handles)
    @rule(number=PICK, explicitly=st.booleans())
    def close(self, number, explicitly):
        handle, _ = self.handles.pop(number % len(self.handles))
        if explicitly:
            handle.close()

    @precondition(has_module)
    @rule(number=PICK, opt=st.integers(0, 3))
    def reoptimize(self, number, opt):
        module, shadow = self.pick(number, jitactors.Module)
        self.jit.reoptimize(module, opt=opt)
        assert module.opt == opt
        if not shadow.loaded:
            shadow.start(shadow.base, shadow.imports)

    @precondition(has_module)
    @rule(number=PICK, base=BASES, numbers=IMPORTS)
    def replace(self, number, base, numbers):
        module, shadow = self.pick(number, jitactors.Module)
        imports, shadows = self.imports(numbers)
        text = shadow.sized(source(base, len(imports)))
        if any(shadow in each.reach() for each in shadows):
            error = jitactors.LinkError
        elif not all(each.loaded for each in shadows):
            error = jitactors.NotLoadedError
        else:
            self.jit.replace(module, text, imports=imports)
            shadow.start(base, shadows)
            return
        with pytest.raises(error):
            self.jit.replace(module, text, imports=imports)

    @precondition(has_module)
    @rule(number=PICK)
    def free(self, number):
        module, shadow = self.pick(number, jitactors.Module)
        can_go = shadow.loaded and not any(shadow in each.imports for each in self.alive())
        assert self.jit.free_generated_code([module]) == [module] * can_go
        shadow.loaded = shadow.loaded and not can_go

    @invariant()
    def memory_follows_the_holders(self):
        self.jit.wait_idle()
        statistics, alive = self.jit.statistics(), self.alive()
        assert statistics.modules == len(alive)
        assert (statistics.retired_bytes, statistics.reserved_bytes) == (0, 0)
        assert (statistics.code_bytes > 0) == any(each.loaded for each in alive)

    def teardown(self):
        while self.handles:
            self.handles.pop()[0].close()


def test_histories(tmp_path):
    with jitactors.blocking.open_jit(cache_dir=tmp_path / "cache") as jit:
        budget = settings(max_examples=3 if EMULATED else 25, stateful_step_count=30)
        run(lambda: Histories(jit), settings=budget)
        assert jit.statistics().code_bytes == 0
        assert EMULATED or jit.statistics().promoted_functions


NAMES = st.integers(0, 3)
# These differ only in what a handle checks.
SIGNATURES = ["i64(u8[n], n: i64)", "i64(mut u8[n], n: i64)", "i64(f64[n], n: i64)"]
ARGUMENTS = [b"", bytearray(), array.array("d")]
CAN_GUARD = GUARD in SYSTEM.features


@attrs.frozen(eq=False)
class Definition:
    """f<name> adds its callees to tag<name>, which gives `value` until it is redefined."""

    name: int
    value: int = 0
    callees: tuple = ()  # only higher numbers, so that a call ends
    by_pointer: bool = False
    signature: int = 0
    guard: bool = False
    faults: bool = False

    def source(self):
        name, address = self.name, "inttoptr (i64 8 to ptr)" if self.faults else "%own"
        tag = f"@apply(ptr @tag{name})" if self.by_pointer else f"@tag{name}()"
        lines = [f"declare i64 @f{each}(ptr, i64)" for each in self.callees]
        lines += [constant(self.value, f"tag{name}")]
        lines += ["define internal i64 @apply(ptr %f) { %r = call i64 %f()  ret i64 %r }"]
        lines += [large.loop(f"spin{name}", f"call i64 {tag}")]
        lines += [f"define i64 @f{name}(ptr %p, i64 %n) {{", "%own = alloca i8"]
        lines += [f"store volatile i8 0, ptr {address}", f"%v0 = call i64 {tag}"]
        for n, each in enumerate(self.callees):
            lines += [f"%r{n} = call i64 @f{each}(ptr %p, i64 %n)"]
            lines += [f"%v{n + 1} = add i64 %v{n}, %r{n}"]
        return "\n".join([*lines, f"ret i64 %v{len(self.callees)}", "}"])


class Refused(Exception):
    """Its argument is the error that the real call must raise."""


class NamespaceHistories(RuleBasedStateMachine):
    """A member lives while it is the newest of its name, or has a handle."""

    def __init__(self, jit):
        super().__init__()
        self.jit, self.space = jit, jit.namespace()
        self.newest = {}  # the Definition of each name
        self.handles = []  # (Module, Definition)
        self.by_name = {}  # the first handle for each name and signature

    def tag(self, definition):
        return (self.newest[definition.name] if definition.by_pointer else definition).value

    def result(self, definition):
        if definition is None or definition.faults:
            raise Refused(jitactors.Trap if definition else jitactors.LinkError)
        callees = map(self.newest.get, definition.callees)
        return self.tag(definition) + sum(map(self.result, callees))

    def check_call(self, function, definition, is_guarded=True):
        argument = ARGUMENTS[definition.signature]
        try:
            expected = self.result(definition)
        except Refused as refusal:
            if is_guarded or refusal.args[0] is not jitactors.Trap:
                with pytest.raises(refusal.args[0]):
                    function(argument)
        else:
            assert function(argument) == expected

    @rule(
        name=NAMES,
        value=PICK,
        callees=st.sets(NAMES),
        by_pointer=st.booleans(),
        signature=st.sampled_from([0, 0, 1, 2]),
        guard=st.sampled_from(["no", "no", "yes", "faults"] if CAN_GUARD else ["no"]),
        opt=st.sampled_from([0, 2, "tiered"]),
        keeps=st.booleans(),
    )
    def define(self, name, value, callees, by_pointer, signature, guard, opt, keeps):
        later = tuple(sorted(each for each in callees if each > name))
        new = Definition(
            name, value, later, by_pointer, signature, guard != "no", guard == "faults"
        )
        options = {"opt": opt, "signatures": {f"f{name}": SIGNATURES[signature]}}
        module = self.jit.compile(new.source(), namespace=self.space, guard=new.guard, **options)
        self.newest[name] = new
        self.handles += [(module, new)] * keeps
        self.by_name.setdefault((name, signature), self.space[f"f{name}"])

    @precondition(lambda self: self.handles)
    @rule(number=PICK)
    def get_hot(self, number):
        module, definition = self.handles[number % len(self.handles)]
        assert module[f"spin{definition.name}"].nogil(HOT) == self.tag(definition)

    @rule(name=NAMES)
    def fail_to_define(self, name):
        source = "@missing = external global i64  @p = global ptr @missing\n"
        source += Definition(name).source()
        with pytest.raises(jitactors.LinkError):
            self.jit.compile(source, namespace=self.space)

    @precondition(lambda self: self.handles)
    @rule(number=PICK, opt=st.integers(0, 3))
    def reoptimize(self, number, opt):
        self.jit.reoptimize(self.handles[number % len(self.handles)][0], opt)

    @precondition(lambda self: self.handles)
    @rule(number=PICK)
    def close(self, number):
        self.handles.pop(number % len(self.handles))[0].close()

    @invariant()
    def calls_and_memory_follow_the_model(self):
        for (name, signature), function in self.by_name.items():
            if signature == self.newest[name].signature:
                self.check_call(function, self.newest[name])
            else:
                with pytest.raises(jitactors.SignatureError):
                    function(ARGUMENTS[signature])
        for module, definition in self.handles:
            self.check_call(module[f"f{definition.name}"], definition, definition.guard)
        self.jit.wait_idle()
        alive = {*self.newest.values(), *[definition for _, definition in self.handles]}
        statistics = self.jit.statistics()
        assert (statistics.modules, statistics.retired_bytes) == (len(alive), 0)

    def teardown(self):
        for handle in (self.space, *self.by_name.values(), *[each[0] for each in self.handles]):
            handle.close()


def test_histories_of_a_namespace():
    with jitactors.blocking.open_jit(compilers=2) as jit:
        budget = settings(max_examples=2 if EMULATED else 8, stateful_step_count=20)
        run(lambda: NamespaceHistories(jit), settings=budget)
        jit.wait_idle()
        assert jit.statistics().code_bytes == 0
