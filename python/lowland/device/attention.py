"""CUDA's flash attention for npu tensors, through the operator that PyTorch leaves to outside devices."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_HEAD_MULTIPLE = 8


def _padded(*tensors: Tensor) -> tuple[Tensor, ...]:
    missing = -tensors[0].shape[-1] % _HEAD_MULTIPLE
    return tuple(torch.constant_pad_nd(tensor, (0, missing)) for tensor in tensors) if missing else tensors


def _cut(tensor: Tensor, width: int) -> Tensor:
    return tensor if tensor.shape[-1] == width else tensor[..., :width].clone()


def _forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None = None,
    *options: Any,
    scale: float | None = None,
) -> tuple[Any, ...]:
    if bias is not None:
        raise NotImplementedError("flash attention takes no mask")
    width = query.shape[-1]
    output, *rest = torch.ops.aten._scaled_dot_product_flash_attention.default(
        *_padded(query, key, value), *options, scale=width**-0.5 if scale is None else scale
    )
    return _cut(output, width), *rest


def _backward(
    gradient: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: None,
    wanted: list[bool],
    output: Tensor,
    *saved: Any,
    scale: float | None = None,
) -> tuple[Tensor | None, ...]:
    width = query.shape[-1]
    gradients = torch.ops.aten._scaled_dot_product_flash_attention_backward.default(
        *_padded(gradient, query, key, value, output), *saved, scale=width**-0.5 if scale is None else scale
    )
    return *(_cut(each, width) for each in gradients), None


KERNELS: dict[str, Callable[..., Any]] = {
    "_scaled_dot_product_fused_attention_overrideable": _forward,
    "_scaled_dot_product_fused_attention_overrideable_backward": _backward,
}
