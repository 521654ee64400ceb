"""The `npu` device of PyTorch. Importing this package neither imports PyTorch nor registers anything."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

from lowland.device import shim
from lowland.device.settings import Soc, backend, device_count, soc

if TYPE_CHECKING:
    import torch

__all__ = ["Soc", "as_backing", "as_npu", "backend", "backing_device", "device_count", "register", "soc"]

_T = TypeVar("_T")


def register() -> None:
    """Give PyTorch the `npu` device and `torch.npu`, as `import torch_npu` does. The back end is chosen later."""
    import torch  # noqa: F401  (first, because importing it may call this function)

    from lowland.device import registration

    registration.register()


def backing_device(index: int | None = None) -> torch.device:
    """The device that holds the memory of `npu:index`, by default the current one."""
    import torch

    if backend() == "cpu":
        return torch.device("cpu")
    return torch.device("cuda", (shim.current_device() if index is None else index) % torch.cuda.device_count())


def as_backing(tensor: _T) -> _T:
    """The memory of an npu tensor as a CPU or CUDA tensor. Anything else is returned as it is."""
    return shim.as_backing(tensor)


def as_npu(tensor: torch.Tensor, index: int | None = None) -> torch.Tensor:
    """The memory of a tensor on the backing device as a tensor on `npu:index`, without its autograd history."""
    if tensor.device.type == shim.label and index in (None, tensor.device.index):
        return tensor
    if not shim.started():
        register()
    return shim.as_npu(shim.as_backing(tensor), shim.current_device() if index is None else index, False)
