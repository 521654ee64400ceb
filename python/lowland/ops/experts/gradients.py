"""The gradients of the experts' routing, for programs that write their own backward pass."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lowland.errors import ArgumentError
from lowland.ops.arguments import check_axes, check_floats, check_indices, check_range, check_shape, not_built
from lowland.ops.declaration import operator
from lowland.ops.experts.combining import npu_moe_token_unpermute
from lowland.ops.experts.routing import rows_or_zeros


@operator()
def npu_moe_token_permute_grad(
    tokens: Tensor, grad_permuted_tokens: Tensor, indices: Tensor, sorted_indices: Tensor, padded_mode: bool = False
) -> Tensor:
    check_axes("tokens", tokens, 2)
    check_axes("indices", indices, 1, 2)
    ones = tokens.new_ones(tokens.shape[0], indices.shape[1:].numel())
    return npu_moe_token_unpermute(grad_permuted_tokens, sorted_indices, ones, padded_mode)


@operator(schema={"return": "(Tensor, Tensor)"})
def npu_moe_token_unpermute_grad(
    permuted_tokens: Tensor,
    grad_unpermuted_tokens: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None = None,
    padded_mode: bool = False,
    restore_shape: Sequence[int] | None = None,
) -> tuple[Tensor, Tensor | None]:
    """The gradients of `permuted_tokens` and `probs`."""
    if padded_mode:
        raise not_built("padded_mode")
    check_floats(permuted_tokens=permuted_tokens)
    check_axes("permuted_tokens", permuted_tokens, 2)
    check_indices("sorted_indices", sorted_indices, 1)
    (rows, width), count = permuted_tokens.shape, sorted_indices.shape[0]
    shares = permuted_tokens.new_ones(count, 1) if probs is None else probs
    if shares.dim() != 2 or shares.numel() != count:
        raise ArgumentError("probs must be a matrix with a value for each index")
    check_shape("grad_unpermuted_tokens", grad_unpermuted_tokens, shares.shape[0], width)
    check_range("sorted_indices", sorted_indices, -1, max(rows, count))
    slope, is_dropped = grad_unpermuted_tokens.float()[:, None], (sorted_indices < 0) | (sorted_indices >= rows)
    spread = (slope * shares[..., None]).flatten(0, 1)
    of_rows = spread.new_zeros(rows + 1, width).index_add(0, sorted_indices.masked_fill(is_dropped, rows), spread)
    of_rows = of_rows[:rows].to(permuted_tokens.dtype)
    if probs is None:
        return of_rows, None
    chosen = rows_or_zeros(permuted_tokens, sorted_indices.masked_fill(is_dropped, -1)).view(*probs.shape, width)
    return of_rows, (slope * chosen).sum(2).to(probs.dtype)


@operator(unbuilt={"int?": "renorm"})
def npu_moe_gating_top_k_backward(
    x_norm: Tensor,
    grad_y: Tensor,
    expertIdx: Tensor,
    *,
    norm_type: int = 0,
    routed_scaling_factor: float = 1.0,
    eps: float = 1e-20,
) -> Tensor:
    """The gradient of x, from the scores and experts that `npu_moe_gating_top_k` returned."""
    if norm_type not in (0, 1):
        raise not_built(f"norm_type {norm_type}")
    check_floats(x_norm=x_norm, grad_y=grad_y)
    check_axes("x_norm", x_norm, 2)
    check_indices("expertIdx", expertIdx, 2)
    for name, tensor in (("grad_y", grad_y), ("expertIdx", expertIdx)):
        check_shape(name, tensor, x_norm.shape[0], expertIdx.shape[1])
    check_range("expertIdx", expertIdx, 0, x_norm.shape[1])
    scores, chosen, slope = x_norm.float(), expertIdx.long(), grad_y.float() * routed_scaling_factor
    if norm_type:
        shares = scores.gather(1, chosen)
        total = shares.sum(1, keepdim=True) + eps
        slope = (slope - (slope * shares).sum(1, keepdim=True) / total) / total
    slope = torch.zeros_like(scores).scatter_add(1, chosen, slope)
    found = slope * (1 - scores) if norm_type else slope - (slope * scores).sum(1, keepdim=True)
    return (scores * found).to(grad_y.dtype)
