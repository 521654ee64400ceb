"""Operators that only CUDA has, or that take other arguments there than on the CPU."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lowland.device.cuda import attention, batch_norm, scaled
from lowland.device.dispatcher import Diversion, implement, implement_composite, overload
from lowland.device.lenient import histogram

_PRODUCTS = "mm", "bmm", "addmm", "baddbmm"
_LIBRARY_QUESTIONS = "_use_cudnn_ctc_loss _use_cudnn_ctc_loss.Tensor _use_miopen_ctc_loss _use_miopen_ctc_loss.Tensor"
_INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]


def _product_as(name: str, *arguments: Any, out: Tensor | None = None, **factors: Any) -> Tensor:
    """A product with `out_dtype`, which is the inputs' own or, for 16-bit floats, float32."""
    *tensors, dtype = arguments
    left, right = tensors[-2:]
    widens = dtype is torch.float32 and left.dtype in (torch.float16, torch.bfloat16)
    if left.dtype is not right.dtype or not (dtype is left.dtype or widens):
        raise RuntimeError(f"{name}: out_dtype cannot be {dtype} for inputs of {left.dtype} and {right.dtype}")
    return getattr(torch, name)(*(each.to(dtype) for each in tensors), **factors, out=out)


def _refuse_integers(operator: torch._ops.OpOverload, first: Tensor, *arguments: Any, **keywords: Any) -> None:
    raise NotImplementedError(f"{operator._opname} is not implemented for {first.dtype} on CUDA")


def _softmax(operator: torch._ops.OpOverload, halves: Tensor, dim: int, half_to_float: bool) -> Tensor:
    result = operator(halves.float(), dim, False)
    return result if half_to_float else result.to(halves.dtype)


def _softmax_backward(
    operator: torch._ops.OpOverload, gradient: Tensor, output: Tensor, dim: int, input_dtype: torch.dtype
) -> Tensor:
    return operator(gradient, output, dim, gradient.dtype).to(input_dtype)


DIVERSIONS = [
    Diversion(" ".join(f"{name} {name}.out" for name in _PRODUCTS), _INTEGERS, _refuse_integers),
    Diversion("histc", _INTEGERS, histogram),
    Diversion("_softmax _log_softmax", [torch.float16], _softmax),
    Diversion("_softmax_backward_data _log_softmax_backward_data", [torch.float32], _softmax_backward),
]


def register() -> None:
    kernels: dict[str, Callable[..., Any]] = {
        **attention.KERNELS,
        **batch_norm.KERNELS,
        **scaled.KERNELS,
        **{
            f"{name}.{form}": functools.partial(_product_as, name)
            for name in _PRODUCTS
            for form in ("dtype", "dtype_out")
        },
        **dict.fromkeys(_LIBRARY_QUESTIONS.split(), lambda *arguments: False),
        "record_stream": lambda tensor, stream: None,
    }
    for name, kernel in kernels.items():
        implement(name, kernel)
    # A CUDA build would differentiate it whole, by an operator that the CPU lacks.
    parts = functools.partial(overload("_fused_rms_norm")._op_dk, torch._C.DispatchKey.CompositeImplicitAutograd)
    implement_composite("_fused_rms_norm", parts)
