"""Choosing a token from its logits."""

import torch
from torch import Tensor

from lowland.ops.declaration import operator


@operator(namespace="sgl_kernel_npu", schema=None)
def row_argmax(logits: Tensor) -> Tensor:
    return logits.argmax(-1)


@operator(namespace="sgl_kernel_npu", schema=None, writes="logits")
def apply_token_bitmask(logits: Tensor, bitmask: Tensor) -> None:
    """Rules out the tokens that a grammar forbids. Token i may stay if bit i % 32 of its row's word i // 32 is set."""
    bits = (bitmask[..., None] >> torch.arange(32, dtype=bitmask.dtype, device=bitmask.device)) & 1
    allowed = bits.flatten(-2)[..., : logits.shape[-1]]
    logits[..., : allowed.shape[-1]].masked_fill_(allowed == 0, -torch.inf)
