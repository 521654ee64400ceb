"""Random kernels agree with NumPy, with tiles large enough for vectors and several warps.

LOWLAND_TEST_SEEDS=FIRST:END runs others.
"""

import functools
import os

import pytest

from ..compiler import random_kernels
from ..compiler.random_features import FeatureKernel
from ..compiler.random_grids import ConstantRows, ReadingLoops, SmallPrograms, check_rewrite

SEEDS = range(*map(int, os.environ.get("LOWLAND_TEST_SEEDS", "0:12").split(":")))


class OnGpu:
    def __init__(self, gpu, kernel):
        self.gpu, self.kernel, self.src = gpu, kernel, kernel.src

    def __getitem__(self, grid):
        return functools.partial(self.gpu.launch, self.kernel, grid)


@pytest.mark.parametrize("seed", SEEDS)
def test_agrees_with_numpy(gpu, seed, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_F32_DEFAULT", "ieee")
    if seed % 2:
        monkeypatch.setattr(random_kernels, "LENGTHS", [1, 2, 3, 4, 8, 8, 16, 16, 24, 32, 64, 64, 96, 256, 1000, 1024])
        monkeypatch.setattr(random_kernels, "LARGEST_TILE", 4096)
    program = random_kernels.RandomKernel(seed)
    program.check(OnGpu(gpu, program.load_kernel(tmp_path)), num_warps=[1, 32, None][seed % 3])


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_rarer_features_agree_with_numpy(gpu, seed, tmp_path):
    program = FeatureKernel(seed)
    program.check(OnGpu(gpu, program.load_kernel(tmp_path)))


@pytest.mark.parametrize("kind", [SmallPrograms, ConstantRows, ReadingLoops])
def test_rewritten_programs_agree_with_numpy(gpu, kind, tmp_path, monkeypatch):
    check_rewrite(kind, SEEDS[::2], tmp_path, monkeypatch, lambda kernel: OnGpu(gpu, kernel))
