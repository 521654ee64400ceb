"""The gradients of products of floats that span ranks. Every rank must run the backward pass."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lowland.group_names import find_backend
from lowland.ops.arguments import FLOATS, not_built
from lowland.ops.autocast import matmul
from lowland.ops.collectives import calls


def _has_gradient(x1: Tensor, x2: Tensor) -> bool:
    if torch.is_grad_enabled():
        raise not_built("a second derivative of a product that spans ranks")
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
    if not _has_gradient(x1, x2):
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
    if not _has_gradient(x1, x2):
        return {}
    slope, backend = slopes[0].to(x1.dtype), find_backend(hcom, world_size)
    of_rows = matmul(slope.float(), x2.float().T)
    of_x1 = calls.own_rows_summed(backend, of_rows + slopes[1] if gather_output else of_rows)
    return {"x1": of_x1, **_of_weights(calls.gathered(backend, x1.contiguous()), slope, x2, bias)}


def of_reduce_scatter(
    slopes: Sequence[Tensor],
    x1: Tensor,
    x2: Tensor,
    hcom: str,
    world_size: int,
    bias: Tensor | None = None,
    **others: Any,
) -> dict[str, Any]:
    if not _has_gradient(x1, x2):
        return {}
    slope = calls.gathered(find_backend(hcom, world_size), slopes[0].to(x1.dtype).contiguous())
    return {"x1": matmul(slope, x2.T), **_of_weights(x1, slope, x2, bias)}
