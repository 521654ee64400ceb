"""The gradients of products of floats that span ranks. Every rank must run the backward pass."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lowland.ops.arguments import FLOATS
from lowland.ops.autocast import matmul


def _are_floats(x1: Tensor, x2: Tensor) -> bool:
    return x1.dtype in FLOATS and x2.dtype is x1.dtype


def _of_weights(rows: Tensor, slope: Tensor, x2: Tensor, bias: Tensor | None) -> dict[str, Tensor | None]:
    rows, slope = rows.flatten(0, -2), slope.flatten(0, -2)
    return {
        "x2": matmul(rows.T, slope) if x2.requires_grad else None,
        "bias": None if bias is None else slope.sum(0, dtype=torch.float32),
    }


def of_all_reduce(
    slopes: Sequence[Tensor],
    x1: Tensor,
    x2: Tensor,
    bias: Tensor | None = None,
    x3: Tensor | None = None,
    **others: Any,
) -> dict[str, Any]:
    """As in a row-parallel layer, the ranks hold copies of one result and of its gradient. So nothing is sent."""
    if not _are_floats(x1, x2):
        return {}
    slope = slopes[0].to(x1.dtype)
    return {"x1": matmul(slope, x2.T), "x3": None if x3 is None else slopes[0], **_of_weights(x1, slope, x2, bias)}


def of_all_gather(
    slopes: Sequence[Tensor],
    x1: Tensor,
    x2: Tensor,
    hcom: str,
    world_size: int,
    bias: Tensor | None = None,
    gather_output: bool = True,
    **others: Any,
) -> dict[str, Any]:
    """The rows are gathered again, so that no rank has to keep them all."""
    if not _are_floats(x1, x2):
        return {}
    slope, npu = slopes[0].to(x1.dtype), torch.ops.npu
    of_x1 = npu.npu_mm_reduce_scatter_base(slope, x2.T, hcom, world_size)
    if gather_output:
        identity = torch.eye(len(x2), dtype=x1.dtype, device=x1.device)
        of_x1 += npu.npu_mm_reduce_scatter_base(slopes[1], identity, hcom, world_size)
    return {"x1": of_x1, **_of_weights(npu.npu_all_gather_base_mm(x1, x2[:, :0], hcom, world_size)[1], slope, x2, bias)}


def of_reduce_scatter(
    slopes: Sequence[Tensor],
    x1: Tensor,
    x2: Tensor,
    hcom: str,
    world_size: int,
    bias: Tensor | None = None,
    **others: Any,
) -> dict[str, Any]:
    if not _are_floats(x1, x2):
        return {}
    of_x1, slope = torch.ops.npu.npu_all_gather_base_mm(slopes[0].to(x1.dtype), x2.T, hcom, world_size)
    return {"x1": of_x1, **_of_weights(x1, slope, x2, bias)}
