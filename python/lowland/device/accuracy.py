"""Operators on 16-bit floats that accumulate in float32 and round once, where the backing's own kernels do not."""

from typing import Any

import torch

from lowland.device.dispatcher import Diversion

HALVES = [torch.float16, torch.bfloat16]


def in_float32(operator: torch._ops.OpOverload, *arguments: Any, **options: Any) -> Any:
    half = arguments[0].dtype
    is_float = [isinstance(each, torch.Tensor) and each.is_floating_point() for each in arguments]
    pairs = list(zip(arguments, is_float, strict=True))
    if options.get("dtype") not in (None, half) or any(floating and each.dtype is not half for each, floating in pairs):
        return operator(*arguments, **options)
    options.pop("dtype", None)
    results = operator(*(each.float() if floating else each for each, floating in pairs), **options)
    if isinstance(results, torch.Tensor):
        return results.to(half)
    return tuple(None if each is None else each.to(half) for each in results)


DIVERSIONS = [
    Diversion(
        "_log_softmax embedding_dense_backward native_layer_norm_backward nll_loss_forward "
        "nll_loss2d_forward prod prod.dim_int rsqrt",
        HALVES,
        in_float32,
        "cpu",
    ),
    Diversion("cumsum cumprod", HALVES, in_float32, "cuda"),
]
