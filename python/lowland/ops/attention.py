"""npu_fusion_attention and its gradient, in PyTorch's own operators, so autograd follows it."""

import itertools
from collections.abc import Sequence

import torch
from torch.utils.checkpoint import checkpoint

from lowland.ops.arguments import not_built, refuses

UNLIMITED = 2**31 - 1
# Queries are taken in runs whose scores are about this many numbers, so memory does not grow with Sq * Skv.
_SCORES_AT_ONCE = 1 << 22
_FEWEST_QUERIES = 32  # shorter runs spend their time reading the keys
# The order that turns each layout, once its heads are split out, into batch, heads, sequence, depth.
_AXES = {"BNSD": (0, 1, 2, 3), "BSND": (0, 2, 1, 3), "BSH": (0, 2, 1, 3), "SBH": (1, 2, 0, 3), "TND": (0, 2, 1, 3)}
_ROW_COPIES = 8  # Ascend pads each row's maximum and sum to 32 bytes

Band = tuple[int, int]  # query i sees the keys i - before to i + after
Results = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


def band_of(sparse_mode: int, before: int, after: int, queries: int, keys: int) -> Band:
    """Modes 3 and 4 count from the last query and key, the others from the first."""
    extra = keys - queries
    bands = {0: (before, after), 2: (UNLIMITED, 0), 3: (UNLIMITED, extra), 4: (before - extra, after + extra)}
    return bands.get(sparse_mode, (UNLIMITED, UNLIMITED))


