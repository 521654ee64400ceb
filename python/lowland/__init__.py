"""Run Triton-Ascend kernels and torch_npu programs on ordinary CPUs and NVIDIA GPUs.

PYTEST_DONT_REWRITE: pytest would warn that this package, which holds a plugin, was imported before it started.
"""

import importlib
import os

from lowland._core import version as __version__
from lowland.activation import activate
from lowland.imports import after_import

__all__ = ["__version__", "activate"]

if os.environ.get("LOWLAND_CHECK_SETTINGS"):  # `lowland check` takes over the launches, once there can be any
    after_import("lowland.jit", lambda _: importlib.import_module("lowland.check.launches"))
