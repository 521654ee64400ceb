"""Attention for training in PyTorch's own operators, which tracers and every kind of gradient follow."""

from typing import NamedTuple

import torch
from torch.utils.checkpoint import checkpoint

from lowland.ops.attention.bands import Band
from lowland.ops.attention.dropout import bits_at
from lowland.ops.autocast import matmul
from lowland.tracers import is_tracked

# Queries are taken in runs whose scores are about this many numbers, so memory does not grow with Sq * Skv.
_SCORES_AT_ONCE = 1 << 22
_FEWEST_QUERIES = 32  # shorter runs spend their time reading the keys

Results = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


class Part(NamedTuple):
    """A packed sequence, or the whole batch."""

    queries: slice
    keys: slice
    band: Band | None
    first_score: int  # its first bit in the dropout mask


class Plan(NamedTuple):
    parts: list[Part]
    hidden: torch.Tensor | None  # each part reads its top left corner
    scale: float
    kept: torch.Tensor | None
    keep_prob: float
    scores: int


def _attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    bias: torch.Tensor | None,
    hidden: torch.Tensor | None,
    band: Band | None,
    sink: torch.Tensor | None,
    scale: float,
    dropout: tuple[torch.Tensor, int, float] | None,  # a mask, the first score's bit in it, and the share kept
) -> Results:
    """The output, and each row's largest score and sum of weights. All are batch, heads, sequence, depth."""
    batch, heads, queries, _ = query.shape
    keys = key.shape[2]
    if not queries or not keys:
        nothing = query.new_zeros((batch, heads, queries, 1), dtype=torch.float32)
        return query.new_zeros((batch, heads, queries, value.shape[3])), nothing - torch.inf, nothing
    wide = torch.promote_types(query.dtype, torch.float32)
    sink = None if sink is None else sink.to(wide).reshape(heads, 1, 1)
    key, value = (each.to(wide).repeat_interleave(heads // key.shape[1], 1) for each in (key, value))

    def run_of(rows: slice) -> Results:
        scores = matmul(query[:, :, rows].to(wide), key.mT)
        if bias is not None:
            scores = scores + bias.expand(batch, heads, queries, keys)[:, :, rows].to(wide)
        scores = scores * scale
        if hidden is not None:
            scores = scores.masked_fill(hidden.expand(batch, heads, queries, keys)[:, :, rows].bool(), -torch.inf)
        if band is not None:
            ahead = torch.arange(keys, device=key.device) - torch.arange(queries, device=key.device)[rows, None]
            scores = scores.masked_fill((ahead < -band[0]) | (ahead > band[1]), -torch.inf)
        peak = scores.detach().amax(-1, keepdim=True)
        if sink is not None:
            peak = torch.maximum(peak, sink.detach())
        # A row that sees no key gets zeros.
        shift = peak.masked_fill(peak == -torch.inf, 0)
        weights = (scores - shift).exp()
        total = weights.sum(-1, keepdim=True)
        if sink is not None:
            total = total + (sink - shift).exp()
        if dropout is not None:
            kept, first, keep_prob = dropout
            starts = first + keys * torch.arange(batch * heads * queries, device=key.device).view(batch, heads, -1, 1)
            weights = weights * bits_at(kept, starts[:, :, rows] + torch.arange(keys, device=key.device)) / keep_prob
        output = matmul(weights, value) / total.masked_fill(total == 0, 1)
        return output.to(query.dtype), peak.float(), total.float()

    step = max(_FEWEST_QUERIES, _SCORES_AT_ONCE // max(1, batch * heads * keys))
    runs = [slice(first, first + step) for first in range(0, queries, step)]
    if len(runs) > 1 and is_tracked(query, key, value) and not torch._C._are_functorch_transforms_active():
        # Autograd would otherwise keep every run's weights.
        return _joined([checkpoint(run_of, rows, use_reentrant=False) for rows in runs])
    return _joined(list(map(run_of, runs)))


def _joined(pieces: list[Results]) -> Results:
    output, peak, total = (torch.cat(each, 2) for each in zip(*pieces, strict=True))
    return output, peak, total


def attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    bias: torch.Tensor | None,
    sink: torch.Tensor | None,
    plan: Plan,
) -> Results:
    def of_part(part: Part) -> Results:
        operands = query[:, :, part.queries], key[:, :, part.keys], value[:, :, part.keys]
        hidden = None if plan.hidden is None else plan.hidden[..., : operands[0].shape[2], : operands[1].shape[2]]
        dropout = None if plan.kept is None else (plan.kept, part.first_score, plan.keep_prob)
        return _attend(*operands, bias, hidden, part.band, sink, plan.scale, dropout)

    return _joined(list(map(of_part, plan.parts)))
