"""Compare the model of a module with what LLVM itself says of it."""

import ctypes
import random

import llvmlite.binding as llvm

from jitactors._worker.ir import instructions, lexer
from jitactors._worker.ir.body import Body
from jitactors._worker.ir.flow import Flow
from jitactors._worker.ir.index import Index


def parsed(source):
    parse = llvm.parse_assembly if isinstance(source, str) else llvm.parse_bitcode
    return parse(source, llvm.create_context())


def with_the_names_of_types(module, chance):
    """Give some values and blocks the name of one of the module's types."""
    names = [each.name for each in module.struct_types if each.name]
    for function in module.functions:
        values = [*function.arguments, *function.blocks]
        values += [e for block in function.blocks for e in block.instructions]
        values = [each for each in values if str(each.type) != "void"]
        for value, name in zip(chance.sample(values, len(values) // 2), names, strict=False):
            if not function.is_declaration:
                value.name = name


def check(source, seed, functions=1000):
    """Read a sample of its functions in full, and write them again. Return how many loops."""
    chance, module = random.Random(seed), parsed(source)
    with_the_names_of_types(module, chance)
    index, loops = Index(str(module)), 0
    defined = [each for each in module.functions if not each.is_declaration]
    pairs = list(zip(index.functions(), defined, strict=True))
    for ours, theirs in chance.sample(pairs, min(functions, len(pairs))):
        if "blockaddress(" in str(theirs) or "indirectbr" in ours.body:
            body = Body(ours, ())  # other entities name its blocks, so they must keep their labels
        else:
            body = Body(ours, index.types)
            loops += check_flow(body, theirs, check_instructions(body, theirs, index.types))
        index.edit(ours, after=body.head, body=body.text())
    again = parsed(f'target datalayout = "{module.data_layout}"\n{index.text()}')
    again.verify()
    assert list(map(opcodes, again.functions)) == list(map(opcodes, module.functions))
    return loops


def opcodes(function):
    return [e.opcode for block in function.blocks for e in block.instructions]


def check_instructions(body, function, named_types):
    """Return what each of LLVM's values is called in the model."""
    names = dict(zip(map(identity, function.arguments), body.parameters, strict=True))
    for ours, theirs in zip(body.blocks.values(), function.blocks, strict=True):
        names[identity(theirs)] = ours.label
        real = [each for each in ours.instructions if not each.opcode.startswith("#dbg_")]
        for one, other in zip(real, theirs.instructions, strict=True):
            assert one.opcode == other.opcode
            assert bool(one.result) == (str(other.type) != "void")
            if one.result:
                names[identity(other)] = one.result
                assert lexer.decoded(one.type(named_types)) == type_of(other), one.text
            if one.opcode in instructions.CALLS and one.callee and not one.has_bundles:
                typed = [lexer.decoded(each.type) for each in one.arguments]
                assert typed == list(map(type_of, other.operands))[: len(typed)], one.text
    return names


def identity(value):
    return ctypes.cast(value._ptr, ctypes.c_void_p).value


def type_of(value):
    return lexer.decoded(str(value.type).partition(" = type ")[0])


def check_flow(body, function, names):
    flow, edges, users, homes = Flow(body), {}, {}, {}
    for block in function.blocks:
        label = names[identity(block)]
        for each in block.instructions:
            homes[names.get(identity(each))] = label
            if each.opcode == "call" and list(each.operands)[-1].name.startswith("llvm.lifetime."):
                continue  # a marker keeps no value alive
            used = [names.get(identity(operand)) for operand in each.operands]
            edges[label] = sorted(name for name in used if name in body.blocks)
            places = (
                [names[identity(e)] for e in each.incoming_blocks] if each.opcode == "phi" else []
            )
            for name, place in zip(used, places or [label] * len(used), strict=True):
                if name and name not in body.blocks:
                    users.setdefault(name, set()).add(place)
    assert all(sorted(targets) == edges[label] for label, targets in flow.successors.items())
    live = flow.live_values()
    assert list(live) == flow.headers
    expected = live_by_search(flow, users, homes)
    for label, values in live.items():
        phis = {each.result for each in body.blocks[label].phis}
        assert set(values) == expected[label] | phis
    order = {label: number for number, label in enumerate(flow.post_order)}
    backwards = {
        to for label in order for to in flow.successors[label] if order[to] >= order[label]
    }
    assert set(flow.headers) == backwards
    return len(flow.headers)


def live_by_search(flow, users, homes):
    """From each use back to the definition, one value at a time."""
    live = {label: set() for label in flow.successors}
    for name, places in users.items():
        unvisited = [each for each in places if each in live]
        while unvisited:
            if (label := unvisited.pop()) != homes.get(name) and name not in live[label]:
                live[label].add(name)
                unvisited += flow.predecessors[label]
    return live
