"""The public surface, which may only grow, and the direction of imports."""

import ast
import graphlib
import importlib
import inspect
import itertools

import attrs
import pytest

import jitactors
from jitactors import messages

from .support import ROOT

PUBLIC = {
    "jitactors": """Artifact ClosedError CompileError CompileTimeout CompilerCrashed Formula
        Function Jit JitError Kernel LinkError MemoryLimitError Module Namespace Native
        NotLoadedError Query Reply SignatureError Trap aio blocking callback formula kernel messages
        native open_jit""",
    "jitactors.aio": "Jit open_jit",
    "jitactors.blocking": "Jit open_jit",
    "jitactors.messages": """Build Compile CreateNamespace FreeGeneratedCode GetStatistics Inspect
        Load Query Reoptimize Replace Reply Vectorize WaitIdle""",
    "jitactors.testing": "jit",
}
NEW = "opt=2, signatures=None, imports=None, libraries=(), name=None"
INHERITED = "signatures=None, imports=None, libraries=None, name=None"
WATCHED = ", progress=None"
METHODS = {
    "build": (messages.Build, f"source, *, {NEW}{WATCHED}"),
    "compile": (
        messages.Compile,
        f"source, *, {NEW}, namespace=None, inline_from=(), guard=False{WATCHED}",
    ),
    "free_generated_code": (messages.FreeGeneratedCode, "modules"),
    "inspect": (messages.Inspect, "module"),
    "load": (messages.Load, f"artifact, *, {INHERITED}, namespace=None, guard=False"),
    "namespace": (messages.CreateNamespace, "*, on_missing=None"),
    "query": (messages.Query, "schema, *, where=None, select=None"),
    "reoptimize": (messages.Reoptimize, f"module, opt=3, *{WATCHED}"),
    "replace": (
        messages.Replace,
        f"module, source, *, opt=None, {INHERITED}, inline_from=None, guard=None{WATCHED}",
    ),
    "statistics": (messages.GetStatistics, ""),
    "vectorize": (messages.Vectorize, "what, *, name=None"),
    "wait_idle": (messages.WaitIdle, ""),
}


def public(thing):
    return " ".join(name for name in dir(thing) if not name.startswith("_"))


def parameters(function):
    found = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in found if each.name != "self"]
    return str(inspect.Signature(bare))[1:-1]


@pytest.mark.parametrize("name", PUBLIC)
def test_public_names(name):
    assert sorted(importlib.import_module(name).__all__) == PUBLIC[name].split()


def test_nothing_else_looks_public():
    assert set(public(jitactors).split()) - {"testing"} == set(jitactors.__all__)
    assert public(jitactors.Module) == "clone close code_bytes name opt variable"
    assert public(jitactors.Function) == "clone close in_thread nogil signature to_ctypes"
    assert public(jitactors.Namespace) == "clone close undefined variable"
    assert public(jitactors.Artifact) == "from_bytes to_bytes"
    assert public(jitactors.Formula) == "ir parameters result"
    assert public(jitactors.Kernel) == "ir parameters result"
    assert public(jitactors.Native) == "close in_thread nogil"
    assert public(jitactors.Query) == "clone close in_thread"
    assert public(jitactors.Reply) == "request unwrap"


@pytest.mark.parametrize("door", [jitactors, jitactors.aio, jitactors.blocking])
def test_every_front_door_has_the_same_signatures(door):
    assert parameters(door.open_jit) == (
        "*, compilers=None, memory_limit=268435456, compile_timeout=60, "
        "compiler_memory_limit=4294967296, cache_dir=None, cpu='host', perf_map=False, "
        "debug=False, executor=None, python=None, on_request=None"
    )
    assert set(public(door.Jit).split()) - {"ask", "send", "close", "tenant"} == METHODS.keys()
    assert (
        parameters(door.Jit.tenant) == "name, *, weight=1, memory_limit=None, compile_timeout=None"
    )
    for name, (message, expected) in METHODS.items():
        assert parameters(getattr(door.Jit, name)) == expected
        assert parameters(message) == expected.replace("*, ", "")


async def test_the_fields_of_statistics(jit):
    statistics = await jit.statistics()
    assert public(statistics) == (
        "cache_hits code_bytes compile_seconds compilers compiles failed_requests fragmentation "
        "mapped_bytes modules promoted_functions queue_depth queue_seconds remote_builds "
        "reserved_bytes restarts retired_bytes running"
    )
    own = "cache_hits compile_seconds compiles modules pid promoted_functions restarts"
    assert public(statistics.compilers[0]) == own
    assert public(jit.allocator) == public(jit.compilers[0]) == "ask send"
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        statistics.modules = 1


# From the bottom up. A part may import only itself and those on earlier lines.
LAYERS = """
    _errors _version
    _platform
    _protocol
    _memory _language
    _link
    _worker
    _runtime
    _actors
    _api
    aio blocking messages testing __main__
    _native
    __init__
"""
LEVELS = {part: n for n, line in enumerate(LAYERS.splitlines()) for part in line.split()}
RUNTIME_LAYERS = [
    "doorbell",
    "loading",
    "guards",
    "calls",
    "lifetime",
    "namespace",
    "linking",
    "handles",
]
USES_TRIO = {"_actors", "_api"}


def import_graph():
    """The dotted names that each module imports, with the package's own made absolute."""
    graph = {}
    for path in (ROOT / "jitactors").rglob("*.py"):
        parts = path.relative_to(ROOT).with_suffix("").parts
        names = graph[".".join(parts)] = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                names.update(each.name for each in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = [*parts[: -node.level], *filter(None, [node.module])]
                names.update(".".join([*base, each.name]) for each in node.names)
    return graph


def test_imports_point_one_way():
    for module, names in import_graph().items():
        part = module.split(".")[1]
        for name in names:
            top, other, *_ = [*name.split("."), ""]
            if top == "jitactors" and other != part:
                assert LEVELS[other] < LEVELS[part], f"{module} imports {name}"
                assert other != "_worker", f"{module} imports {name}"
            assert top != "trio" or part in USES_TRIO, f"{module} imports trio"
            assert top != "llvmlite" or module == "jitactors._worker.llvm.api"


def test_the_runtimes_folders_import_one_way():
    def level(name):
        return RUNTIME_LAYERS.index(name.split(".")[2])

    prefix = "jitactors._runtime."
    for module, names in import_graph().items():
        for name in names if module.startswith(prefix) else ():
            assert not name.startswith(prefix) or level(name) <= level(module), (module, name)


def test_no_modules_import_each_other():
    graph = import_graph()
    edges = {
        module: {
            each
            for each, name in itertools.product(graph, names)
            if f"{name}.".startswith(f"{each}.")
        }
        for module, names in graph.items()
    }
    assert len(list(graphlib.TopologicalSorter(edges).static_order())) == len(graph)
