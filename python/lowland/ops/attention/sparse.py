"""DeepSeek's sparse attention: an indexer picks each query's best keys, and attention reads only those."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lowland.errors import ArgumentError
from lowland.ops.arguments import (
    check_axes,
    check_choice,
    check_floats,
    check_indices,
    check_range,
    check_shape,
    listed,
    not_built,
)
from lowland.ops.attention import layouts
from lowland.ops.declaration import operator
from lowland.tracers import only_describes

_NO_EDGE = 2**63 - 1
_STEP_ELEMENTS = 1 << 23  # of the largest temporary


class _Batch(NamedTuple):
    query_layout: str
    key_layout: str
    query_lengths: Tensor | None
    key_lengths: Tensor | None
    table: Tensor | None
    sparse_mode: int

    def check(self, query: Tensor, key: Tensor, edges: tuple[int, int]) -> None:
        check_choice("layout_query", self.query_layout, ("BSND", "TND"))
        check_choice("the keys' layout", self.key_layout, (self.query_layout, "PA_BSND"))
        check_choice("sparse_mode", self.sparse_mode, (0, 3))
        check_axes("query", query, len(self.query_layout))
        check_axes("key", key, len(self.key_layout.removeprefix("PA_")))
        if edges != (_NO_EDGE, _NO_EDGE):
            raise not_built("pre_tokens or next_tokens")
        if not key.shape[-2] or query.shape[-2] % key.shape[-2]:
            raise ArgumentError(f"{query.shape[-2]} heads of queries cannot share {key.shape[-2]} of keys")
        if (self.table is None) == (self.key_layout == "PA_BSND"):
            raise ArgumentError("block_table goes with the layout PA_BSND, and only with that")

    def room(self, key: Tensor) -> int:
        """The most keys that a sequence can have."""
        return key.shape[-3] * (1 if self.table is None else self.table.shape[-1])

    def steps(self, query: Tensor, key: Tensor, cost: Callable[[int], int]) -> Iterator[tuple[Any, Any, Tensor]]:
        """For each run of a sequence's queries: their index, that of its keys, and how many keys each query sees."""
        names = "actual_seq_lengths_query", "actual_seq_lengths_key or actual_seq_lengths_kv"
        if self.query_layout == "TND":
            queries = layouts.end_to_end(names[0], listed(self.query_lengths), len(query))
        else:
            queries = layouts.each_own(names[0], listed(self.query_lengths), *query.shape[:2])
        if self.key_layout == "TND":
            keys = layouts.end_to_end(names[1], listed(self.key_lengths), len(key))
        else:
            keys = layouts.each_own(names[1], listed(self.key_lengths), len(queries), self.room(key))
        if self.table is not None:
            check_indices("block_table", self.table, 2)
        rows = len(keys) if self.key_layout == "TND" else len(key if self.table is None else self.table)
        if rows < len(queries):
            raise ArgumentError(f"there are keys for {rows} of {len(queries)} sequences")
        for number, ((first, count), (first_key, length)) in enumerate(zip(queries, keys, strict=False)):
            at = torch.arange(first_key, first_key + length, device=key.device)
            in_keys: tuple[Any, ...] = (at,) if self.key_layout == "TND" else (number, at)
            if self.table is not None:
                in_keys = self.table[number, at // key.shape[1]], at % key.shape[1]
                check_range("block_table", in_keys[0], 0, len(key))
            step = max(_STEP_ELEMENTS // max(cost(length), 1), 1)
            for start in range(0, count if length else 0, step):
                place = torch.arange(start, min(start + step, count), device=key.device)
                seen = place + (length - count + 1) if self.sparse_mode == 3 else torch.full_like(place, length)
                yield (first + place,) if self.query_layout == "TND" else (number, place), in_keys, seen


def _best_keys(
    batch: _Batch, query: Tensor, key: Tensor, weights: Tensor, key_scale: Tensor | None, count: int
) -> tuple[Tensor, Tensor]:
    if count < 1 or query.shape[-1] != key.shape[-1]:
        raise ArgumentError(f"cannot find {count} keys of {list(key.shape)} for queries of {list(query.shape)}")
    shape, kv_heads = (*query.shape[:-2], key.shape[-2], count), key.shape[-2]
    indices, values = (
        query.new_full(shape, -1, dtype=torch.int32),
        query.new_full(shape, -torch.inf, dtype=torch.float32),
    )
    if only_describes(query):
        return indices, values
    for in_queries, in_keys, seen in batch.steps(query, key, lambda length: length * query.shape[-2]):
        queries, shares = (each[in_queries].float().unflatten(1, (kv_heads, -1)) for each in (query, weights))
        scores = torch.einsum("qngd,knd->qngk", queries, key[in_keys].float()).relu_().mul_(shares[..., None]).sum(2)
        if key_scale is not None:
            scores *= key_scale[in_keys].T
        scores.masked_fill_(torch.arange(scores.shape[2], device=key.device) >= seen[:, None, None], -torch.inf)
        best, order = (each[..., :count] for each in scores.sort(descending=True, stable=True))
        kept = *in_queries, slice(None), slice(order.shape[2])
        indices[kept], values[kept] = order.masked_fill(order >= seen[:, None, None], -1).int(), best
    return indices, values


@operator(refuses_gradient=True, opaque=True)
def npu_lightning_indexer(
    query: Tensor,
    key: Tensor,
    weights: Tensor,
    *,
    actual_seq_lengths_query: Tensor | None = None,
    actual_seq_lengths_key: Tensor | None = None,
    block_table: Tensor | None = None,
    layout_query: str = "BSND",
    layout_key: str = "BSND",
    sparse_count: int = 2048,
    sparse_mode: int = 3,
    pre_tokens: int = _NO_EDGE,
    next_tokens: int = _NO_EDGE,
    return_value: bool = False,
) -> tuple[Tensor, Tensor]:
    """The keys with the highest sum over heads of `weights * relu(query @ key)`, then -1; and if asked those sums."""
    batch = _Batch(layout_query, layout_key, actual_seq_lengths_query, actual_seq_lengths_key, block_table, sparse_mode)
    batch.check(query, key, (pre_tokens, next_tokens))
    check_floats(query=query, key=key, weights=weights)
    check_shape("weights", weights, *query.shape[:-1])
    indices, values = _best_keys(batch, query, key, weights, None, sparse_count)
    return indices, values.to(query.dtype) if return_value else query.new_empty(0)


@operator(unbuilt={"int?": "query_dtype key_dtype"}, refuses_gradient=True, opaque=True)
def npu_quant_lightning_indexer(
    query: Tensor,
    key: Tensor,
    weights: Tensor,
    query_dequant_scale: Tensor,
    key_dequant_scale: Tensor,
    query_quant_mode: int,
    key_quant_mode: int,
    *,
    actual_seq_lengths_query: Tensor | None = None,
    actual_seq_lengths_key: Tensor | None = None,
    block_table: Tensor | None = None,
    layout_query: str = "BSND",
    layout_key: str = "BSND",
    sparse_count: int = 2048,
    sparse_mode: int = 3,
    pre_tokens: int = _NO_EDGE,
    next_tokens: int = _NO_EDGE,
) -> Tensor:
    """The same for int8, with a scale for each head of each token."""
    batch = _Batch(layout_query, layout_key, actual_seq_lengths_query, actual_seq_lengths_key, block_table, sparse_mode)
    batch.check(query, key, (pre_tokens, next_tokens))
    if query_quant_mode or key_quant_mode or {query.dtype, key.dtype} != {torch.int8}:
        raise not_built(f"{query.dtype} and {key.dtype} in modes {query_quant_mode} and {key_quant_mode}")
    check_shape("weights", weights, *query.shape[:-1])
    check_shape("query_dequant_scale", query_dequant_scale, *query.shape[:-1])
    check_shape("key_dequant_scale", key_dequant_scale, *key.shape[:-1])
    return _best_keys(batch, query, key, weights.float() * query_dequant_scale, key_dequant_scale, sparse_count)[0]


def _attend(
    batch: _Batch,
    query: Tensor,
    key: Tensor,
    read: Callable[[Any], tuple[Tensor, Tensor]],
    depth: int,
    indices: Tensor,
    block: int,
    scale: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """`read` gives the keys and the values of `depth` at an index. The last two results are by head, token, group."""
    kv_heads = key.shape[-2]
    check_indices("sparse_indices", indices)
    check_shape("sparse_indices", indices, *query.shape[:-2], kv_heads, *indices.shape[-1:])
    if block < 1 or not indices.shape[-1]:
        raise ArgumentError(f"sparse_block_size is {block}, for {indices.shape[-1]} indices; expected at least 1")
    out, statistics = query.new_zeros((*query.shape[:-1], depth)), (*indices.shape[:-1], query.shape[-2] // kv_heads)
    peaks, totals = (query.new_full(statistics, each, dtype=torch.float32) for each in (-torch.inf, 0))
    if not only_describes(query):
        check_range("sparse_indices", indices, -1, -(-batch.room(key) // block))
        within, heads = torch.arange(block, device=key.device), torch.arange(kv_heads, device=key.device)[:, None]
        cost = kv_heads * indices.shape[-1] * block * query.shape[-1]
        for in_queries, in_keys, seen in batch.steps(query, key, lambda length: cost):
            at = (indices[in_queries][..., None] * block + within).flatten(2)
            is_hidden = (at < 0) | (at >= seen[:, None, None])
            at = at.masked_fill(is_hidden, 0)
            keys, values = read((*(each[at] if isinstance(each, Tensor) else each for each in in_keys), heads))
            scores = query[in_queries].float().unflatten(1, (kv_heads, -1)) @ keys.mT * scale
            peak = scores.masked_fill_(is_hidden[:, :, None], -torch.inf).amax(3, keepdim=True)
            weights = (scores - peak.masked_fill(peak == -torch.inf, 0)).exp()
            total = weights.sum(3, keepdim=True)
            out[in_queries] = (weights @ values / total.masked_fill(total == 0, 1)).flatten(1, 2).to(out.dtype)
            peaks[in_queries], totals[in_queries] = peak[..., 0], total[..., 0]
    return out, peaks.transpose(-2, -3).contiguous(), totals.transpose(-2, -3).contiguous()


@operator(unbuilt={"Tensor?": "sinks"}, refuses_gradient=True, opaque=True)
def npu_sparse_flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    sparse_indices: Tensor,
    scale_value: float,
    *,
    block_table: Tensor | None = None,
    actual_seq_lengths_query: Tensor | None = None,
    actual_seq_lengths_kv: Tensor | None = None,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    sparse_block_size: int = 1,
    layout_query: str = "BSND",
    layout_kv: str = "BSND",
    sparse_mode: int = 3,
    pre_tokens: int = _NO_EDGE,
    next_tokens: int = _NO_EDGE,
    attention_mode: int = 0,
    return_softmax_lse: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Attention over the blocks of keys that `sparse_indices` names, and if asked each softmax's maximum and sum."""
    batch = _Batch(layout_query, layout_kv, actual_seq_lengths_query, actual_seq_lengths_kv, block_table, sparse_mode)
    batch.check(query, key, (pre_tokens, next_tokens))
    check_choice("attention_mode", attention_mode, (0, 2))
    check_floats(query=query, key=key, value=value)
    check_shape("key", key, *value.shape[:-1], query.shape[-1])
    if (query_rope is None) != (key_rope is None):
        raise ArgumentError("query_rope and key_rope go together")
    if query_rope is not None:
        check_shape("query_rope", query_rope, *query.shape[:-1], *query_rope.shape[-1:])
        check_shape("key_rope", key_rope, *key.shape[:-1], query_rope.shape[-1])
        query = torch.cat((query, query_rope), -1)

    def read(at: Any) -> tuple[Tensor, Tensor]:
        return torch.cat([each[at] for each in (key, key_rope) if each is not None], -1).float(), value[at].float()

    out, peaks, totals = _attend(
        batch, query, key, read, value.shape[-1], sparse_indices, sparse_block_size, scale_value
    )
    return (out, peaks, totals) if return_softmax_lse else (out, peaks.new_empty(0), totals.new_empty(0))


@operator(
    unbuilt={"Tensor?": "key_dequant_scale value_dequant_scale sinks", "int?": "key_dtype value_dtype"},
    refuses_gradient=True,
    opaque=True,
)
def npu_kv_quant_sparse_flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    sparse_indices: Tensor,
    scale_value: float,
    key_quant_mode: int,
    value_quant_mode: int,
    *,
    block_table: Tensor | None = None,
    actual_seq_lengths_query: Tensor | None = None,
    actual_seq_lengths_kv: Tensor | None = None,
    sparse_block_size: int = 1,
    layout_query: str = "BSND",
    layout_kv: str = "BSND",
    sparse_mode: int = 3,
    pre_tokens: int = _NO_EDGE,
    next_tokens: int = _NO_EDGE,
    attention_mode: int = 0,
    quant_scale_repo_mode: int = 1,
    tile_size: int = 128,
    rope_head_dim: int = 64,
) -> Tensor:
    """A key's bytes are its codes, its rotated part in the query's dtype, and a float32 scale for each tile of codes.

    A value is codes alone, with the scales of its key.
    """
    batch = _Batch(layout_query, layout_kv, actual_seq_lengths_query, actual_seq_lengths_kv, block_table, sparse_mode)
    batch.check(query, key, (pre_tokens, next_tokens))
    check_choice("attention_mode", attention_mode, (0, 2))
    check_floats(query=query)
    if (key_quant_mode, value_quant_mode, quant_scale_repo_mode) != (2, 2, 1):
        raise not_built("a key_quant_mode or value_quant_mode but 2, or a quant_scale_repo_mode but 1,")
    depth = query.shape[-1] - rope_head_dim
    if key.dtype not in (torch.int8, torch.float8_e4m3fn) or value.dtype is not key.dtype:
        raise ArgumentError(f"key is {key.dtype} and value {value.dtype}; expected both int8 or both float8_e4m3fn")
    if not 0 < tile_size <= depth <= min(query.shape[-1], *value.shape[-1:]) or depth % tile_size:
        raise ArgumentError(f"a depth of {depth}, without rope_head_dim, is not tiles of {tile_size} that value has")
    widths = [depth, rope_head_dim * query.element_size(), 4 * depth // tile_size]
    check_shape("key", key, *value.shape[:-1], sum(widths))

    def read(at: Any) -> tuple[Tensor, Tensor]:
        codes, rope, scales = (each.contiguous() for each in key.view(torch.uint8)[at].split(widths, -1))
        steps = scales.view(torch.float32).repeat_interleave(tile_size, -1)
        keys = torch.cat((codes.view(key.dtype).float() * steps, rope.view(query.dtype).float()), -1)
        return keys, value.view(torch.uint8)[at][..., :depth].view(key.dtype).float() * steps

    return _attend(batch, query, key, read, depth, sparse_indices, sparse_block_size, scale_value)[0]
