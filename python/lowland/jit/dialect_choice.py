"""Whose dialect a kernel gets. An `npu` tensor does not settle it, since portable programs get those too."""

import functools
import linecache
import re
import sys
import types
from collections.abc import Mapping
from typing import Any

from lowland.device.settings import Gpu, simulated_gpu
from lowland.language.dialects import ASCEND, UPSTREAM, Dialect
from lowland.settings import is_switched_on

_ASCENDS_MODULES = (
    "torch_npu.",
    "triton.backends.ascend.",
    "triton.extension.",
    "triton.language.extra.ascend.",
    "triton.language.extra.cann.",
)
_NAMES_THE_DEVICE = re.compile(r"""^[^#\n]*(\.npu\(|([(,]|(?<![=!])=) *f?["']npu[:"'])""", re.MULTILINE)
_TRANSFER = "torch_npu.contrib.transfer_to_npu"
# The device multiplies fp32 in full whoever asks, which upstream allows.
_UPSTREAM_ON_NPU = UPSTREAM._replace(dot_defaults_to_tf32=ASCEND.dot_defaults_to_tf32)


def _imports_ascend(names: Mapping[str, Any]) -> bool:
    modules = (value for value in list(names.values()) if type(value) is types.ModuleType)
    return any(f"{module.__name__}.".startswith(_ASCENDS_MODULES) for module in modules)


@functools.lru_cache(maxsize=256)
def _names_the_device(file: str) -> bool:
    return bool(_NAMES_THE_DEVICE.search("".join(linecache.getlines(file))))


@functools.lru_cache(maxsize=64)
def _package_imports_ascend(package: str, modules_loaded: int) -> bool:
    members = (module for name, module in list(sys.modules.items()) if name.partition(".")[0] == package)
    return any(_imports_ascend(vars(module)) for module in members if type(module) is types.ModuleType)


def asks_for_ascend(kernel_globals: Mapping[str, Any]) -> bool:
    """That `torch_npu` is loaded says nothing, since `import torch` loads it: the program's own code must ask."""
    if _TRANSFER in sys.modules:
        return False
    for names in (kernel_globals, getattr(sys.modules.get("__main__"), "__dict__", {})):
        if _imports_ascend(names) or _names_the_device(str(names.get("__file__", ""))):
            return True
    return _package_imports_ascend(str(kernel_globals.get("__name__")).partition(".")[0], len(sys.modules))


def dialect_on_npu(kernel_globals: Mapping[str, Any]) -> Dialect:
    return ASCEND if asks_for_ascend(kernel_globals) else _UPSTREAM_ON_NPU


def strict_gpu() -> Gpu | None:
    """The GPU for which what upstream refuses is refused."""
    gpu = simulated_gpu()
    return gpu if gpu and is_switched_on("LOWLAND_CUDA_STRICT", True) else None


def is_users(kernel_globals: Mapping[str, Any]) -> bool:
    """lowland's kernels are not for upstream, and those of PyTorch's compiler are for the release that it pins."""
    return str(kernel_globals.get("__name__")).partition(".")[0] not in ("lowland", "torch")


def dialect_elsewhere(kernel_globals: Mapping[str, Any], cuda_arch: int) -> Dialect:
    gpu = strict_gpu() if is_users(kernel_globals) else None
    return UPSTREAM._replace(refuses_for=cuda_arch or gpu.capability) if gpu else UPSTREAM
