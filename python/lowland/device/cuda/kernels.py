"""Operators that only CUDA has, or that take other arguments there than on the CPU."""

import functools
from typing import Any

import torch
from torch import Tensor

from lowland.device.cuda import attention, scaled
from lowland.device.dispatcher import Diversion, implement, implement_composite, overload
from lowland.device.lenient import histogram

_PRODUCTS = "mm", "bmm", "addmm", "baddbmm"
_LIBRARY_QUESTIONS = "_use_cudnn_ctc_loss _use_cudnn_ctc_loss.Tensor _use_miopen_ctc_loss _use_miopen_ctc_loss.Tensor"
_INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]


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
    for name, kernel in (attention.KERNELS | scaled.KERNELS).items():
        implement(name, kernel)
    for name in _LIBRARY_QUESTIONS.split():
        implement(name, lambda *arguments: False)
    implement("record_stream", lambda tensor, stream: None)
    # A CUDA build would differentiate it whole, by an operator that the CPU lacks.
    parts = functools.partial(overload("_fused_rms_norm")._op_dk, torch._C.DispatchKey.CompositeImplicitAutograd)
    implement_composite("_fused_rms_norm", parts)
