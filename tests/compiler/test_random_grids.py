"""Kernels that the passes for speed rewrite agree with NumPy. LOWLAND_TEST_SEEDS=FIRST:END runs others."""

import os

import pytest

from .random_grids import ConstantRows, SharingPrograms, SmallPrograms, Strips, VariableRows, check_rewrite

SEEDS = range(*map(int, os.environ.get("LOWLAND_TEST_SEEDS", "0:9").split(":")))


@pytest.mark.parametrize("kind", [SmallPrograms, SharingPrograms, Strips, ConstantRows, VariableRows])
def test_rewritten_programs_agree_with_numpy(kind, tmp_path, monkeypatch):
    check_rewrite(kind, SEEDS, tmp_path, monkeypatch)
