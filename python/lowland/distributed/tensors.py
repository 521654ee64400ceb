"""Which tensors and reductions a group takes, and how the C library sees them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lowland.check.watch import has_ascend_limits
from lowland.device import formats, shim
from lowland.device.tensors import dtype_name
from lowland.distributed.arithmetic import DTYPES, Reduction, check_reducible, reduction_of
from lowland.errors import ArgumentError
from lowland.memory import check_memory
from lowland.tracers import never_compiled, refuse_tracing


def check_tensors(tensors: Sequence[Tensor], one_dtype: bool = True) -> None:
    refuse_tracing()
    first = tensors[0]
    place = first.device.type
    if place not in ("npu", "cpu", "cuda"):
        raise ArgumentError(f"a collective takes npu, CPU and CUDA tensors, not one on {first.device}")
    for tensor in tensors:
        if not shim.has_memory(tensor):
            check_memory("a tensor", tensor)
            kind = "transformed or meta tensor" if type(tensor) is Tensor else type(tensor).__name__
            raise ArgumentError(f"a collective takes tensors with memory of their own, not a {kind}")
        if tensor is not first and tensor.device.type != place:
            raise ArgumentError(f"one call has tensors on {first.device} and on {tensor.device}")
        if one_dtype and tensor.dtype != first.dtype:
            raise ArgumentError(f"one call has tensors of {dtype_name(first.dtype)} and of {dtype_name(tensor.dtype)}")
        if formats.is_offset_internal(tensor):
            raise ArgumentError("For a tensor of internal format, it's storage_offset must be 0")


def carrier(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which the elements travel: complex numbers as pairs, and what the C library lacks as bytes."""
    return dtype if dtype in DTYPES else dtype.to_real() if dtype.is_complex else torch.uint8


@has_ascend_limits
def _tensors(*tensors: Tensor) -> None:
    check_tensors(tensors)


@has_ascend_limits
def _reduction(op: int, tensor: Tensor) -> Reduction:
    reduction = reduction_of(op)
    if tensor.is_complex() and reduction.name not in ("SUM", "AVG", "PREMUL_SUM"):
        raise NotImplementedError(f"cannot reduce complex numbers with {reduction.name}")
    check_reducible(tensor.dtype.to_real(), reduction)
    return reduction


@never_compiled
def encoding_of(tensors: Sequence[Tensor], op: int) -> tuple[int, int, int]:
    """Checks a call's tensors and its ReduceOp, or -1. Returns an Encoding of src/torch/backend.h."""
    _tensors(*tensors)
    dtype = tensors[0].dtype
    return (
        DTYPES[carrier(dtype)],
        dtype.itemsize // carrier(dtype).itemsize,
        0 if op < 0 else _reduction(op, tensors[0]).code,
    )
