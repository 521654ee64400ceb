"""Checking changes no result, and finds nothing out of bounds in random kernels that stay inside their memory."""

import os

import pytest

from ..compiler.random_features import FeatureKernel
from ..compiler.random_kernels import RandomKernel

SEEDS = range(*map(int, os.environ.get("LOWLAND_TEST_SEEDS", "0:3").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_same_results(seed, check, tmp_path):
    findings = check(races=seed % 2 == 0, nan=seed % 4 == 1, soc="Ascend910B" if seed % 4 == 2 else None)
    program = (FeatureKernel if seed % 3 else RandomKernel)(seed)
    program.check(program.load_kernel(tmp_path))
    assert not {each.kind for each in findings()} & {"out-of-bounds", "wild-pointer", "race"}
