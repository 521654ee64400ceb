"""The gradient of npu_fusion_attention, for programs that write their own backward pass."""

from collections.abc import Sequence
from typing import Any

import torch

from lowland.errors import ArgumentError
from lowland.ops.arguments import not_built
from lowland.ops.attention import flash, formula
from lowland.ops.attention.bands import UNLIMITED
from lowland.ops.attention.formula import Plan
from lowland.ops.attention.training import Settings, as_first_version, heads_first, in_layout, planned, with_ropes
from lowland.ops.declaration import operator


def _leaf(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to(torch.promote_types(tensor.dtype, torch.float32), copy=True).requires_grad_()


def _saved_rows(saved: torch.Tensor, query: torch.Tensor, plan: Plan, settings: Settings) -> torch.Tensor:
    """A maximum or sum that the forward pass returned, as batch, heads, sequence, 1."""
    rows, shape = torch.atleast_1d(saved)[..., :1].float(), (*query.shape[:3], 1)
    if rows.numel() != query.shape[:3].numel() or (settings.layout != "TND" and rows.shape != shape):
        raise ArgumentError(f"softmax_max or softmax_sum of shape {list(saved.shape)} does not fit the query")
    if settings.layout != "TND":
        return rows
    if settings.softmax_layout:
        return rows.reshape(1, shape[2], shape[1], 1).transpose(1, 2)
    lengths = [part.queries.stop - part.queries.start for part in plan.parts]
    parts = rows.flatten().split([shape[1] * length for length in lengths])
    return torch.cat([part.view(1, shape[1], length, 1) for part, length in zip(parts, lengths, strict=True)], 2)


def _by_formula(inputs: Sequence[Any], plan: Plan, slope: torch.Tensor, *saved: torch.Tensor) -> Sequence[Any]:
    # Autograd cannot save a tensor that was made in inference mode, hence the copies.
    with torch.inference_mode(False), torch.enable_grad():
        leaves: list[Any] = [each if each is None else _leaf(each) for each in inputs]
        query, key, value, pse, sink = leaves
        plan = plan._replace(hidden=None if plan.hidden is None else plan.hidden.clone())
        slope, whole, whole_peak, whole_total = (each.detach().float().clone() for each in (slope, *saved))
        output, peak, total = formula.attend(query, key, value, pse, sink, plan)
        # These keys' share of each row's weight. The sum below has the gradient of the whole attention.
        share = total * ((peak - whole_peak).exp() / whole_total).detach().masked_fill(peak == -torch.inf, 0)
        loss = (share * (slope * (output - whole)).sum(-1, keepdim=True)).sum()
        given = [each for each in leaves if each is not None]
        if loss.requires_grad:
            found = iter(torch.autograd.grad(loss, given, materialize_grads=True))
        else:  # there are no queries or no keys
            found = map(torch.zeros_like, given)
    return [each if each is None else next(found).to(each.dtype) for each in inputs]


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
    settings = Settings(head_num, layout, atten_mask, scale_value, window, ends, softmax_layout, *dropout)
    (query, key, value), plan = planned((query, key, value), pse, sink, settings)
    slope, whole, _ = heads_first((dy, attention_in, dy), layout, head_num)
    if slope.shape[3] != value.shape[3]:
        raise ArgumentError(f"dy of {tuple(dy.shape)} does not fit values that are {value.shape[3]} deep")
    peak, total = (_saved_rows(each, query, plan, settings) for each in (softmax_max, softmax_sum))
    if pse is None and flash.takes(query, key, value, sink, plan):
        dpse, (*found, dsink) = None, flash.gradients(query, key, value, sink, plan, slope, whole, peak, total)
    else:
        *found, dpse, dsink = _by_formula((query, key, value, pse, sink), plan, slope, whole, peak, total)
    dq, dk, dv = (in_layout(each, layout).contiguous() for each in found)
    return dq, dk, dv, dy.new_empty(0) if dpse is None else dpse, dy.new_empty(0) if dsink is None else dsink


@operator(schema=None)
def npu_fusion_attention_grad_v2(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    dy: torch.Tensor,
    head_num: int,
    input_layout: str,
    *,
    query_rope: torch.Tensor | None = None,
    key_rope: torch.Tensor | None = None,
    **keywords: Any,
) -> tuple[torch.Tensor, ...]:
    """The gradients of query, key, value, pse, query_rope, key_rope and sink."""
    scale, pse, depth = keywords.get("scale_value", 1), keywords.get("pse"), query.shape[-1]
    query, key = with_ropes(query, query_rope, input_layout), with_ropes(key, key_rope, input_layout)
    keywords = as_first_version(keywords, scale)
    dq, dk, dv, dpse, dsink = npu_fusion_attention_grad(query, key, value, dy, head_num, input_layout, **keywords)
    if pse is not None and keywords["pse"] is not pse:
        dpse = (dpse / scale).to(pse.dtype)
    if query_rope is None:
        return dq, dk, dv, dpse, dy.new_empty(0), dy.new_empty(0), dsink
    return dq[..., :depth], dk[..., :depth], dv, dpse, dq[..., depth:], dk[..., depth:], dsink


@operator(schema=None)
def npu_fusion_attention_grad_v3(
    *arguments: Any, seed: torch.Tensor | None = None, offset: torch.Tensor | None = None, **keywords: Any
) -> tuple[torch.Tensor, ...]:
    """The same, with tensors for the lengths, the seed and the offset."""
    seed_value, offset_value = (0 if each is None else int(each) for each in (seed, offset))
    return npu_fusion_attention_grad(*arguments, seed=seed_value, offset=offset_value, **keywords)
