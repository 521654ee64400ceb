"""Switches that choose among PyTorch's algorithms."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.backends.cuda import (
    enable_flash_sdp,
    enable_math_sdp,
    enable_mem_efficient_sdp,
    flash_sdp_enabled,
    math_sdp_enabled,
    mem_efficient_sdp_enabled,
)
from torch.nn import attention

# ruff: noqa: F401  (the switches of attention are PyTorch's own, which hold for every device)


def sdp_kernel(
    enable_flash: bool = True, enable_math: bool = True, enable_mem_efficient: bool = True
) -> AbstractContextManager[Any]:
    asked = {"FLASH_ATTENTION": enable_flash, "MATH": enable_math, "EFFICIENT_ATTENTION": enable_mem_efficient}
    return attention.sdpa_kernel([getattr(attention.SDPBackend, name) for name, enabled in asked.items() if enabled])


class _Switch(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: Tensor, deterministic: bool) -> Tensor:
        context.deterministic = deterministic
        torch.use_deterministic_algorithms(deterministic)
        return tensor

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor, None]:
        torch.use_deterministic_algorithms(not context.deterministic)
        return slope, None


def enable_deterministic_with_backward(tensor: Tensor) -> Tensor:
    """Algorithms are deterministic from here on, and until the backward pass comes back to here."""
    return _Switch.apply(tensor, True)


def disable_deterministic_with_backward(tensor: Tensor) -> Tensor:
    return _Switch.apply(tensor, False)
