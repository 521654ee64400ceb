"""Filters on logits, before a token is drawn."""

import torch
from torch import Tensor

from lowland.ops.arguments import check_axes, check_floats, check_indices, check_range, check_shape
from lowland.ops.declaration import operator


@operator()
def npu_top_k_top_p(logits: Tensor, p: Tensor | None = None, k: Tensor | None = None) -> Tensor:
    """Minus infinity for all but each row's k largest, and then for its least likely, up to a probability of 1 - p."""
    check_floats(logits=logits)
    check_axes("logits", logits, 2)
    check_shape("p", p, len(logits))
    check_shape("k", k, len(logits))
    rising, order = logits.sort(stable=True)
    if k is not None:
        check_indices("k", k)
        check_range("k", k, 1, logits.shape[1] + 1)
        rising = rising.masked_fill(rising < rising.gather(1, logits.shape[1] - k.long()[:, None]), -torch.inf)
    if p is not None:
        is_unlikely = rising.float().softmax(1).cumsum(1) <= 1 - p.float()[:, None]
        is_unlikely[:, -1:] = False
        rising = rising.masked_fill(is_unlikely, -torch.inf)
    return logits.scatter(1, order, rising)
