"""The attention kernel of the serving operators: sequences of any lengths, grouped heads, and paged keys."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

import lowland.language
from lowland._core import runtime
from lowland.device.tensors import backing, is_on_cpu, labelled_like
from lowland.errors import ArgumentError
from lowland.jit import jit
from lowland.ops.arguments import check_floats, check_range, if_outside, not_built
from lowland.tracers import only_describes

tl: Any = lowland.language

_KEYS = 64
_FEWEST_KEYS_OF_A_PART = 256
_PROGRAMS_FOR_A_THREAD, _PROGRAMS_FOR_A_GPU = 4, 256


class Sequence(NamedTuple):
    """Where its queries and keys are on the token axis. Query i sees the keys i - before to i + after."""

    first_query: int
    queries: int
    first_key: int
    keys: int
    before: int
    after: int


@jit
def _rows_at(tensor: Any, strides: Any, outer: Any, token: Any, head: Any) -> Any:
    return (tensor + (outer * strides[0] + token * strides[1] + head * strides[2]))[:, None]


@jit
def _scores(queries: Any, keys: Any) -> Any:
    return tl.dot(queries, tl.trans(keys), input_precision="ieee")


@jit
def _attend(
    tensors: Any,
    strides: Any,
    sequences: Any,
    table: Any,
    table_width: Any,
    parts: Any,
    scale: Any,
    PAGE: tl.constexpr,
    GROUP: tl.constexpr,
    DEPTHS: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    """A program takes a run of one sequence's queries, with all the heads that share a head of the keys.

    With `parts`, it takes one part of the keys, and each part has an output of its own.
    """
    out, log_totals, query, key, value, query_rope, key_rope, hidden, bias = tensors
    kv_head, sequence = tl.program_id(1).to(tl.int64), tl.program_id(2).to(tl.int64)
    span = sequences + 6 * sequence
    first_query, query_count, first_key = tl.load(span), tl.load(span + 1), tl.load(span + 2)
    key_count, before, after = tl.load(span + 3), tl.load(span + 4), tl.load(span + 5)
    first_row = (tl.program_id(0) if parts is None else tl.program_id(0) // parts[0]) * ROWS
    if first_row >= query_count * GROUP:
        return
    row = first_row + tl.arange(0, ROWS)
    token, head = (row // GROUP).to(tl.int64), kv_head * GROUP + row % GROUP
    is_query = (row < query_count * GROUP)[:, None]
    depth, value_depth = tl.arange(0, DEPTHS[0])[None, :], tl.arange(0, DEPTHS[1])[None, :]
    queries = tl.load(_rows_at(query, strides[2], sequence, first_query + token, head) + depth, is_query, 0)
    if query_rope is not None:
        rope_depth = tl.arange(0, DEPTHS[2])[None, :]
        ropes = tl.load(_rows_at(query_rope, strides[5], sequence, first_query + token, head) + rope_depth, is_query, 0)

    peak, total = tl.full((ROWS,), float("-inf"), tl.float32), tl.zeros((ROWS,), tl.float32)
    mixed = tl.zeros((ROWS, DEPTHS[1]), tl.float32)
    lowest, highest = row // GROUP - before, tl.minimum(row // GROUP + after, key_count - 1)
    begin = tl.maximum(first_row // GROUP - before, 0)
    stop = tl.minimum((first_row + ROWS - 1) // GROUP + after + 1, key_count)
    if parts is not None:
        part, share = tl.program_id(0) % parts[0], tl.cdiv(tl.maximum(stop - begin, 0), parts[0] * KEYS) * KEYS
        begin, stop = begin + part * share, tl.minimum(begin + (part + 1) * share, stop)
        out, log_totals = out + part.to(tl.int64) * parts[1] * DEPTHS[1], log_totals + part.to(tl.int64) * parts[1]
    for start in range(begin, stop, KEYS):
        position = start + tl.arange(0, KEYS)
        is_key = position < stop
        if table is None:
            outer, slot = sequence, (first_key + position).to(tl.int64)
        else:
            page = tl.load(table + sequence * table_width + position // PAGE, is_key, 0).to(tl.int64)
            outer, slot = page, (position % PAGE).to(tl.int64)
        scores = _scores(queries, tl.load(_rows_at(key, strides[3], outer, slot, kv_head) + depth, is_key[:, None], 0))
        if query_rope is not None:
            at = _rows_at(key_rope, strides[6], outer, slot, kv_head) + rope_depth
            scores += _scores(ropes, tl.load(at, is_key[:, None], 0))
        scores *= scale
        inside = is_query & is_key[None, :]
        if bias is not None:
            in_bias = _rows_at(bias, strides[8], sequence, token, head) + position[None, :]
            scores += tl.load(in_bias, inside, 0).to(tl.float32)
        seen = (position[None, :] >= lowest[:, None]) & (position[None, :] <= highest[:, None])
        if hidden is not None:
            seen &= tl.load(_rows_at(hidden, strides[7], sequence, token, head) + position[None, :], inside, 1) == 0
        scores = tl.where(seen, scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        shift = tl.where(new_peak == float("-inf"), 0.0, new_peak)
        weights, fade = tl.exp(scores - shift[:, None]), tl.exp(peak - shift)
        values = tl.load(_rows_at(value, strides[4], outer, slot, kv_head) + value_depth, is_key[:, None], 0)
        mixed = tl.dot(weights.to(values.dtype), values, mixed * fade[:, None], input_precision="ieee")
        peak, total = new_peak, total * fade + tl.sum(weights, 1)

    mixed /= tl.where(total == 0, 1.0, total)[:, None]
    tl.store(_rows_at(out, strides[0], sequence, first_query + token, head) + value_depth, mixed, is_query)
    if log_totals is not None:
        at = _rows_at(log_totals, strides[1], sequence, first_query + token, head)
        tl.store(at, (peak + tl.log(total))[:, None], is_query)


@jit
def _merge(tensors: Any, strides: Any, partial: Any, sizes: Any, parts: Any, DEPTH: tl.constexpr) -> None:
    """A program weighs one head's results over the parts of the keys by their softmaxes' denominators."""
    (out, log_totals), (outs, logs), (tokens, heads) = tensors, partial, sizes
    row, depth = tl.program_id(0).to(tl.int64), tl.arange(0, DEPTH)
    peak, total, mixed = float("-inf"), 0.0, tl.zeros((DEPTH,), tl.float32)
    for part in range(parts):
        at = row + tl.num_programs(0).to(tl.int64) * part
        log_total = tl.load(logs + at)
        if log_total != float("-inf"):
            new_peak = tl.maximum(peak, log_total)
            weight, fade = tl.exp(log_total - new_peak), tl.exp(peak - new_peak)
            peak, total = new_peak, total * fade + weight
            mixed = mixed * fade + weight * tl.load(outs + at * DEPTH + depth)
    batch, token, head = row // heads // tokens, row // heads % tokens, row % heads
    at = batch * strides[0][0] + token * strides[0][1] + head * strides[0][2]
    tl.store(out + at + depth, mixed / tl.where(total == 0, 1.0, total))
    if log_totals is not None:
        at = batch * strides[1][0] + token * strides[1][1] + head * strides[1][2]
        tl.store(log_totals + at, peak + tl.log(total))


class Operands(NamedTuple):
    """Each is batch, token, head, depth, with dense rows. Sequences that share a batch of 1 lie end to end in it.

    With a block table, the first two axes of the keys and values are page and slot. `hidden` and `bias` have the keys
    as their last axis.
    """

    out: Tensor
    log_totals: Tensor | None
    query: Tensor
    key: Tensor
    value: Tensor
    query_rope: Tensor | None = None
    key_rope: Tensor | None = None
    hidden: Tensor | None = None
    bias: Tensor | None = None


def _strides(tensor: Tensor | None) -> tuple[int, ...] | None:
    if tensor is None:
        return None
    strides = tensor.stride()
    return strides[:3] if tensor.shape[0] > 1 else (0, *strides[1:3])


def _check_fit(operands: Operands, is_paged: bool) -> None:
    query, key, value = operands.query, operands.key, operands.value
    given = [each for each in (query, key, value, operands.query_rope, operands.key_rope) if each is not None]
    check_floats(query=query)
    if any(each.dtype is not query.dtype for each in given):
        raise not_built(f"a mixture of dtypes, {[each.dtype for each in given]},")
    fits = key.shape[:3] == value.shape[:3] and query.shape[3] == key.shape[3] and query.shape[2] % key.shape[2] == 0
    fits = (
        fits
        and query.shape[3] > 0
        and value.shape[3] > 0
        and (key.shape[:2].numel() > 0 if is_paged else len(key) == len(query))
    )
    if fits and len(given) > 3:
        fits = [each.shape for each in given[3:]] == [(*each.shape[:3], given[3].shape[3]) for each in (query, key)]
    if not fits:
        shapes = [list(each.shape) for each in given]
        raise ArgumentError(f"query, key, value and any ropes do not fit together: as BSND they are {shapes}")


def _check_table(table: Tensor, sequences: list[Sequence], pages: int, page_size: int) -> None:
    """Only the entries that the kernel reads count. Programs pad the others as they like."""

    def check_reached(_: int, table: Tensor) -> None:
        table = backing(table)[: len(sequences)]
        reached = [(-each.before, each.keys if each.queries else 0) for each in sequences]
        first, stop = torch.tensor(reached, device=table.device).view(-1, 2).clamp(min=0).T[..., None]
        starts = torch.arange(table.shape[1], device=table.device) * page_size
        check_range("block_table", table[(starts + page_size > first) & (starts < stop) & (first < stop)], 0, pages)

    if_outside(table, 0, pages, check_reached, is_fatal=False)


def _parts(programs: int, keys: int, on_cpu: bool) -> int:
    """Into how many the keys are split, so that a few long sequences still keep the device busy."""
    threads = runtime.thread_count()
    wanted = (_PROGRAMS_FOR_A_THREAD * threads if threads > 1 else 1) if on_cpu else _PROGRAMS_FOR_A_GPU
    return max(min(-(-wanted // max(programs, 1)), keys // _FEWEST_KEYS_OF_A_PART), 1)


class Plan:
    """All that a launch needs but its tensors. It serves any that have the shapes and strides of `operands`."""

    def __init__(self, operands: Operands, sequences: list[Sequence], is_paged: bool) -> None:
        """The caller has checked the lengths and the masks."""
        _check_fit(operands, is_paged)
        query, key = operands.query, operands.key
        if only_describes(query):
            return
        self._sequences, self._pages, self._sizes = sequences, key.shape[:2], operands.out.shape
        self._strides, self._on_cpu = tuple(map(_strides, operands)), is_on_cpu(query)
        self._spans = torch.tensor(sequences, dtype=torch.int32, device="cpu")
        if self._on_cpu:
            self._spans = labelled_like(self._spans, query)
        group = query.shape[2] // key.shape[2]
        rows = group * max((each.queries for each in sequences), default=0)
        tile_rows = group if self._on_cpu and rows == group else 16 if rows <= 16 else 64
        depths = key.shape[3], operands.value.shape[3], 0 if operands.key_rope is None else operands.key_rope.shape[3]
        self._tiling = key.shape[1] if is_paged else 0, group, depths, tile_rows, _KEYS
        tiles, keys = -(-rows // tile_rows), max((each.keys for each in sequences), default=0)
        self._parts = _parts(tiles * key.shape[2] * len(sequences), keys, self._on_cpu)
        self._launch = _attend[(tiles * self._parts, key.shape[2], len(sequences))]

    def attend(self, tensors: tuple[Any, ...], table: Tensor | None, scale: float) -> None:
        """Fills the sequences' rows of `out` and `log_totals`. The tensors begin where the operands would."""
        query = tensors[2]
        if only_describes(query):
            return
        if table is not None:
            _check_table(table, self._sequences, *self._pages)
        spans = self._spans if self._on_cpu else self._spans.to(query.device, non_blocking=True)
        paging = (None, 0) if table is None else (table.contiguous(), table.shape[1])
        if self._parts == 1:
            self._launch(tensors, self._strides, spans, *paging, None, float(scale), *self._tiling)
            return
        outs = query.new_empty((self._parts, *self._sizes), dtype=torch.float32)
        logs = query.new_full(outs.shape[:-1], -torch.inf, dtype=torch.float32)
        rows, strides = self._sizes[:3].numel(), (_strides(outs[0]), _strides(logs[0]), *self._strides[2:])
        self._launch(
            (outs, logs, *tensors[2:]), strides, spans, *paging, (self._parts, rows), float(scale), *self._tiling
        )
        _merge[(rows,)](
            tensors[:2], self._strides[:2], (outs, logs), tuple(self._sizes[1:3]), self._parts, self._sizes[3]
        )
