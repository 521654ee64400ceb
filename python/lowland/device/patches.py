"""Places in PyTorch's Python code that name the devices they know. Each is left as it was for other devices."""

import functools
import sys
import warnings
from typing import Any

import torch

from lowland.device import shim
from lowland.imports import after_import

_DLPACK_EXTENSION_DEVICE = 12


def _patch_dlpack() -> None:
    original = torch.Tensor.__dlpack_device__

    @functools.wraps(original)
    def dlpack_device(self: torch.Tensor) -> Any:
        return (_DLPACK_EXTENSION_DEVICE, self.device.index) if shim.is_npu(self) else original(self)

    torch.Tensor.__dlpack_device__ = dlpack_device  # type: ignore[method-assign]


def _lacks_triton_for(graph_module: Any) -> bool:
    """`lowland.device.register()` gives the device without the name `triton`, and so does a late `activate()`."""
    from torch.utils._triton import has_triton_package

    if has_triton_package() and "lowland.inductor" in sys.modules:
        return False
    values = (node.meta.get("example_value") for node in graph_module.graph.nodes)
    return any(isinstance(value, torch.Tensor) and value.device.type == shim.label for value in values)


def patch_compile() -> None:
    original = torch._TorchCompileInductorWrapper.__call__

    @functools.wraps(original)
    def compile_graph(self: Any, graph_module: Any, *arguments: Any, **options: Any) -> Any:
        if not _lacks_triton_for(graph_module):
            return original(self, graph_module, *arguments, **options)
        warnings.warn(
            "this graph runs operator by operator: Inductor generates code for this device only if lowland was "
            "activated before PyTorch's compiler was imported",
            stacklevel=1,
        )
        return graph_module.forward

    torch._TorchCompileInductorWrapper.__call__ = compile_graph  # type: ignore[method-assign, assignment]


def _patch_compile_options() -> None:
    """`npu_backend` chooses among Ascend's code generators for Inductor. lowland has one."""
    original = torch._TorchCompileInductorWrapper.apply_options

    @functools.wraps(original)
    def apply_options(self: Any, options: dict[str, Any] | None) -> None:
        original(self, options and {name: value for name, value in options.items() if name != "npu_backend"})

    torch._TorchCompileInductorWrapper.apply_options = apply_options  # type: ignore[method-assign]


def _patch_is_npu(variables: Any) -> None:
    """Dynamo answers `is_cuda` itself, and would end its graph at `is_npu`."""
    variables.TensorVariable.method_attr_is_npu = lambda self, translator: (
        None if self.device is None else variables.ConstantVariable.create(self.device.type == "npu")
    )


def apply() -> None:
    after_import("torch._dynamo.variables.tensor", _patch_is_npu)
    _patch_compile_options()
    _patch_dlpack()
    patch_compile()