def _attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    bias: torch.Tensor | None,
    hidden: torch.Tensor | None,
    band: Band | None,
    sink: torch.Tensor | None,
    scale: float,
    keep_prob: float,
) -> Results:
    """The output, and each row's largest score and sum of weights. All are batch, heads, sequence, depth."""
    batch, heads, queries, _ = query.shape
    keys = key.shape[2]
    if not queries or not keys:
        nothing = query.new_zeros((batch, heads, queries, 1), dtype=torch.float32)
        return query.new_zeros((batch, heads, queries, value.shape[3])), nothing - torch.inf, nothing
    wide = torch.promote_types(query.dtype, torch.float32)
    key, value = (each.to(wide).repeat_interleave(heads // key.shape[1], 1) for each in (key, value))

    def run_of(rows: slice) -> Results:
        scores = query[:, :, rows].to(wide) @ key.mT
        if bias is not None:
            scores = scores + bias.expand(batch, heads, queries, keys)[:, :, rows]
        scores = scores * scale
        if hidden is not None:
            scores = scores.masked_fill(hidden.expand(batch, heads, queries, keys)[:, :, rows].bool(), -torch.inf)
        if band is not None:
            ahead = torch.arange(keys, device=key.device) - torch.arange(queries, device=key.device)[rows, None]
            scores = scores.masked_fill((ahead < -band[0]) | (ahead > band[1]), -torch.inf)
        peak = scores.detach().amax(-1, keepdim=True)
        if sink is not None:
            peak = torch.maximum(peak, sink.detach().view(heads, 1, 1))
        # A row that sees no key gets zeros.
        shift = peak.masked_fill(peak == -torch.inf, 0)
        weights = (scores - shift).exp()
        total = weights.sum(-1, keepdim=True)
        if sink is not None:
            total = total + (sink.view(heads, 1, 1) - shift).exp()
        output = torch.dropout(weights, 1 - keep_prob, True) @ value / total.masked_fill(total == 0, 1)
        return output.to(query.dtype), peak.float(), total.float()

    step = max(_FEWEST_QUERIES, _SCORES_AT_ONCE // max(1, batch * heads * keys))
    runs = [slice(first, first + step) for first in range(0, queries, step)]
    if len(runs) > 1 and torch.is_grad_enabled() and any(each.requires_grad for each in (query, key, value)):
        # Autograd would otherwise keep every run's weights.
        return _joined([checkpoint(run_of, rows, use_reentrant=False) for rows in runs])
    return _joined(list(map(run_of, runs)))


def _joined(pieces: list[Results]) -> Results:
    output, peak, total = (torch.cat(each, 2) for each in zip(*pieces, strict=True))
    return output, peak, total


def _heads_first(tensors: Sequence[torch.Tensor], layout: str, heads: int) -> list[torch.Tensor]:
    shapes = [tuple(each.shape) for each in tensors]
    if any(len(shape) != len(layout) for shape in shapes):
        raise ValueError(f"layout {layout} has {len(layout)} axes, but query, key and value are {shapes}")
    if layout == "TND":
        tensors = [each[None] for each in tensors]
    elif "H" in layout:
        depth = shapes[0][2] // heads if heads > 0 else 0
        key_heads = shapes[1][2] // depth if depth else 0
        counts = heads, key_heads, key_heads
        if not key_heads or any(shape[2] % count for shape, count in zip(shapes, counts, strict=True)):
            raise ValueError(f"head_num {heads} does not divide query, key and value of shapes {shapes} into heads")
        tensors = [each.unflatten(2, (count, -1)) for each, count in zip(tensors, counts, strict=True)]
    query, key, value = (each.permute(_AXES[layout]) for each in tensors)
    if query.shape[1] != heads or not key.shape[1] or heads % key.shape[1]:
        raise ValueError(f"head_num {heads} must count query's heads and be a multiple of key's, in {layout} {shapes}")
    if key.shape[:3] != value.shape[:3] or query.shape[0] != key.shape[0] or query.shape[3] != key.shape[3]:
        raise ValueError(f"query, key and value do not fit together in {layout}: {shapes}")
    return [query, key, value]


def _sequences(name: str, ends: Sequence[int] | None, tokens: int) -> list[slice]:
    """From running totals. Zeros at the end stand for empty sequences."""
    if not ends:
        raise ValueError(f"layout TND needs {name}")
    totals = list(itertools.accumulate(ends, max))
    if min(ends) < 0 or totals[-1] > tokens or any(end not in (0, top) for end, top in zip(ends, totals, strict=True)):
        raise ValueError(f"{name} must be running totals of at most {tokens} tokens, not {list(ends)}")
    return [slice(start, stop) for start, stop in itertools.pairwise([0, *totals, tokens])]


def _attend_all(
    operands: Sequence[torch.Tensor],
    head_num: int,
    input_layout: str,
    pse: torch.Tensor | None,
    atten_mask: torch.Tensor | None,
    sink: torch.Tensor | None,
    scale: float,
    keep_prob: float,
    window: tuple[int, int, int],
    ends: tuple[Sequence[int] | None, Sequence[int] | None],
    softmax_layout: str,
) -> list[Results]:
    """The results of each packed sequence, or of the whole batch. `window` is the sparse mode and its two edges."""
    (query, key, value), layout, sparse_mode = operands, input_layout.upper(), window[0]
    packed = layout == "TND"
    _refuse(
        {
            "pse in layout TND": packed and pse is not None,
            f"sparse_mode {sparse_mode}": sparse_mode not in range(5),
            f"softmax_layout {softmax_layout!r}": softmax_layout not in ("", "TND"),
        }
    )
    if layout not in _AXES:
        raise ValueError(f"input_layout is {input_layout!r}; expected one of {', '.join(_AXES)}")
    if not 0 < keep_prob <= 1:
        raise ValueError(f"keep_prob is {keep_prob}; expected more than 0 and at most 1")
    if not query.is_floating_point() or not query.dtype == key.dtype == value.dtype:
        raise TypeError(f"query, key and value need one float dtype, not {query.dtype}, {key.dtype}, {value.dtype}")
    query, key, value = _heads_first((query, key, value), layout, head_num)
    if pse is not None and (pse.dim() != 4 or pse.shape[2] not in (1, query.shape[2])):
        raise not_built("npu_fusion_attention", f"a compressed pse, {tuple(pse.shape)},")

    def attend(rows: slice, columns: slice) -> Results:
        queries, keys = rows.stop - rows.start, columns.stop - columns.start
        # From mode 2 on, the mask is a fixed triangle that only stands for the band.
        hidden = atten_mask if sparse_mode < 2 else None
        if packed and hidden is not None:
            hidden = hidden[:queries, :keys]
        band = None if atten_mask is None else band_of(*window, queries, keys)
        operands = query[:, :, rows], key[:, :, columns], value[:, :, columns]
        return _attend(*operands, pse, hidden, band, sink, scale, keep_prob)

    if not packed:
        return [attend(slice(0, query.shape[2]), slice(0, key.shape[2]))]
    spans = _sequences("actual_seq_qlen", ends[0], query.shape[2])
    key_spans = _sequences("actual_seq_kvlen", ends[1], key.shape[2])
    if len(spans) != len(key_spans):
        raise ValueError("actual_seq_qlen and actual_seq_kvlen must be of one length")
    key_spans[-1] = slice(0, 0)  # tokens after the last sequence see nothing
    return list(map(attend, spans, key_spans))


def _refuse(uses: dict[str, bool]) -> None:
    for name, given in uses.items():
        if given:
            raise not_built("npu_fusion_attention", name)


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

    Returns the output, each row's largest score and sum of weights, and four unused items.
    """
    _refuse({"padding_mask": padding_mask is not None, "dropout_mask": dropout_mask is not None})
    _refuse({"prefix": bool(prefix), "seed": seed != 0, "offset": offset != 0})
    layout, window, ends = (
        input_layout.upper(),
        (sparse_mode, pre_tockens, next_tockens),
        (actual_seq_qlen, actual_seq_kvlen),
    )
    settings = scale, keep_prob, window, ends, softmax_layout
    pieces = _attend_all((query, key, value), head_num, input_layout, pse, atten_mask, sink, *settings)
    if layout == "TND":
        output, peak, total = (each[0].transpose(0, 1) for each in _joined(pieces))
        if not softmax_layout:
            # Ascend's default keeps the shape but stores each sequence's rows head by head.
            peak, total = (torch.cat([each[part].flatten() for each in pieces]).view(peak.shape) for part in (1, 2))
    else:
        output, peak, total = pieces[0]
        output = output.permute([_AXES[layout].index(axis) for axis in range(4)])
        output = output.flatten(2) if "H" in layout else output
    peak, total = (each.detach().repeat_interleave(_ROW_COPIES, -1) for each in (peak, total))
    return output.contiguous(), peak, total, output.new_empty(0), 0, 0, 0


def _saved_rows(saved: torch.Tensor, pieces: list[Results], layout: str, softmax_layout: str) -> torch.Tensor:
    """A maximum or sum that the forward pass returned, as batch, heads, sequence, 1."""
    rows = saved[..., :1]
    if layout != "TND":
        return rows
    if softmax_layout:
        return rows.transpose(0, 1)[None]
    parts = rows.flatten().split([peak.numel() for _, peak, _ in pieces])
    return torch.cat([part.view(peak.shape) for part, (_, peak, _) in zip(parts, pieces, strict=True)], 2)


@refuses(tensors="padding_mask", lists="prefix")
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
    if keep_prob != 1 or (softmax_in is not None and softmax_in.numel()):
        raise not_built("npu_fusion_attention_grad", "keep_prob below 1" if keep_prob != 1 else "softmax_in")
    if softmax_max is None or softmax_sum is None or attention_in is None:
        raise ValueError("npu_fusion_attention_grad needs the forward pass's softmax_max, softmax_sum and attention_in")
    if dy.shape != attention_in.shape or dy.shape[:-1] != query.shape[:-1]:
        raise ValueError(f"dy of {tuple(dy.shape)} and attention_in of {tuple(attention_in.shape)} must fit the query")
    layout, window, ends = (
        input_layout.upper(),
        (sparse_mode, pre_tockens, next_tockens),
        (actual_seq_qlen, actual_seq_kvlen),
    )
    given = {"query": query, "key": key, "value": value, "pse": pse, "sink": sink}
    with torch.inference_mode(False), torch.enable_grad():
        leaves = {
            name: each.detach().to(torch.promote_types(each.dtype, torch.float32), copy=True).requires_grad_()
            for name, each in given.items()
            if each is not None
        }
        operands = leaves["query"], leaves["key"], leaves["value"]
        extras = leaves.get("pse"), None if atten_mask is None else atten_mask.clone(), leaves.get("sink")
        pieces = _attend_all(operands, head_num, layout, *extras, scale_value, 1.0, window, ends, softmax_layout)
        output, peak, total = _joined(pieces)
        whole_peak, whole_total = (
            _saved_rows(each, pieces, layout, softmax_layout) for each in (softmax_max, softmax_sum)
        )
        slope, whole, _ = (
            each.detach().float().clone() for each in _heads_first((dy, attention_in, dy), layout, head_num)
        )
        # These keys' share of each row's weight. The sum below has the gradient of the whole attention.
        share = total * ((peak - whole_peak).exp() / whole_total).detach().masked_fill(peak == -torch.inf, 0)
        loss = (share * (slope * (output - whole)).sum(-1, keepdim=True)).sum()
        found = {name: torch.zeros_like(leaf) for name, leaf in leaves.items()}
        if loss.requires_grad:
            found.update(
                zip(leaves, torch.autograd.grad(loss, [*leaves.values()], materialize_grads=True), strict=True)
            )
    dq, dk, dv, dpse, dsink = (
        dy.new_empty(0) if each is None else found[name].to(each.dtype) for name, each in given.items()
    )
    return dq, dk, dv, dpse, dsink
