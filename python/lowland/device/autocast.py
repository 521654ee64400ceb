"""Autocast on npu follows CUDA's rules, whichever back end there is."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from lowland._core import device as native
from lowland.device.operators import names_with_kernel, overload
from lowland.device.overrides import implement

_LOW_PRECISION = """
    _convolution _scaled_dot_product_flash_attention _thnn_fused_gru_cell _thnn_fused_lstm_cell addbmm addmm addmv addr
    baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d conv_transpose3d
    convolution cudnn_convolution cudnn_convolution_transpose einsum gru_cell linalg_multi_dot linalg_vecdot linear
    lstm_cell matmul mm mv prelu rnn_relu_cell rnn_tanh_cell scaled_dot_product_attention
""".split()
_WIDEST_INPUT = "addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot".split()
_REFUSED = "binary_cross_entropy"
# Every other operator that CUDA autocasts runs in float32.

_NARROW_FLOATS = frozenset((torch.float32, torch.float16, torch.bfloat16))
_NPU_AUTOCAST = torch._C.DispatchKeySet(torch._C._dispatch_key_parse("AutocastPrivateUse1"))


def _is_eligible(value: Any) -> bool:
    # A tracer's tensors have no memory, and only claim their device.
    on_npu = native.is_npu(value) or (isinstance(value, torch.Tensor) and value.device.type == "npu")
    return on_npu and value.dtype in _NARROW_FLOATS


def _cast(value: Any, dtype: torch.dtype) -> Any:
    if _is_eligible(value):
        return value if value.dtype is dtype else value.to(dtype=dtype)
    return [_cast(item, dtype) for item in value] if type(value) is list else value


def _low_precision(arguments: tuple[Any, ...]) -> torch.dtype:
    return torch.get_autocast_dtype("npu")


def _float32(arguments: tuple[Any, ...]) -> torch.dtype:
    return torch.float32


def _widest_input(arguments: tuple[Any, ...]) -> torch.dtype:
    dtypes = [argument.dtype for argument in arguments if _is_eligible(argument)]
    return functools.reduce(torch.promote_types, dtypes) if dtypes else torch.float32


def _kernel(operator: torch._ops.OpOverload, choose: Callable[[tuple[Any, ...]], torch.dtype]) -> Callable[..., Any]:
    call = operator._op

    def run(*arguments: Any, **keywords: Any) -> Any:
        with torch._C._ExcludeDispatchKeyGuard(_NPU_AUTOCAST):
            if keywords.get("dtype") is not None:  # a result type that was asked for stands
                return call(*arguments, **keywords)
            dtype = choose(arguments)
            return call(*[_cast(argument, dtype) for argument in arguments], **keywords)

    return run


def _refuse(*arguments: Any, **keywords: Any) -> None:
    raise RuntimeError(
        "binary_cross_entropy and BCELoss are unsafe to autocast: use binary_cross_entropy_with_logits or "
        "BCEWithLogitsLoss, or call them with autocast disabled"
    )


def register() -> None:
    for full_name in names_with_kernel("AutocastCUDA"):
        name = full_name.partition(".")[0]
        choose = _low_precision if name in _LOW_PRECISION else _widest_input if name in _WIDEST_INPUT else _float32
        kernel = _refuse if name == _REFUSED else _kernel(overload(full_name), choose)
        implement(full_name, kernel, "AutocastPrivateUse1")
