"""Both lowerings agree with NumPy on the rest of the language. LOWLAND_TEST_SEEDS=FIRST:END runs other seeds."""

import itertools
import os
import re
from pathlib import Path

import pytest
import torch
import triton

from .random_features import FEATURES, FEATURES_A_KERNEL, FeatureKernel
from .random_kernels import SCALARS, RandomKernel

ONE_ROUND = range(-(-len(FEATURES) // FEATURES_A_KERNEL))
SEEDS = range(*map(int, os.environ.get("LOWLAND_TEST_SEEDS", f"0:{len(ONE_ROUND)}").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_agrees_with_numpy(seed, tmp_path):
    program = FeatureKernel(seed)
    kernel = program.load_kernel(tmp_path)
    program.check(kernel)
    program.check(kernel, lowering="plain")
    if torch.cuda.is_available():
        program.check(kernel, device="cuda")


def test_every_operation_of_the_tile_ir_is_drawn(tmp_path_factory):
    table = (Path(__file__).parents[2] / "src/compiler/ir/ops.h").read_text().partition("Only in lowered code")[0]
    # `print` leaves nothing in memory to compare, `asm` needs a GPU, the checker makes `host` and a pass `limit`.
    missing = set(re.findall(r'X\(\w+, +"(\w+)"', table)) - {"none", "print", "asm", "host", "limit"}
    assert len(missing) > 50
    programs = itertools.chain(map(FeatureKernel, ONE_ROUND), map(RandomKernel, range(30)))
    while missing and (program := next(programs, None)):
        kernel = program.load_kernel(tmp_path_factory.mktemp("kernel"))
        pointed_to = [program.dtypes[array] for array, _ in program.places]
        types = (
            [f"*{each}" for each in pointed_to]
            + ["i32"] * len(SCALARS)
            + [f"*{each.dtype}" for each in program.outputs]
        )
        source = triton.compiler.ASTSource(kernel, dict(zip(kernel.arg_names, types, strict=True)))
        missing -= set(re.findall(r"^ *(?:%\d+ = )?(\w+)", triton.compile(source).asm["ttir"], re.MULTILINE))
    assert not missing
