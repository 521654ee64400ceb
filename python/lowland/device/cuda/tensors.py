"""Storages and the legacy tensor classes, for which PyTorch's C++ goes to CUDA's allocator directly or refuses."""

from typing import Any

import torch

from lowland.device import shim
from lowland.device.npu.tensor_types import tensor_types

_TENSOR_TYPES = tensor_types("cuda")
_set_default_tensor_type = torch._C._set_default_tensor_type


def _new_storage(kind: type, *arguments: Any, **keywords: Any) -> Any:
    device = keywords.get("device")
    if device is None or torch.device(device).type != "cuda":
        return torch._C.StorageBase.__new__(kind, *arguments, **keywords)
    (contents,) = arguments or (0,)
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        make = torch.empty if isinstance(contents, int) else torch.tensor
        return make(contents, dtype=torch.uint8, device=device).untyped_storage()


def _resize_storage(storage: torch.UntypedStorage, size: int) -> Any:
    if storage.device.type != "cuda":
        return torch._C.StorageBase.resize_(storage, size)  # type: ignore[attr-defined]
    if size < 0:
        raise ValueError(f"a storage cannot have {size} bytes")
    shim.resize_storage(storage, size)
    return storage


def _set_default_type(kind: Any) -> None:
    is_cuda = kind in _TENSOR_TYPES.values()
    if is_cuda or torch.get_default_device().type == "cuda":
        torch.set_default_device("cuda" if is_cuda else None)
    _set_default_tensor_type(getattr(torch, kind.__name__.rpartition(".")[2]) if is_cuda else kind)


def install() -> None:
    torch.UntypedStorage.__new__ = staticmethod(_new_storage)  # type: ignore[assignment, method-assign]
    torch.UntypedStorage.resize_ = _resize_storage  # type: ignore[assignment, method-assign]
    vars(torch.cuda).update(_TENSOR_TYPES)
    vars(torch._C).update(_set_default_tensor_type=_set_default_type)
