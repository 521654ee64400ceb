"""Run Triton-Ascend kernels and torch_npu programs on ordinary CPUs and NVIDIA GPUs.

PYTEST_DONT_REWRITE: pytest would warn that this package, which holds a plugin, was imported before it started.
"""

from lowland._core import version as __version__
from lowland.activation import activate

__all__ = ["__version__", "activate"]
