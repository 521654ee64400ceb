"""Runs the GPU tests without a GPU: once on the emulator for their results, and through NVRTC for a cubin."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lowland._core import cuda

HERE = Path(__file__).parent
EVERYTHING = ["test_memory.py", "test_whole_tiles.py", "test_atomics.py", "test_products.py", "test_launches.py"]
EVERYTHING += ["test_streams.py", "test_arithmetic.py", "test_random_kernels.py"]


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("arch", "tests"),
    [
        (90, EVERYTHING),
        (86, ["test_products.py", "-k", "attention or loops or dtype0 or dtype8"]),
        (75, ["test_products.py", "test_memory.py", "-k", "(matmul and dtype4) or integers_wrap"]),
    ],
    ids=["hopper", "ampere", "turing"],
)
@pytest.mark.needs("c++")
def test_kernels_are_right_and_compile(emulator, nvrtc_path, tmp_path, arch, tests):
    environment = emulator | {"EMULATED_ARCH": str(arch), "EMULATED_SOURCES": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", *tests]
    run = subprocess.run(command, cwd=HERE, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    with ThreadPoolExecutor(2) as pool:
        cubins = list(pool.map(lambda source: cuda.cubin(source.read_text(), arch), tmp_path.glob("*.cu")))
    assert cubins and all(cubin.startswith(b"\x7fELF") for cubin in cubins)
