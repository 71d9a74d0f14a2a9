"""Each pass on small files. cases/README.md says how one is written."""

import ast
import inspect
import pathlib
import re

import pytest

import jitactors
from jitactors._platform import systems
from jitactors._protocol.image import DIRECT, MERGED, PARTITIONED
from jitactors._protocol.orders import CompileUnit
from jitactors._worker import passes
from jitactors._worker.ir import lexer
from jitactors._worker.llvm.binding import Context
from jitactors._worker.passes import libraries, routing
from jitactors._worker.passes.source import Source

from ...support import IS_X86, ROOT

FOLDER = pathlib.Path(__file__).parent / "cases"
FILES = sorted(FOLDER.glob("*/*.ll"))
BY_NAME = {each.__name__: each for each in passes.PASSES}
TESTED_BY_FOLDER = {
    "argument_probes": "probe_large_arguments",
    "assembly": "keep_assembly_together",
    "block_addresses": "confine_or_number",
    "bool_results": "extend_bool_results",
    "builtins": "mark_non_builtins",
    "constants": "make_constants",
    "counters": "add_profile",
    "data_limit": "refuse_too_much_data",
    "debug_information": "drop_debug_information",
    "far_symbols": "let_declarations_be_far",
    "frexp": "wrap_frexp",
    "image_base": "define_image_base",
    "implied_functions": "keep_implied_functions",
    "inline_from": "paste_functions",
    "interface": "note_interface",
    "linker_options": "drop_linker_options",
    "long_doubles": "refuse_long_doubles",
    "lowering": "require_lowering",
    "namespace_addresses": "hide_addresses",
    "optimised": "skip_if_optimised",
    "outside_bodies": "forbid_outside_bodies",
    "partitioning": "rule_out_partitions",
    "private_names": "rename_locals",
    "processor": "retarget",
    "refusals": "refuse_unfit_symbols",
    "root_chain": "share_root_chain",
    "sharing": "share_globals",
    "stack_maps": "keep_one_stack_map",
    "stack_probes": "probe_frames",
    "startup_sections": "refuse_loader_sections",
    "support": "note_support",
    "tail_calls": "mend_tail_calls",
    "thread_locals": "lower_thread_locals",
    "thread_routines": "wrap_routines",
    "unedited": "rule_out_direct",
    "unmergeable": "rule_out_merging",
    "unwind_tables": "add_unwind_tables",
    "vector_maths": "offer_routines",
    "windows_jumps": "jump_without_unwinding",
    "windows_runtime": "link_static_runtime",
}
DIRECT_IS_DECIDED = passes.PASSES.index(routing.rule_out_direct)
ROUTES = {MERGED, DIRECT, PARTITIONED}


def directives(text, name):
    return re.findall(rf"^; {name}: (.*)", text, re.MULTILINE)


@pytest.fixture(scope="module")
def context():
    return Context(image_limit=1 << 20)


def up_to(context, text, wanted):
    """A source that has been through the passes before `wanted`, and may still take any route."""
    fields = {"opt": 0}
    for each in directives(text, "UNIT"):
        fields |= ast.literal_eval(each)
    for library in directives(text, "LIBRARY"):
        source = Source(context, CompileUnit((library,), 2))
        libraries.keep(b"key", passes.run(source, passes.FOR_A_LIBRARY))
        fields["inlined"] = (b"key",)
    source = Source(context, CompileUnit((text,), **fields))
    passes.run(source, passes.PASSES[: passes.PASSES.index(wanted)])
    source.routes = ROUTES - {PARTITIONED} if fields.get("tiered") else set(ROUTES)
    return source


def state_of(source):
    return repr(vars(source)), source.index.text(), source.index.edits


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_case(context, path, monkeypatch):
    text, wanted = path.read_text(), BY_NAME[TESTED_BY_FOLDER[path.parent.name]]
    if directives(text, "ONLY") == ["x86-64"] and not IS_X86:
        pytest.skip("its input is for x86-64")
    source = up_to(context, text, wanted)
    system = systems.WINDOWS if directives(text, "SYSTEM") == ["Windows"] else systems.LINUX
    monkeypatch.setattr(inspect.getmodule(wanted), "SYSTEM", system, raising=False)
    for message in directives(text, "REFUSED"):
        with pytest.raises(jitactors.JitError, match=message):
            passes.run(source, [wanted])
        return
    before, state, edits = set(source.routes), state_of(source), source.index.edits
    passes.run(source, [wanted])
    if source.index.edits != edits and passes.PASSES.index(wanted) < DIRECT_IS_DECIDED:
        routing.rule_out_direct(source)
    if directives(text, "APPLIES") == ["no"]:
        assert state_of(source) == state
    assert before - source.routes == set(" ".join(directives(text, "RULES OUT")).split())
    with source.take_module() as module:
        assert module.flaw() is None
        printed = lexer.decoded(module.text())
    for each in directives(text, "HAS"):
        assert re.search(each, printed), printed
    for each in directives(text, "LACKS"):
        assert not re.search(each, printed), printed
    for each in directives(text, "NOTES"):
        assert eval(each, {**vars(source), "visible": source.visible}), each


def test_every_pass_has_a_case():
    assert {TESTED_BY_FOLDER[each.parent.name] for each in FILES} == BY_NAME.keys()


def test_only_the_model_matches_ir_with_regular_expressions():
    for folder in ("passes", "routes"):
        for path in (ROOT / "jitactors" / "_worker" / folder).glob("*.py"):
            assert not re.search(r"import (re|pattern)\b", path.read_text()), path
