"""Rotations of queries and keys whose angles have already been looked up."""

import torch
from torch import Tensor

from lowland.ops.declaration import operator
from lowland.ops.rows.norms import npu_rms_norm
from lowland.ops.rows.rotary import rotate_heads


@operator(namespace="sgl_kernel_npu", schema=None)
def fused_rope_qk_mqa(
    query: Tensor, key: Tensor, cos_sin: Tensor, rotary_dim: int, is_neox_style: bool
) -> tuple[Tensor, Tensor]:
    """Both are token, head, depth. Each token's row of `cos_sin` holds its cosines and then its sines."""
    query, key = (each.clone(memory_format=torch.contiguous_format) for each in (query, key))
    rotate_heads(query, key, query.shape[-1], cos_sin.unflatten(-1, (2, rotary_dim // 2)), not is_neox_style)
    return query, key


def _normalised(x: Tensor, head_dim: int, eps: float | None, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    """Always a new tensor."""
    if eps is None or weight is None:
        return x.clone(memory_format=torch.contiguous_format)
    heads = npu_rms_norm(x.unflatten(-1, (-1, head_dim)), weight, eps)[0]
    return (heads if bias is None else heads + bias).flatten(-2)


@operator(namespace="sgl_kernel_npu", schema=None)
def split_qkv_rmsnorm_rope(
    input: Tensor,
    sin: Tensor,
    cos: Tensor,
    q_hidden_size: int,
    kv_hidden_size: int,
    head_dim: int,
    eps: float | None = None,
    q_weight: Tensor | None = None,
    k_weight: Tensor | None = None,
    q_bias: Tensor | None = None,
    k_bias: Tensor | None = None,
    is_neox_style: bool = True,
) -> tuple[Tensor, Tensor, Tensor]:
    """With `eps`, each head is normalised before it is rotated. A token's row of `sin` or `cos` repeats its half."""
    query, key, value = input.split((q_hidden_size, kv_hidden_size, kv_hidden_size), -1)
    query, key = _normalised(query, head_dim, eps, q_weight, q_bias), _normalised(key, head_dim, eps, k_weight, k_bias)
    angles = torch.stack([table.flatten(1)[:, : table.shape[-1] // 2] for table in (cos, sin)], 1)
    rotate_heads(query, key, head_dim, angles, not is_neox_style)
    return query, key, value.contiguous()
