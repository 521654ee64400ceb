"""The kernels of attention for training. Neither keeps the scores: the backward pass computes them again.

Tensors are batch, heads, sequence, depth, with any strides but the last.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import lowland.language
from lowland.device.tensors import is_on_cpu
from lowland.jit import jit
from lowland.ops.arguments import FLOATS, with_dense_rows
from lowland.ops.attention import formula
from lowland.ops.attention.bands import UNLIMITED
from lowland.ops.attention.formula import Plan, Results
from lowland.ops.autocast import without_autocast
from lowland.ops.gradients import gradients_by_formula
from lowland.tracers import is_watched, needs_formula

tl: Any = lowland.language

_TILE = 64
_DEEPEST = 256


@jit
def _rows(tensor: Any, strides: Any, batch: Any, head: Any, tokens: Any, DEPTH: tl.constexpr) -> Any:
    starts = tensor + (batch * strides[0] + head * strides[1] + tokens.to(tl.int64) * strides[2])
    return starts[:, None] + tl.arange(0, DEPTH)[None, :]


@jit
def _product(left: Any, right: Any, total: Any) -> Any:
    return tl.dot(left.to(right.dtype), right, total, input_precision="ieee")


@jit
def _part(parts: Any, index: Any) -> Any:
    """The first query and their count, the same of the keys, the band's two edges, and the first score."""
    at = parts + 7 * index
    sizes = tl.load(at + 1).to(tl.int32), tl.load(at + 3).to(tl.int32)
    band = tl.load(at + 4).to(tl.int32), tl.load(at + 5).to(tl.int32)
    return tl.load(at), sizes[0], tl.load(at + 2), sizes[1], band[0], band[1], tl.load(at + 6)


@jit
def _scores(
    queries: Any, keys: Any, scale: Any, row: Any, column: Any, part: Any, hidden: Any, batch: Any, head: Any
) -> Any:
    """Minus infinity where a query does not see a key."""
    _, query_count, _, key_count, before, after, _ = part
    seen = (column[None, :] >= (row - before)[:, None]) & (
        column[None, :] <= tl.minimum(row + after, key_count - 1)[:, None]
    )
    if hidden[0] is not None:
        mask, strides = hidden
        starts = mask + (batch * strides[0] + head * strides[1] + row.to(tl.int64) * strides[2])
        inside = (row < query_count)[:, None] & (column < key_count)[None, :]
        seen &= tl.load(starts[:, None] + column[None, :] * strides[3], inside, 1) == 0
    return tl.where(seen, _product(queries, tl.trans(keys), None) * scale, float("-inf"))


@jit
def _dropped(values: Any, dropout: Any, row: Any, column: Any, part: Any, matrix: Any) -> Any:
    if dropout[0] is not None:
        _, query_count, _, key_count, _, _, first_score = part
        bit = (first_score + (matrix * query_count + row) * key_count)[:, None] + column[None, :]
        inside = (row < query_count)[:, None] & (column < key_count)[None, :]
        values *= (tl.load(dropout[0] + (bit >> 3), inside, 0).to(tl.int32) >> (bit & 7).to(tl.int32) & 1) * dropout[1]
    return values


