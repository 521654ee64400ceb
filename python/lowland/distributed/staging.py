"""Turns a program's tensors into the flat buffers that transports take, copying only where it must."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lowland.device import formats, shim
from lowland.device.tensors import backing, dtype_name
from lowland.distributed.arithmetic import DTYPES, Quantised
from lowland.errors import ArgumentError
from lowland.memory import check_memory
from lowland.tracers import refuse_tracing


def check_tensors(tensors: Sequence[Tensor], one_dtype: bool = True) -> None:
    refuse_tracing()
    first = tensors[0]
    place = first.device.type
    if place not in ("npu", "cpu", "cuda"):
        raise ArgumentError(f"hccl takes npu, CPU and CUDA tensors, not one on {first.device}")
    for tensor in tensors:
        if not shim.has_memory(tensor):
            check_memory("a tensor", tensor)
            kind = "transformed or meta tensor" if type(tensor) is Tensor else type(tensor).__name__
            raise ArgumentError(f"hccl takes tensors with memory of their own, not a {kind}")
        if tensor is not first and tensor.device.type != place:
            raise ArgumentError(f"one call has tensors on {first.device} and on {tensor.device}")
        if one_dtype and tensor.dtype != first.dtype:
            raise ArgumentError(f"one call has tensors of {dtype_name(first.dtype)} and of {dtype_name(tensor.dtype)}")
        if formats.is_offset_internal(tensor):
            raise ArgumentError("For a tensor of internal format, it's storage_offset must be 0")


def held_backing(tensor: Tensor) -> Tensor:
    """As on a card, a program may free an npu tensor once it has started a call on it."""
    return shim.holding_memory(backing(tensor))


def _flat(dense: Tensor) -> Tensor:
    flat = dense.as_strided((dense.numel(),), (1,))
    if flat.dtype in DTYPES:
        return flat
    return flat.view(flat.dtype.to_real() if flat.is_complex() else torch.uint8)


class Staging:
    """One call's buffers. They come from `backing` tensors, and are in host memory if `on_host`."""

    def __init__(self, on_host: bool) -> None:
        self._on_host = on_host
        self._copies_back: list[tuple[Tensor, Tensor]] = []

    def source(self, tensor: Tensor) -> Tensor:
        return _flat(tensor if self._is_usable(tensor) else self._stand_in(tensor).copy_(tensor))

    def target(self, tensor: Tensor, keep_values: bool = False) -> Tensor:
        if self._is_usable(tensor):
            return _flat(tensor)
        stand_in = self._stand_in(tensor)
        self._copies_back.append((tensor, stand_in))
        return _flat(stand_in.copy_(tensor) if keep_values else stand_in)

    def sources(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return [self.source(tensor) for tensor in tensors]

    def targets(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return [self.target(tensor) for tensor in tensors]

    def quantised(self, kind: str, codes: Tensor, scales: Tensor) -> Quantised:
        return Quantised(kind, self.source(codes).view(torch.uint8), self.source(scales))

    def finish(self) -> None:
        if self._copies_back:
            with torch.inference_mode():  # the caller may have been in it, on another thread
                for tensor, stand_in in self._copies_back:
                    check_memory("a tensor of a call in flight", tensor)
                    tensor.copy_(stand_in)

    def _is_usable(self, tensor: Tensor) -> bool:
        check_memory("a tensor of a call in flight", tensor)
        return (
            tensor.is_contiguous()
            and (tensor.is_cpu or not self._on_host)
            and not tensor.is_neg()
            and not tensor.is_conj()
        )

    def _stand_in(self, tensor: Tensor) -> Tensor:
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu" if self._on_host else tensor.device)
