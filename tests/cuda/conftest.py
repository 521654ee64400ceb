"""Tests that take `gpu` run on a real GPU where PyTorch has one. test_emulated.py runs them again on the host."""

import os
import subprocess
from pathlib import Path

import pytest
import torch

from lowland._core import cuda
from lowland.jit.arguments import Memory

EMULATED = "EMULATED_ARCH" in os.environ


class Gpu:
    """Launches kernels on tensors that live on the host. Views keep their offsets, and go on sharing storage."""

    emulated = EMULATED

    def launch(self, kernel, grid, *arguments, **options):
        tensors = [each for each in arguments if isinstance(each, torch.Tensor)]
        storages = {each.untyped_storage().data_ptr(): self.bytes_of(each) for each in tensors}
        copies = {address: whole if EMULATED else whole.cuda() for address, whole in storages.items()}

        def moved(value):
            if not isinstance(value, torch.Tensor):
                return value
            start = value.untyped_storage().data_ptr()
            return Memory(copies[start].data_ptr() + value.data_ptr() - start, value.dtype, "cuda:0")

        try:
            compiled = kernel[grid](*map(moved, arguments), **options)
        finally:
            for address, whole in storages.items():
                whole.copy_(copies[address])
        if "EMULATED_SOURCES" in os.environ:
            Path(os.environ["EMULATED_SOURCES"], f"{compiled.hash}.cu").write_text(compiled.source)
        return compiled

    @staticmethod
    def bytes_of(tensor):
        return torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())

    def agree(self, kernel, grid, *arguments, tolerance=0.0, **options):
        """Checks every tensor, and the memory around it, against the CPU's plain lowering."""
        twins = {}

        def twin(value):
            if not isinstance(value, torch.Tensor):
                return value
            storage = twins.setdefault(value.untyped_storage().data_ptr(), value.untyped_storage().clone())
            return value.new_empty(0).set_(storage, value.storage_offset(), value.shape, value.stride())

        expected = [twin(each) for each in arguments]
        kernel[grid](*expected, lowering="plain", **options)
        compiled = self.launch(kernel, grid, *arguments, **options)
        for got, want in zip(arguments, expected, strict=True):
            if isinstance(got, torch.Tensor):
                got, want = (self.bytes_of(each).view(each.dtype) for each in (got, want))
                if got.is_floating_point():
                    got, want = got.double(), want.double()
                torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance, equal_nan=True)
        return compiled


@pytest.fixture
def gpu():
    if not EMULATED and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    torch.manual_seed(0)
    return Gpu()


@pytest.fixture
def real_gpu(gpu):
    if gpu.emulated:
        pytest.skip("needs PyTorch on a GPU")
    return gpu


@pytest.fixture(scope="session")
def nvrtc_path():
    try:
        return cuda.nvrtc()[0]
    except NotImplementedError as missing:
        pytest.skip(str(missing))


@pytest.fixture(scope="session")
def emulator(tmp_path_factory):
    """The environment of a process whose GPU is emulated."""
    folder, built = Path(__file__).parent / "emulator", tmp_path_factory.mktemp("emulator") / "libcuda.so.1"
    flags = ["-shared", "-fPIC", "-O1", "-D_GNU_SOURCE", f'-DEMULATOR_FOLDER="{folder}"', "-Wl,-soname,libcuda.so.1"]
    includes = [f"-I{folder.parents[2] / name}" for name in ("src", "include")]
    subprocess.run(["cc", *flags, *includes, *folder.glob("*.c"), "-o", built, "-ldl"], check=True)
    return os.environ | {
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(built.parent), os.environ.get("LD_LIBRARY_PATH")])),
        "LOWLAND_NVRTC": str(built),
        "TRITON_CACHE_DIR": str(built.parent / "cache"),
        "EMULATED_ARCH": "90",
    }


def seeds(usual):
    """LOWLAND_TEST_SEEDS=FIRST:END runs others."""
    return pytest.mark.parametrize("seed", range(*map(int, os.environ.get("LOWLAND_TEST_SEEDS", usual).split(":"))))
