import pytest

from lowland._core import cpu

INSTRUCTION_SETS = ["portable", "avx2", "avx512"]


@pytest.fixture(params=INSTRUCTION_SETS[: INSTRUCTION_SETS.index(cpu.isa()) + 1])
def isa(request, monkeypatch):
    """Each instruction set that this processor runs. Define the kernel inside the test, so that it compiles afresh."""
    monkeypatch.setenv("LOWLAND_ISA", request.param)
    return request.param
