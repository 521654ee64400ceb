"""Places in PyTorch's Python code that name the devices they know. Each is left as it was for other devices."""

import functools
import importlib.util
import warnings
from pathlib import Path
from typing import Any

import torch

from lowland.device import shim

_DLPACK_EXTENSION_DEVICE = 12


def _patch_dlpack() -> None:
    original = torch.Tensor.__dlpack_device__

    @functools.wraps(original)
    def dlpack_device(self: torch.Tensor) -> Any:
        return (_DLPACK_EXTENSION_DEVICE, self.device.index) if shim.is_npu(self) else original(self)

    torch.Tensor.__dlpack_device__ = dlpack_device  # type: ignore[method-assign]


def _why_inductor_cannot(graph_module: Any) -> str | None:
    values = (node.meta.get("example_value") for node in graph_module.graph.nodes)
    kinds = {value.device.type for value in values if isinstance(value, torch.Tensor)}
    if "npu" in kinds:
        return "Inductor generates no code for npu tensors"
    # Where there is a GPU, PyTorch traces through a launch even on CPU tensors.
    launches = any(str(node.target).startswith("triton_kernel_wrapper") for node in graph_module.graph.nodes)
    triton = importlib.util.find_spec("triton") if launches or "cuda" in kinds else None
    if triton and Path(triton.origin or "").is_relative_to(Path(__file__).parents[1]):
        return "Inductor needs upstream Triton for CUDA tensors and for kernels, and lowland has taken its name"
    return None


def _patch_inductor() -> None:
    original = torch._TorchCompileInductorWrapper.__call__

    @functools.wraps(original)
    def compile_graph(self: Any, graph_module: Any, *arguments: Any, **options: Any) -> Any:
        if not (cause := _why_inductor_cannot(graph_module)):
            return original(self, graph_module, *arguments, **options)
        warnings.warn(f"{cause}: this graph runs operator by operator", stacklevel=1)
        return graph_module.forward

    torch._TorchCompileInductorWrapper.__call__ = compile_graph  # type: ignore[method-assign, assignment]


def apply() -> None:
    _patch_dlpack()
    _patch_inductor()
