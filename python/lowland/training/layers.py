"""`torch_npu.contrib`: the layers and functions that models of text and images share."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn


class LabelSmoothingCrossEntropy(nn.Module):
    """The other classes share `smooth_factor`. In PyTorch's smoothing the target has a share of it too."""

    def __init__(self, num_classes: int = 1000, smooth_factor: float = 0.0) -> None:
        super().__init__()
        self.on_value, self.off_value = 1 - smooth_factor, smooth_factor / (num_classes - 1)

    def forward(self, pred: Tensor, target: Tensor) -> Tensor:
        losses = -pred.float().log_softmax(1)
        own = losses.gather(1, target.long()[:, None]).mean() * (self.on_value - self.off_value)
        return own + self.off_value * losses.sum(1).mean() if self.off_value else own


class NpuDropPath(nn.Module):
    """In training, drops whole samples of a residual branch."""

    def __init__(self, drop_prob: float = 0.0) -> None:
        super().__init__()
        self.drop_prob = drop_prob

    def forward(self, x: Tensor) -> Tensor:
        return x * nn.functional.dropout(x.new_ones(len(x), *[1] * (x.dim() - 1)), self.drop_prob, self.training)


def fuse_add_softmax_dropout(
    training: bool,
    dropout: Callable[[Tensor], Tensor],
    attn_mask: Tensor,
    attn_scores: Tensor,
    attn_head_size: int,
    p: float = 0.5,
    dim: int = -1,
) -> Tensor:
    """Ascend takes `training` and `p` for some shapes and `dropout` for the others, so they must say the same."""
    return dropout((attn_scores / math.sqrt(attn_head_size) + attn_mask).softmax(dim))


def matmul_transpose(left: Tensor, right: Tensor) -> Tensor:
    return left @ right.mT


def npu_fast_condition_index_put(x: Tensor, condition: Tensor, value: float) -> Tensor:
    return x.masked_fill(condition, value)


def roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int]) -> Tensor:
    return torch.roll(x, list(shifts), list(dims))
