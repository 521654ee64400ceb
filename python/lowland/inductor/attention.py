"""Attention of `npu` tensors on a GPU, as one operator of a graph. Which fused kernel fits can be told only of real
tensors, so tracing would take PyTorch's unfused one, which holds all the scores."""

import functools
from typing import Any

import torch
from torch import Tensor

from lowland import device
from lowland.inductor.layouts import with_strides

_ATTENTION = torch.ops.aten.scaled_dot_product_attention.default


def _result_like(query: Tensor, key: Tensor, value: Tensor, *options: Any) -> Tensor:
    """With the heads inside the positions, as the fused kernels give it."""
    batch, heads, length, _ = query.shape
    return query.new_empty(batch, length, heads, value.shape[-1]).transpose(1, 2)


def _gradients_like(gradient: Tensor, query: Tensor, key: Tensor, value: Tensor, *options: Any) -> list[Tensor]:
    return [torch.empty_like(each) for each in (query, key, value)]


@torch.library.custom_op("lowland::attention", mutates_args=())
def attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, is_causal: bool, scale: float | None, gqa: bool
) -> Tensor:
    result = _ATTENTION(query, key, value, mask, 0.0, is_causal, scale=scale, enable_gqa=gqa)
    return with_strides(result, _result_like(query.to("meta"), key, value).stride())


@torch.library.custom_op("lowland::attention_backward", mutates_args=())
def attention_backward(
    gradient: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    scale: float | None,
    gqa: bool,
) -> list[Tensor]:
    """Runs the forward pass again, since what each fused kernel saves is its own."""
    with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.AutogradFunctionality, False), torch.enable_grad():
        inputs = [each.detach().requires_grad_() for each in (query, key, value)]
        result = _ATTENTION(*inputs, mask, 0.0, is_causal, scale=scale, enable_gqa=gqa)
        gradients = torch.autograd.grad(result, inputs, gradient)
    layouts = (torch.empty_like(each, device="meta").stride() for each in inputs)
    return list(map(with_strides, gradients, layouts))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.options = inputs[4:]


def _differentiate(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    return *attention_backward(gradient, *ctx.saved_tensors, *ctx.options), None, None, None, None


attention.register_fake(_result_like)
attention_backward.register_fake(_gradients_like)
attention.register_autograd(_differentiate, setup_context=_save)


def _traced(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    is_plain = query.ndim == key.ndim == value.ndim == 4 and not dropout_p and not isinstance(scale, torch.SymFloat)
    is_plain = is_plain and query.shape[0] == key.shape[0] == value.shape[0] and query.shape[1] >= key.shape[1]
    if is_plain and not (attn_mask is not None and attn_mask.requires_grad):
        return attention(query, key, value, attn_mask, is_causal, scale, enable_gqa)
    return _ATTENTION.decompose(query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa)


def keep_whole(inductor: Any) -> None:
    """Only tracing looks at an operator's kernels in Python. What backs the device is known once a graph has come."""
    original, key = inductor.compile_fx, torch._C.DispatchKey.AutogradPrivateUse1

    @functools.wraps(original)
    def compile_fx(*arguments: Any, **keywords: Any) -> Any:
        if device.shim.started() and device.backend() == "cuda" and key not in _ATTENTION.py_kernels:
            _ATTENTION.py_impl(key)(_traced)
        return original(*arguments, **keywords)

    inductor.compile_fx = compile_fx
