"""`--cuda`: PyTorch's own `torch.cuda`, over the shim in place of NVIDIA's driver.

torch.cuda is Python code around functions of `torch._C`, which a CPU build lacks and which in a CUDA build need a GPU.
This package supplies those, and the operators that only CUDA has.
"""

import os

import torch

from lowland.device.cuda import libraries, runtime, streams, tensors

_CUDA_VERSION = "12.8"  # that a CPU build reports


def install() -> None:
    torch._C._has_cuda = True
    torch.version.cuda = torch.version.cuda or _CUDA_VERSION
    # PyTorch would put kernels for particular GPUs, in CuTe and other languages, over some operators.
    os.environ["TORCH_DISABLE_NATIVE_JIT"] = "1"
    for part in (runtime, streams, tensors, libraries):
        part.install()