@jit
def _forward(
    tensors: Any,
    strides: Any,
    peaks: Any,
    totals: Any,
    sink: Any,
    parts: Any,
    hidden: Any,
    dropout: Any,
    scale: Any,
    counts: Any,
    DEPTHS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """A program takes a run of one head's queries."""
    query, key, value, out = tensors
    tiles, heads, group, batches, tokens = counts
    program = tl.program_id(0)
    first_row, matrix = program % tiles * TILE, (program // tiles % (heads * batches)).to(tl.int64)
    head, batch = matrix % heads, matrix // heads
    part = _part(parts, program // tiles // (heads * batches))
    first_query, query_count, first_key, key_count, before, after, _ = part
    if first_row >= query_count:
        return
    row = first_row + tl.arange(0, TILE)
    is_query = row < query_count
    queries = tl.load(_rows(query, strides[0], batch, head, first_query + row, DEPTHS[0]), is_query[:, None], 0)
    peak, total = tl.full((TILE,), float("-inf"), tl.float32), tl.zeros((TILE,), tl.float32)
    if sink is not None:
        peak = tl.maximum(peak, tl.load(sink + head).to(tl.float32))
        total += (peak > float("-inf")).to(tl.float32)
    mixed = tl.zeros((TILE, DEPTHS[1]), tl.float32)
    for start in range(tl.maximum(first_row - before, 0), tl.minimum(first_row + TILE + after, key_count), TILE):
        column = start + tl.arange(0, TILE)
        is_key = (column < key_count)[:, None]
        keys = tl.load(_rows(key, strides[1], batch, head // group, first_key + column, DEPTHS[0]), is_key, 0)
        scores = _scores(queries, keys, scale, row, column, part, hidden, batch, head)
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        shift = tl.where(new_peak == float("-inf"), 0.0, new_peak)
        weights, fade = tl.exp(scores - shift[:, None]), tl.exp(peak - shift)
        values = tl.load(_rows(value, strides[2], batch, head // group, first_key + column, DEPTHS[1]), is_key, 0)
        mixed = _product(_dropped(weights, dropout, row, column, part, matrix), values, mixed * fade[:, None])
        peak, total = new_peak, total * fade + tl.sum(weights, 1)
    mixed /= tl.where(total == 0, 1.0, total)[:, None]
    tl.store(_rows(out, strides[3], batch, head, first_query + row, DEPTHS[1]), mixed, is_query[:, None])
    tl.store(peaks + matrix * tokens + first_query + row, peak, is_query)
    tl.store(totals + matrix * tokens + first_query + row, total, is_query)


@jit
def _backward(
    tensors: Any,
    strides: Any,
    peaks: Any,
    totals: Any,
    parts: Any,
    hidden: Any,
    dropout: Any,
    scale: Any,
    counts: Any,
    DEPTHS: tl.constexpr,
    TILE: tl.constexpr,
    SHARED: tl.constexpr,
) -> None:
    """A program takes runs of one head's keys. If others take the rest, the queries' gradient is `SHARED`."""
    query, key, value, out, slope, query_slope, key_slope, value_slope = tensors
    shares, key_heads, group, batches, tokens = counts
    program = tl.program_id(0)
    owner = (program // shares % (key_heads * batches)).to(tl.int64)
    key_head, batch = owner % key_heads, owner // key_heads
    part = _part(parts, program // shares // (key_heads * batches))
    first_query, query_count, first_key, key_count, before, after, _ = part
    for start in range(program % shares * TILE, key_count, shares * TILE):
        column = start + tl.arange(0, TILE)
        is_key, places = (column < key_count)[:, None], first_key + column
        keys = tl.load(_rows(key, strides[1], batch, key_head, places, DEPTHS[0]), is_key, 0)
        values = tl.load(_rows(value, strides[2], batch, key_head, places, DEPTHS[1]), is_key, 0)
        of_keys, of_values = tl.zeros((TILE, DEPTHS[0]), tl.float32), tl.zeros((TILE, DEPTHS[1]), tl.float32)
        for member in range(group):
            head, matrix = key_head * group + member, owner * group + member
            for first_row in range(tl.maximum(start - after, 0), tl.minimum(start + TILE + before, query_count), TILE):
                row = first_row + tl.arange(0, TILE)
                is_query, at = row < query_count, first_query + row
                queries = tl.load(_rows(query, strides[0], batch, head, at, DEPTHS[0]), is_query[:, None], 0)
                outputs = tl.load(_rows(out, strides[3], batch, head, at, DEPTHS[1]), is_query[:, None], 0)
                slopes = tl.load(_rows(slope, strides[4], batch, head, at, DEPTHS[1]), is_query[:, None], 0)
                peak = tl.load(peaks + matrix * tokens + at, is_query, 0)
                total = tl.load(totals + matrix * tokens + at, is_query, 0)
                peak, share = tl.where(total == 0, float("inf"), peak), 1 / tl.where(total == 0, 1.0, total)
                scores = _scores(queries, keys, scale, row, column, part, hidden, batch, head)
                weights = tl.exp(scores - peak[:, None]) * share[:, None]
                of_values = _product(tl.trans(_dropped(weights, dropout, row, column, part, matrix)), slopes, of_values)
                of_weights = _dropped(_product(slopes, tl.trans(values), None), dropout, row, column, part, matrix)
                mean = tl.sum(slopes.to(tl.float32) * outputs.to(tl.float32), 1)
                of_scores = weights * (of_weights - mean[:, None]) * scale
                of_keys = _product(tl.trans(of_scores), queries, of_keys)
                target = _rows(query_slope, strides[5], batch, head, at, DEPTHS[0])
                if SHARED:
                    tl.atomic_add(target, _product(of_scores, keys, None), is_query[:, None], sem="relaxed")
                else:
                    earlier = tl.load(target, is_query[:, None], 0)
                    tl.store(target, _product(of_scores, keys, earlier), is_query[:, None])
        tl.store(_rows(key_slope, strides[6], batch, key_head, places, DEPTHS[0]), of_keys, is_key)
        tl.store(_rows(value_slope, strides[7], batch, key_head, places, DEPTHS[1]), of_values, is_key)


def takes(query: Tensor, key: Tensor, value: Tensor, sink: Tensor | None, plan: Plan) -> bool:
    if query.dtype not in FLOATS or not plan.scores or needs_formula(query, key, value, sink, plan.hidden):
        return False
    return 0 < query.shape[3] <= _DEEPEST and 0 < value.shape[3] <= _DEEPEST


def _shared_arguments(query: Tensor, plan: Plan) -> tuple[Any, ...]:
    table = []
    for queries, keys, band, first_score in plan.parts:
        query_count, key_count = queries.stop - queries.start, keys.stop - keys.start
        reach = query_count + key_count  # a wider band changes nothing, and could overflow
        edges = [max(-reach, min(edge, reach)) for edge in band or (UNLIMITED, UNLIMITED)]
        table.append((queries.start, query_count, keys.start, key_count, *edges, first_score))
    parts = torch.tensor(table, dtype=torch.int64, device="cpu").to(query.device, non_blocking=True)
    hidden: tuple[Any, Any] = None, None
    if plan.hidden is not None:
        mask = plan.hidden.expand(*query.shape[:2], -1, -1)
        hidden = mask, tuple(0 if size == 1 else step for size, step in zip(mask.shape, mask.stride(), strict=True))
    dropout = None if plan.kept is None else plan.kept.contiguous(), 1 / plan.keep_prob
    return parts, hidden, dropout, float(plan.scale)


def _strided(*tensors: Tensor) -> tuple[tuple[Tensor, ...], tuple[tuple[int, ...], ...]]:
    tensors = tuple(with_dense_rows(each.resolve_neg()) for each in tensors)
    return tensors, tuple(each.stride()[:3] for each in tensors)


def _zeros_like(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """With its axes in the same order, as far as its rows stay dense."""
    return with_dense_rows(torch.zeros_like(tensor, dtype=dtype))


def gradients(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    sink: Tensor | None,
    plan: Plan,
    slope: Tensor,
    out: Tensor,
    peak: Tensor,
    total: Tensor,
) -> list[Any]:
    """Of the first four. The saved results may come from attention over more keys than these."""
    (batches, heads, tokens, depth), key_heads = query.shape, key.shape[1]
    found = _zeros_like(query, torch.float32), _zeros_like(key, key.dtype), _zeros_like(value, value.dtype)
    tile = _TILE if is_on_cpu(query) or max(depth, value.shape[3]) * query.element_size() <= 256 else _TILE // 2
    # Only a GPU needs more programs than there are heads, and pays for them with sums in any order.
    is_shared = not (is_on_cpu(query) or torch.are_deterministic_algorithms_enabled())
    shares = -(-max(part.keys.stop - part.keys.start for part in plan.parts) // tile) if is_shared else 1
    _backward[(shares * key_heads * batches * len(plan.parts),)](
        *_strided(query, key, value, out, slope.to(query.dtype), *found),
        peak.contiguous(),
        total.contiguous(),
        *_shared_arguments(query, plan),
        (shares, key_heads, heads // key_heads, batches, tokens),
        (depth, value.shape[3]),
        tile,
        is_shared,
    )
    if sink is not None:
        weights = ((sink.float().reshape(heads, 1, 1) - peak).exp() / total).masked_fill(total == 0, 0)
        sink = -(weights * slope * out).sum((0, 2, 3)).to(sink.dtype).view(sink.shape)
    return [found[0].to(query.dtype), *found[1:], sink]


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, query: Tensor, key: Tensor, value: Tensor, sink: Tensor | None, plan: Plan, order: Sequence[int]
    ) -> Results:
        (batches, heads, tokens, depth), group = query.shape, query.shape[1] // key.shape[1]
        axes, shape = [order.index(axis) for axis in range(4)], (batches, heads, tokens, value.shape[3])
        out = torch.empty_permuted(shape, axes, dtype=query.dtype, device=query.device)
        peak, total = (query.new_empty((batches, heads, tokens, 1), dtype=torch.float32) for _ in range(2))
        tiles = -(-max(part.queries.stop - part.queries.start for part in plan.parts) // _TILE)
        _forward[(tiles * heads * batches * len(plan.parts),)](
            *_strided(query, key, value, out),
            peak,
            total,
            None if sink is None else sink.contiguous(),
            *_shared_arguments(query, plan),
            (tiles, heads, group, batches, tokens),
            (depth, value.shape[3]),
            _TILE,
        )
        context.plan = plan._replace(hidden=None, kept=None)
        context.save_for_backward(query, key, value, sink, plan.hidden, plan.kept, out, peak, total)
        context.mark_non_differentiable(peak, total)
        return out, peak, total

    @staticmethod
    def backward(context: Any, slope: Tensor, *unused: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, sink, hidden, kept, *saved = context.saved_tensors
        inputs, plan = (query, key, value, sink), context.plan._replace(hidden=hidden, kept=kept)
        if not is_watched(slope, *inputs):
            return *gradients(*inputs, plan, slope, *saved), None, None

        def output(query: Tensor, key: Tensor, value: Tensor, sink: Tensor | None) -> Tensor:
            return formula.attend(query, key, value, None, sink, plan)[0]

        return *without_autocast(gradients_by_formula, output, inputs, slope), None, None


def attend(query: Tensor, key: Tensor, value: Tensor, sink: Tensor | None, plan: Plan, order: Sequence[int]) -> Results:
    """`order` is the permutation that brought the operands' axes into this order. The output is laid out to match."""
    return _Attention.apply(query, key, value, sink, plan, order)
