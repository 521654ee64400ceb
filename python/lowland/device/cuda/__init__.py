"""`--cuda`: PyTorch's own `torch.cuda`, over the shim in place of NVIDIA's driver.

torch.cuda is Python code around functions of `torch._C`, which a CPU build lacks and which in a CUDA build need a GPU.
This package supplies those, and the operators that only CUDA has.
"""

import os

import torch

from lowland.device.cuda import graphs, libraries, peers, runtime, streams, tensors

_CUDA_VERSION = "12.8"  # that a CPU build reports


def install() -> None:
    torch._C._has_cuda = True
    torch.version.cuda = torch.version.cuda or _CUDA_VERSION
    major, minor = map(int, torch.version.cuda.split(".")[:2])
    vars(torch._C).update(_cuda_getCompiledVersion=lambda: 1000 * major + 10 * minor)
    # Unasked, PyTorch and transformers would swap some operators for machine code that needs a real GPU.
    os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")
    os.environ.setdefault("USE_HUB_KERNELS", "0")
    for part in (runtime, streams, graphs, tensors, peers, libraries):
        part.install()
