"""The gradient of npu_fusion_attention, for programs that write their own backward pass."""

from collections.abc import Sequence
from typing import Any

import torch

from lowland.errors import ArgumentError
from lowland.ops.arguments import not_built
from lowland.ops.attention.bands import UNLIMITED
from lowland.ops.attention.training import Results, Settings, attend_all, heads_first, joined
from lowland.ops.declaration import operator


def _leaf(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to(torch.promote_types(tensor.dtype, torch.float32), copy=True).requires_grad_()


def _saved_rows(saved: torch.Tensor, pieces: list[Results], layout: str, softmax_layout: str) -> torch.Tensor:
    """A maximum or sum that the forward pass returned, as batch, heads, sequence, 1."""
    rows = torch.atleast_1d(saved)[..., :1].float()
    shapes = [peak.shape for _, peak, _ in pieces]
    if rows.numel() != sum(shape.numel() for shape in shapes) or (layout != "TND" and rows.shape != shapes[0]):
        raise ArgumentError(f"softmax_max or softmax_sum of shape {list(saved.shape)} does not fit the query")
    if layout != "TND":
        return rows
    if softmax_layout:
        return rows.transpose(0, 1)[None]
    parts = rows.flatten().split([shape.numel() for shape in shapes])
    return torch.cat([part.view(shape) for part, shape in zip(parts, shapes, strict=True)], 2)


@operator(unbuilt={"Tensor?": "padding_mask", "int[]?": "prefix"}, refuses_gradient=True)
def npu_fusion_attention_grad(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    dy: torch.Tensor,
    head_num: int,
    input_layout: str,
    *,
    pse: torch.Tensor | None = None,
    atten_mask: torch.Tensor | None = None,
    softmax_max: torch.Tensor | None = None,
    softmax_sum: torch.Tensor | None = None,
    softmax_in: torch.Tensor | None = None,
    attention_in: torch.Tensor | None = None,
    scale_value: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = UNLIMITED,
    next_tockens: int = UNLIMITED,
    inner_precise: int = 0,
    seed: int = 0,
    offset: int = 0,
    numels: int = 0,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_kvlen: Sequence[int] | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str = "",
    sink: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
    """The gradients of query, key, value, pse and sink.

    The saved results may come from attention over more keys than these, as in ring attention.
    """
    if softmax_in is not None and softmax_in.numel():
        raise not_built("softmax_in")
    if softmax_max is None or softmax_sum is None or attention_in is None:
        raise ArgumentError("it needs the forward pass's softmax_max, softmax_sum and attention_in")
    if dy.shape != attention_in.shape or dy.shape[:-1] != query.shape[:-1]:
        raise ArgumentError(
            f"dy of {tuple(dy.shape)} and attention_in of {tuple(attention_in.shape)} must fit the query"
        )
    layout, window = input_layout.upper(), (sparse_mode, pre_tockens, next_tockens)
    ends, dropout = (actual_seq_qlen, actual_seq_kvlen), (keep_prob, (seed, offset))
    inputs = query, key, value, pse, sink
    # Autograd cannot save a tensor that was made in inference mode, hence the copies.
    with torch.inference_mode(False), torch.enable_grad():
        leaves = [_leaf(dy.new_empty(0) if each is None else each) for each in inputs]
        hidden = None if atten_mask is None else atten_mask.clone()
        settings = Settings(head_num, layout, hidden, scale_value, window, ends, softmax_layout, *dropout)
        bias, sinks = None if pse is None else leaves[3], None if sink is None else leaves[4]
        pieces, _ = attend_all(leaves[:3], bias, sinks, settings)
        output, peak, total = joined(pieces)
        whole_peak = _saved_rows(softmax_max, pieces, layout, softmax_layout)
        whole_total = _saved_rows(softmax_sum, pieces, layout, softmax_layout)
        slope, whole, _ = (
            each.detach().float().clone() for each in heads_first((dy, attention_in, dy), layout, head_num)
        )
        if slope.shape != output.shape:
            raise ArgumentError(f"dy of {tuple(dy.shape)} does not fit the value, {tuple(value.shape)}")
        # These keys' share of each row's weight. The sum below has the gradient of the whole attention.
        share = total * ((peak - whole_peak).exp() / whole_total).detach().masked_fill(peak == -torch.inf, 0)
        loss = (share * (slope * (output - whole)).sum(-1, keepdim=True)).sum()
        if loss.requires_grad:
            found = torch.autograd.grad(loss, leaves, materialize_grads=True)
        else:  # there are no queries or no keys
            found = tuple(map(torch.zeros_like, leaves))
    dq, dk, dv, dpse, dsink = (wide.to(dy if each is None else each) for wide, each in zip(found, inputs, strict=True))
    return dq, dk, dv, dpse, dsink


@operator(schema=None)
def npu_fusion_attention_grad_v3(
    *arguments: Any, seed: torch.Tensor | None = None, offset: torch.Tensor | None = None, **keywords: Any
) -> tuple[torch.Tensor, ...]:
    """The same, with tensors for the lengths, the seed and the offset."""
    seed_value, offset_value = (0 if each is None else int(each) for each in (seed, offset))
    return npu_fusion_attention_grad(*arguments, seed=seed_value, offset=offset_value, **keywords)
