"""A forked child builds on the modules that its parent compiled."""

from ..support import linux_only, native_only, run_script

PRELUDE = """
    import os, sys, traceback, warnings
    from concurrent.futures import ThreadPoolExecutor
    import pytest, trio
    import jitactors
    from tests.faults import FAULTS, LOOPS
    from tests.support import COUNTER, constant, forwarder

    warnings.simplefilter("ignore", DeprecationWarning)

    def in_a_child(function):
        if not (pid := os.fork()):
            try:
                function()
            except BaseException:
                traceback.print_exc()
            sys.stdout.flush()
            os._exit(0)
        assert os.waitpid(pid, 0)[1] == 0
"""


@linux_only
@native_only
def test_a_child_imports_and_inlines_its_parents_modules():
    script = """
    async def child():
        async with jitactors.open_jit(compilers=1) as jit:
            caller = forwarder("f", "bump")
            imported = await jit.compile(caller, imports={"bump": library["bump"]})
            inlined = await jit.compile(caller, inline_from=[library], opt="tiered")
            print(imported["f"](), inlined["f"](), library["bump"]())
            await jit.wait_idle()
            await jit.replace(imported, forwarder("f", "bump", 100))
            for request in (jit.reoptimize(library), jit.compile(caller, namespace=space)):
                with pytest.raises(ValueError, match="parent of this forked process"):
                    await request
            reader = "declare i64 @read(ptr) define void @f() { call i64 @read(ptr null) ret void }"
            with pytest.raises(jitactors.Trap):
                (await jit.compile(reader, imports={"read": library["read"]}, guard=True))["f"]()
            spinner = "declare void @spin() define void @f() { call void @spin() ret void }"
            spin = await jit.compile(spinner, imports={"spin": library["spin"]}, guard=True)
            with trio.move_on_after(0.05):
                await spin["f"].in_thread()
            library.close()
            print(imported["f"](), inlined["f"]())

    parent = jitactors.blocking.open_jit(compilers=1)
    library, space = parent.compile(COUNTER + FAULTS + LOOPS, opt="tiered"), parent.namespace()
    library["bump"]()
    in_a_child(lambda: trio.run(child))
    print(library["bump"]())
    """
    assert run_script(PRELUDE + script) == "2 3 4\n105 6\n2\n"


@linux_only
@native_only
def test_a_jit_that_reopens_in_a_child_leaves_the_parents_executor_alone():
    script = """
    import logging
    logging.basicConfig(stream=sys.stdout, format="%(message)s")

    def build():
        print(jit.compile(constant(1) + ";" * 40_000)["f"](), jit.statistics().remote_builds)

    jit = jitactors.blocking.open_jit(compilers=1, executor=ThreadPoolExecutor(1))
    build()
    sys.stdout.flush()
    in_a_child(build)
    """
    warning = "building locally: the executor belongs to the parent of this forked process"
    assert run_script(PRELUDE + script).splitlines() == ["1 1", warning, "1 0"]
