"""Run Triton-Ascend kernels and torch_npu programs on ordinary CPUs and NVIDIA GPUs."""

from lowland._core import version as __version__
from lowland.activation import activate

__all__ = ["__version__", "activate"]
