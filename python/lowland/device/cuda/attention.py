"""CUDA's fused attention operators, by the CPU's one. src/torch/routes.cpp chooses among them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_forward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
_backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default
_ROW_MULTIPLE = 32  # of the efficient kernel's log-sum-exp
_ONLY_THROUGH_FUNCTION = "with lowland's --cuda, {} only through torch.nn.functional.scaled_dot_product_attention"


def _refuse_dropout(probability: float) -> None:
    if probability:
        raise NotImplementedError(_ONLY_THROUGH_FUNCTION.format("attention has dropout"))


def _flash_mask(query: Tensor, key: Tensor, is_causal: bool) -> tuple[bool, Tensor | None]:
    """Flash attention puts the causal mask's corner at the last query and key, and the CPU's kernel at the first."""
    queries, keys = query.shape[-2], key.shape[-2]
    if not is_causal or queries == keys:
        return is_causal, None
    return False, query.new_full((queries, keys), -torch.inf).triu_(keys - queries + 1)


def _flash(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    scale: float | None = None,
) -> tuple[Any, ...]:
    _refuse_dropout(dropout)
    is_causal, mask = _flash_mask(query, key, is_causal)
    output, sums = _forward(query, key, value, 0.0, is_causal, attn_mask=mask, scale=scale)
    state, unused = (query.new_zeros(shape, dtype=torch.int64).view(torch.uint64) for shape in ((2,), ()))
    return output, sums.contiguous(), None, None, query.shape[-2], key.shape[-2], state, unused, query.new_empty(0)


def _flash_backward(gradient: Tensor, *saved: Any, scale: float | None = None) -> tuple[Tensor, ...]:
    query, key, value, output, sums, _, _, _, _, dropout, is_causal, _, _ = saved
    _refuse_dropout(dropout)
    is_causal, mask = _flash_mask(query, key, is_causal)
    return _backward(gradient, query, key, value, output, sums, 0.0, is_causal, attn_mask=mask, scale=scale)


def _efficient(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    compute_log_sumexp: bool,
    dropout: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    _refuse_dropout(dropout)
    output, sums = _forward(query, key, value, 0.0, is_causal, attn_mask=bias, scale=scale)
    rows = sums.shape[-1]
    sums = torch.constant_pad_nd(sums, (0, -rows % _ROW_MULTIPLE if compute_log_sumexp else -rows))
    return output, sums.contiguous(), *(torch.zeros((), dtype=torch.int64, device="cpu") for _ in range(2))


def _efficient_backward(
    gradient: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    output: Tensor,
    sums: Tensor,
    seed: Tensor,
    offset: Tensor,
    dropout: float,
    wanted: list[bool],
    is_causal: bool = False,
    scale: float | None = None,
) -> tuple[Tensor | None, ...]:
    _refuse_dropout(dropout)
    if wanted[3]:
        raise NotImplementedError(_ONLY_THROUGH_FUNCTION.format("a mask gets a gradient"))
    sums = sums[..., : query.shape[-2]]
    return *_backward(gradient, query, key, value, output, sums, 0.0, is_causal, attn_mask=bias, scale=scale), None


KERNELS: dict[str, Callable[..., Any]] = {
    "_scaled_dot_product_flash_attention": _flash,
    "_scaled_dot_product_flash_attention_backward": _flash_backward,
    "_scaled_dot_product_efficient_attention": _efficient,
    "_scaled_dot_product_efficient_attention_backward": _efficient_backward,
}
