"""Gated activations."""

import math
from typing import Any

import torch
from torch import Tensor

import lowland.language
from lowland.distributed.errors import ArgumentError
from lowland.jit import jit
from lowland.ops.arguments import check_floats, is_watched

tl: Any = lowland.language

_STEP = 1024


@jit
def _gate_rows(out: Any, halves: Any, width: Any, STEP: tl.constexpr) -> None:
    steps = tl.cdiv(width, STEP)
    row = (tl.program_id(0) // steps).to(tl.int64)
    column = (tl.program_id(0) % steps).to(tl.int64) * STEP + tl.arange(0, STEP)
    inside, gates = column < width, halves + 2 * row * width + column
    gate = tl.load(gates, inside).to(tl.float32)
    other = tl.load(gates + width, inside).to(tl.float32)
    tl.store(out + row * width + column, gate / (1 + tl.exp(-gate)) * other, inside)


def npu_swiglu(self: Tensor, dim: int = -1) -> Tensor:
    """SiLU of the first half along `dim`, times the second half."""
    check_floats("npu_swiglu", self=self)
    shape = list(self.shape)
    if not -len(shape) <= dim < len(shape) or shape[dim] % 2:
        raise ArgumentError(f"npu_swiglu: cannot halve axis {dim} of shape {shape}")
    shape[dim] //= 2
    if 0 in shape or is_watched(self):
        gate, other = self.float().tensor_split(2, dim)
        return (torch.nn.functional.silu(gate) * other).to(self.dtype)
    out, width = self.new_empty(shape), math.prod(shape[dim:])
    _gate_rows[(out.numel() // width * -(-width // _STEP),)](out, self.contiguous(), width, _STEP)
    return out
