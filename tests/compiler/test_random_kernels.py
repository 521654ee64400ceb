"""The fused lowering, the plain one and NumPy agree on random kernels. LOWLAND_TEST_SEEDS=FIRST:END runs others."""

import os

import pytest
import torch

from .random_kernels import RandomKernel

SEEDS = range(*map(int, os.environ.get("LOWLAND_TEST_SEEDS", "0:30").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_fused(seed, isa, tmp_path):
    program = RandomKernel(seed)
    program.check(program.load_kernel(tmp_path))


@pytest.mark.parametrize("seed", SEEDS)
def test_plain(seed, tmp_path):
    program = RandomKernel(seed)
    program.check(program.load_kernel(tmp_path), lowering="plain")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("seed", SEEDS)
def test_on_the_gpu(seed, tmp_path):
    program = RandomKernel(seed)
    program.check(program.load_kernel(tmp_path), device="cuda")
