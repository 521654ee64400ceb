"""Breaks right kernels, and holds the checker's findings to an access trace: no line more and no line less.

By default one mutant of each kernel runs. LOWLAND_TEST_SEEDS=FIRST:END runs them all, at each seed's sizes and data.
"""

import ast
import copy
import inspect
import os
import random

import pytest
import torch

from lowland.check.launches import checking
from lowland.check.watch import Settings

from . import right_kernels
from .access_trace import find_truth

ALL_SEEDS = os.environ.get("LOWLAND_TEST_SEEDS")
SEEDS = range(*map(int, (ALL_SEEDS or "0:1").split(":")))
HEAD = "import triton\nimport triton.language as tl\nB = tl.constexpr(8)\n"


def changes_at(node, strides):
    """Each is a label, and a function that changes a copy of the node."""
    if isinstance(node, ast.Call) and any(each.arg in ("mask", "boundary_check") for each in node.keywords):
        yield "mask", lambda call: call.keywords.clear()
    if isinstance(node, ast.Compare) and isinstance(node.ops[0], (ast.Lt, ast.Gt)):
        looser = ast.LtE() if isinstance(node.ops[0], ast.Lt) else ast.GtE()
        yield "bound", lambda comparison: setattr(comparison, "ops", [looser])
    if isinstance(node, ast.Name) and node.id in strides:
        yield "stride", lambda name: setattr(name, "id", strides[strides.index(name.id) - 1])
    if isinstance(node, ast.Attribute) and node.attr.startswith("atomic"):
        yield "atomic", lambda attribute: setattr(attribute, "attr", "store")


def versions_of(name):
    """The kernel as it is, then its mutants, by label."""
    tree = ast.parse(inspect.getsource(right_kernels.KERNELS[name][0])).body[0]
    tree.name, tree.decorator_list = "kernel", [ast.parse("triton.jit", mode="eval").body]
    strides = [each.arg for each in tree.args.args if each.arg.endswith("_stride")]
    versions = {"right": HEAD + ast.unparse(tree)}
    for position, node in enumerate(ast.walk(tree)):
        for label, change in changes_at(node, strides):
            mutant = copy.deepcopy(tree)
            change(list(ast.walk(mutant))[position])
            versions[f"{label}{len(versions)}"] = HEAD + ast.unparse(mutant)
    return versions


def cases():
    for name in right_kernels.KERNELS:
        labels = list(versions_of(name))
        for label in labels if ALL_SEEDS else [random.Random(name).choice(labels[1:])]:
            yield name, label


def arguments_for(name, seed):
    function, grid, lengths = right_kernels.KERNELS[name]
    draw = random.Random(f"{name} {seed}")
    numbers = right_kernels.scalars(*draw.sample([size for size in range(9, 40) if size % 8], 3))
    names = numbers | {"B": 8, "blocks": lambda size: -(-size // 8)}
    generator = torch.Generator().manual_seed(seed)

    def tensor(length, limit=None, distinct=False):
        if distinct:
            return torch.randperm(eval(length, names), generator=generator).int()
        if limit:
            return torch.randint(eval(limit, names), (eval(length, names),), generator=generator).int()
        return torch.randn(eval(length, names), generator=generator)

    tensors = [tensor(*each) if isinstance(each, tuple) else tensor(each) for each in lengths.values()]
    used = [numbers[each] for each in inspect.signature(function).parameters if each in numbers]
    return eval(f"({grid},)", names), tensors, used


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("name", "label"), list(cases()))
def test_findings_match_the_trace(name, label, seed, load_kernel, tmp_path, record_property):
    source = versions_of(name)[label]
    grid, tensors, numbers = arguments_for(name, seed)
    strays, races, meetings = find_truth(source, load_kernel, grid, tensors, numbers, tmp_path)
    record_property("truth", f"{'strays' * bool(strays)} {'races' * bool(races)}".strip() or "harmless")
    assert label != "right" or not (strays or races)

    with checking(Settings()) as watch:
        load_kernel(source)[grid](*tensors, *numbers)
    findings = list(watch.findings.values())
    assert {each.kind for each in findings} <= {"out-of-bounds", "race"}, source
    assert {each.line for each in findings if each.kind == "out-of-bounds"} == strays, source
    pairs = {frozenset((each.line, each.details["other"]["line"])) for each in findings if each.kind == "race"}
    assert pairs <= meetings and bool(pairs) == bool(races), source
    assert set().union(*pairs) >= set().union(*races), source
