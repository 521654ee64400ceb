"""npu_fusion_attention, in PyTorch's own operators, so autograd follows it."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.utils.checkpoint import checkpoint

from lowland.errors import ArgumentError
from lowland.ops.arguments import Lengths, check_choice, check_shape, listed, not_built
from lowland.ops.attention.bands import UNLIMITED, Band, band_of, check_sparse_mode, reads_mask
from lowland.ops.attention.dropout import _npu_dropout_gen_mask, bits_at, next_draw
from lowland.ops.autocast import matmul
from lowland.ops.declaration import operator

# Queries are taken in runs whose scores are about this many numbers, so memory does not grow with Sq * Skv.
_SCORES_AT_ONCE = 1 << 22
_FEWEST_QUERIES = 32  # shorter runs spend their time reading the keys
# The order that turns each layout, once its heads are split out, into batch, heads, sequence, depth.
_AXES = {"BNSD": (0, 1, 2, 3), "BSND": (0, 2, 1, 3), "BSH": (0, 2, 1, 3), "SBH": (1, 2, 0, 3), "TND": (0, 2, 1, 3)}
_ROW_COPIES = 8  # Ascend pads each row's maximum and sum to 32 bytes

Results = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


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
    if len(runs) > 1 and torch.is_grad_enabled() and any(each.requires_grad for each in (query, key, value)):
        # Autograd would otherwise keep every run's weights.
        return joined([checkpoint(run_of, rows, use_reentrant=False) for rows in runs])
    return joined(list(map(run_of, runs)))


def joined(pieces: list[Results]) -> Results:
    output, peak, total = (torch.cat(each, 2) for each in zip(*pieces, strict=True))
    return output, peak, total


def heads_first(tensors: Sequence[torch.Tensor], layout: str, heads: int) -> list[torch.Tensor]:
    shapes = [tuple(each.shape) for each in tensors]
    if any(len(shape) != len(layout) for shape in shapes):
        raise ArgumentError(f"layout {layout} has {len(layout)} axes, but query, key and value are {shapes}")
    if layout == "TND":
        tensors = [each[None] for each in tensors]
    elif "H" in layout:
        depth = shapes[0][2] // heads if heads > 0 else 0
        key_heads = shapes[1][2] // depth if depth else 0
        counts = heads, key_heads, key_heads
        if not key_heads or any(shape[2] % count for shape, count in zip(shapes, counts, strict=True)):
            raise ArgumentError(f"head_num {heads} does not divide query, key and value of shapes {shapes} into heads")
        tensors = [each.unflatten(2, (count, -1)) for each, count in zip(tensors, counts, strict=True)]
    query, key, value = (each.permute(_AXES[layout]) for each in tensors)
    if query.shape[1] != heads or not key.shape[1] or heads % key.shape[1]:
        raise ArgumentError(
            f"head_num {heads} must count query's heads and be a multiple of key's, in {layout} {shapes}"
        )
    if key.shape[:3] != value.shape[:3] or query.shape[0] != key.shape[0] or query.shape[3] != key.shape[3]:
        raise ArgumentError(f"query, key and value do not fit together in {layout}: {shapes}")
    return [query, key, value]


def _sequences(name: str, lengths: Lengths, tokens: int) -> list[slice]:
    """From running totals. Zeros at the end stand for empty sequences."""
    if not (ends := listed(lengths)):
        raise ArgumentError(f"layout TND needs {name}")
    totals = list(itertools.accumulate(ends, max))
    if min(ends) < 0 or totals[-1] > tokens or any(end not in (0, top) for end, top in zip(ends, totals, strict=True)):
        raise ArgumentError(f"{name} must be running totals of at most {tokens} tokens, not {list(ends)}")
    return [slice(start, stop) for start, stop in itertools.pairwise([0, *totals, tokens])]


class Settings(NamedTuple):
    """What the forward pass and its gradient must agree on."""

    head_num: int
    layout: str
    atten_mask: torch.Tensor | None
    scale: float
    window: tuple[int, int, int]  # the sparse mode and its two edges
    ends: tuple[Lengths, Lengths]  # of the packed queries and keys
    softmax_layout: str
    keep_prob: float
    draw: tuple[int, int]  # the seed and offset of the dropout mask
    dropout_mask: torch.Tensor | None = None


def _check_settings(settings: Settings) -> None:
    check_choice("input_layout", settings.layout, _AXES)
    check_sparse_mode(settings.window[0])
    if settings.softmax_layout not in ("", "TND"):
        raise not_built(f"softmax_layout {settings.softmax_layout!r}")
    if not 0 < settings.keep_prob <= 1:
        raise ArgumentError(f"keep_prob is {settings.keep_prob}; expected more than 0 and at most 1")
    if settings.layout != "TND" and any(map(listed, settings.ends)):
        raise not_built(f"actual_seq_qlen or actual_seq_kvlen in layout {settings.layout}")


def _check_covers(name: str, tensor: torch.Tensor | None, *scores: int) -> None:
    if tensor is None:
        return
    ends = zip(tensor.shape[::-1], scores[::-1], strict=False)
    if tensor.dim() > len(scores) or any(own not in (1, needed) for own, needed in ends):
        raise ArgumentError(f"{name} of shape {list(tensor.shape)} does not broadcast to the scores, {list(scores)}")


def attend_all(
    operands: Sequence[torch.Tensor], pse: torch.Tensor | None, sink: torch.Tensor | None, settings: Settings
) -> tuple[list[Results], int]:
    """The results of each packed sequence, or of the whole batch, and the number of scores."""
    _check_settings(settings)
    query, key, value = operands
    packed, keep_prob, kept = settings.layout == "TND", settings.keep_prob, settings.dropout_mask
    if not query.is_floating_point() or not query.dtype == key.dtype == value.dtype:
        raise ArgumentError(f"query, key and value need one float dtype, not {query.dtype}, {key.dtype}, {value.dtype}")
    query, key, value = heads_first((query, key, value), settings.layout, settings.head_num)
    check_shape("sink", None if sink is None else sink.flatten(), settings.head_num)
    if pse is not None and (packed or pse.dim() != 4 or pse.shape[2] not in (1, query.shape[2])):
        raise not_built("pse in layout TND" if packed else f"a compressed pse, {tuple(pse.shape)},")

    spans, key_spans = [slice(0, query.shape[2])], [slice(0, key.shape[2])]
    if packed:
        spans = _sequences("actual_seq_qlen", settings.ends[0], query.shape[2])
        key_spans = _sequences("actual_seq_kvlen", settings.ends[1], key.shape[2])
        if len(spans) != len(key_spans):
            raise ArgumentError("actual_seq_qlen and actual_seq_kvlen must be of one length")
        key_spans[-1] = slice(0, 0)  # tokens after the last sequence see nothing
    parts = [
        (query[:, :, rows], key[:, :, columns], value[:, :, columns])
        for rows, columns in zip(spans, key_spans, strict=True)
    ]
    firsts = [0, *itertools.accumulate(q.shape[:3].numel() * k.shape[2] for q, k, _ in parts)]
    if keep_prob < 1 and kept is None:
        kept = _npu_dropout_gen_mask(query, [firsts[-1]], 1 - keep_prob, *settings.draw)
    elif kept is not None and (kept.dtype is not torch.uint8 or 8 * kept.numel() < firsts[-1]):
        raise ArgumentError(f"dropout_mask must be uint8, with a bit for each of {firsts[-1]} scores")

    def attend(part: Results, first_score: int) -> Results:
        queries, keys = part[0].shape[2], part[1].shape[2]
        hidden = settings.atten_mask if reads_mask(settings.window[0]) else None
        if packed and hidden is not None and hidden.dim() >= 2:
            hidden = hidden[..., :queries, :keys]
        if queries and keys:
            _check_covers("atten_mask", hidden, *part[0].shape[:3], keys)
            _check_covers("pse", pse, *part[0].shape[:3], keys)
        band = None if settings.atten_mask is None else band_of(*settings.window, queries, keys)
        dropout = None if kept is None or keep_prob == 1 else (kept.flatten(), first_score, keep_prob)
        return _attend(*part, pse, hidden, band, sink, settings.scale, dropout)

    return list(map(attend, parts, firsts)), firsts[-1]


@operator()
def npu_fusion_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    head_num: int,
    input_layout: str,
    pse: torch.Tensor | None = None,
    padding_mask: torch.Tensor | None = None,
    atten_mask: torch.Tensor | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = UNLIMITED,
    next_tockens: int = UNLIMITED,
    inner_precise: int = 0,
    prefix: Sequence[int] | None = None,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_kvlen: Sequence[int] | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str = "",
    sink: torch.Tensor | None = None,
    dropout_mask: torch.Tensor | None = None,
    seed: int = 0,
    offset: int = 0,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor, int, int, int]:
    """softmax(scale * (query @ key.T + pse)) @ value, less the keys that `atten_mask` marks.

    Returns the output, each row's largest score and sum of weights, an empty tensor, and the dropout
    mask's seed, offset and size.
    """
    if padding_mask is not None or listed(prefix):
        raise not_built("prefix" if padding_mask is None else "padding_mask")
    if keep_prob < 1 and dropout_mask is None and not (seed or offset):
        seed, offset = next_draw(query.device)
    layout, window = input_layout.upper(), (sparse_mode, pre_tockens, next_tockens)
    ends, dropout = (actual_seq_qlen, actual_seq_kvlen), (keep_prob, (seed, offset), dropout_mask)
    settings = Settings(head_num, layout, atten_mask, scale, window, ends, softmax_layout, *dropout)
    pieces, scores = attend_all((query, key, value), pse, sink, settings)
    if layout == "TND":
        output, peak, total = (each[0].transpose(0, 1) for each in joined(pieces))
        if not softmax_layout:
            # Ascend's default keeps the shape but stores each sequence's rows head by head.
            peak, total = (torch.cat([each[part].flatten() for each in pieces]).view(peak.shape) for part in (1, 2))
    else:
        output, peak, total = pieces[0]
        output = output.permute([_AXES[layout].index(axis) for axis in range(4)])
        output = output.flatten(2) if "H" in layout else output
    peak, total = (each.detach().repeat_interleave(_ROW_COPIES, -1) for each in (peak, total))
    return output.contiguous(), peak, total, output.new_empty(0), seed, offset, scores if keep_prob < 1 else 0


@operator(schema=None)
def npu_fusion_attention_v3(*arguments: Any, **keywords: Any) -> tuple[torch.Tensor, ...]:
    """The same, with tensors for the lengths, the seed and the offset."""
    output, peak, total, unused, seed, offset, _ = npu_fusion_attention(*arguments, **keywords)
    return output, peak, total, unused, torch.tensor([seed], device="cpu"), torch.tensor([offset], device="cpu")
