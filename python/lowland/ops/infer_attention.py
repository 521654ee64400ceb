"""Attention for serving: Ascend's layouts and arguments, checked and brought to the one kernel."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from lowland.distributed.errors import ArgumentError
from lowland.ops import flash
from lowland.ops.arguments import (
    Lengths,
    check_floats,
    check_indices,
    check_shape,
    listed,
    not_built,
    refuses,
    with_dense_rows,
    without_gradient,
    writes,
)
from lowland.ops.attention import UNLIMITED, band_of

_OPERATOR = "npu_fused_infer_attention_score"
_LAYOUTS = (
    "BSH BSND BNSD NSD TND NTD BNSD_BSND BSH_BNSD BSND_BNSD BSH_NBSD BSND_NBSD BNSD_NBSD TND_NTD NTD_TND"
).split()


def _standard(name: str, tensor: Tensor, layout: str, heads: int) -> Tensor:
    """A view as batch, token, head, depth."""
    shape = list(tensor.shape)
    if len(shape) != len(layout) or (shape[2] % heads if layout == "BSH" else shape[layout.index("N")] != heads):
        raise ArgumentError(f"{_OPERATOR}: {name} of shape {shape} is not {layout} with {heads} heads")
    if layout == "BSH":
        return tensor.view(*shape[:2], heads, shape[2] // heads)
    if len(shape) == 3:
        tensor, layout = tensor[None], "B" + layout.replace("T", "S")
    return tensor if layout == "BSND" else tensor.permute([layout.index(axis) for axis in "BSND"])


def _allocate(like: Tensor, sizes: Sequence[int], layout: str, dtype: torch.dtype, fill: float | None) -> Tensor:
    batch, tokens, heads, depth = sizes
    extents = {"B": batch, "S": tokens, "T": tokens, "N": heads, "D": depth, "H": heads * depth}
    result = like.new_empty([extents[axis] for axis in layout], dtype=dtype)
    return result if fill is None else result.fill_(fill)


def _cache_layout(cache: Tensor, block_size: int, heads: int) -> str:
    if cache.dim() == 5:
        raise not_built(_OPERATOR, "a cache in the NZ layout")
    if cache.dim() == 3:
        return "BSH"
    return "BNSD" if cache.shape[1:2] == (heads,) and block_size in (0, *cache.shape[2:3]) else "BSND"


def _each_own(name: str, lengths: list[int], batch: int, limit: int) -> list[tuple[int, int]]:
    """Start and length, for sequences that each have a batch entry or a row of the block table."""
    lengths = (lengths or [limit]) * (batch if len(lengths) <= 1 else 1)
    if len(lengths) < batch or not all(0 <= length <= limit for length in lengths[:batch]):
        raise ArgumentError(f"{name} are {lengths}; expected {batch} lengths of at most {limit}")
    return [(0, length) for length in lengths[:batch]]


def _end_to_end(name: str, ends: list[int], limit: int) -> list[tuple[int, int]]:
    if not ends or [0, *ends] != sorted([0, *ends]) or ends[-1] > limit:
        raise ArgumentError(f"{name} are {ends}; expected running totals of at most {limit} tokens")
    return [(start, stop - start) for start, stop in itertools.pairwise([0, *ends])]


def _per_score(name: str, tensor: Tensor, sequences: list[flash.Sequence], heads: int) -> Tensor:
    """A mask or a bias as batch, query, head, key."""
    queries, keys = max(each.queries for each in sequences), max(each.keys for each in sequences)
    wide = with_dense_rows(tensor)
    if wide.dim() == 2:  # for one query the rows are the batch's
        wide = wide[:, None] if queries == 1 and len(wide) == len(sequences) else wide[None]
    if wide.dim() == 3:
        wide = wide[:, None]
    fits = wide.dim() == 4 and len(wide) in (1, len(sequences)) and wide.shape[1] in (1, heads)
    if not fits or wide.shape[2] < queries or wide.shape[3] < keys:
        needed = [len(sequences), heads, queries, keys]
        raise ArgumentError(f"{_OPERATOR}: {name} of shape {list(tensor.shape)} does not cover {needed}")
    return wide.expand(-1, heads, -1, -1).transpose(1, 2)


def _sequence(query: tuple[int, int], key: tuple[int, int], mode: int, before: int, after: int) -> flash.Sequence:
    reach = query[1] + key[1]  # a wider band changes nothing, and could overflow
    before, after = (max(-reach, min(edge, reach)) for edge in band_of(mode, before, after, query[1], key[1]))
    return flash.Sequence(*query, *key, before, after)


def _check_fit(operands: flash.Operands, is_paged: bool) -> None:
    query, key, value = operands.query, operands.key, operands.value
    given = [each for each in (query, key, value, operands.query_rope, operands.key_rope) if each is not None]
    check_floats(_OPERATOR, query=query)
    if any(each.dtype is not query.dtype for each in given):
        raise not_built(_OPERATOR, f"a mixture of dtypes, {[each.dtype for each in given]},")
    fits = key.shape[:3] == value.shape[:3] and query.shape[3] == key.shape[3] and query.shape[2] % key.shape[2] == 0
    fits = fits and query.shape[3] > 0 and value.shape[3] > 0 and (len(key) > 0 if is_paged else len(key) == len(query))
    if fits and len(given) > 3:
        fits = [each.shape for each in given[3:]] == [(*each.shape[:3], given[3].shape[3]) for each in (query, key)]
    if not fits:
        shapes = [list(each.shape) for each in given]
        raise ArgumentError(f"query, key, value and any ropes do not fit together: as BSND they are {shapes}")


@refuses(
    tensors="""dequant_scale1 quant_scale1 dequant_scale2 quant_scale2 quant_offset2 antiquant_scale antiquant_offset
    key_antiquant_scale key_antiquant_offset value_antiquant_scale value_antiquant_offset key_rope_antiquant_scale
    query_padding_size kv_padding_size key_shared_prefix value_shared_prefix""",
    numbers="antiquant_mode key_antiquant_mode value_antiquant_mode",
    lists="actual_shared_prefix_len",
)
def npu_fused_infer_attention_score(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    pse_shift: Tensor | None = None,
    atten_mask: Tensor | None = None,
    actual_seq_lengths: Lengths = None,
    actual_seq_lengths_kv: Lengths = None,
    block_table: Tensor | None = None,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    num_heads: int = 1,
    scale: float = 1.0,
    pre_tokens: int = UNLIMITED,
    next_tokens: int = UNLIMITED,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
    inner_precise: int = 0,
    block_size: int = 0,
    softmax_lse_flag: bool = False,
) -> tuple[Tensor, Tensor]:
    """`softmax(scale * query @ key.T + pse_shift) @ value`, and if asked the log of each softmax's denominator."""
    if input_layout not in _LAYOUTS:
        raise ArgumentError(f"{_OPERATOR}: input_layout is {input_layout!r}; expected one of {', '.join(_LAYOUTS)}")
    if sparse_mode not in range(5):
        raise not_built(_OPERATOR, f"sparse_mode {sparse_mode}")
    if not isinstance(key, Tensor) or not isinstance(value, Tensor):
        raise not_built(_OPERATOR, "a list of keys or values")
    if num_heads < 1 or num_key_value_heads < 0:
        raise ArgumentError(f"{_OPERATOR}: num_heads is {num_heads} and num_key_value_heads {num_key_value_heads}")
    layout, out_layout = input_layout.split("_")[0], input_layout.split("_")[-1]
    kv_heads, is_packed = num_key_value_heads or num_heads, "T" in layout

    def queries(name: str, tensor: Tensor) -> Tensor:
        return _standard(name, with_dense_rows(tensor), layout, num_heads)

    def keys(name: str, tensor: Tensor) -> Tensor:
        own = layout if block_table is None else _cache_layout(tensor, block_size, kv_heads)
        return _standard(name, with_dense_rows(tensor), own, kv_heads)

    query, key, value = queries("query", query), keys("key", key), keys("value", value)
    query_lengths, key_lengths = listed(actual_seq_lengths), listed(actual_seq_lengths_kv)
    batch, tokens = query.shape[:2]
    if is_packed:
        query_spans = _end_to_end("actual_seq_lengths", query_lengths, tokens)
    else:  # Ascend ignores the lengths of single queries
        query_spans = _each_own("actual_seq_lengths", query_lengths if tokens > 1 else [], batch, tokens)
    if block_table is not None:
        check_indices(_OPERATOR, "block_table", block_table, 2)
        if not key_lengths or len(block_table) < len(query_spans) or block_size not in (0, key.shape[1]):
            needs = f"a row for each sequence, actual_seq_lengths_kv, and the cache's block_size, {key.shape[1]}"
            raise ArgumentError(f"{_OPERATOR}: block_table needs {needs}")
        capacity = block_table.shape[1] * key.shape[1]
        key_spans = _each_own("actual_seq_lengths_kv", key_lengths, len(query_spans), capacity)
    elif is_packed:
        key_spans = _end_to_end("actual_seq_lengths_kv", key_lengths, key.shape[1])
    else:
        key_spans = _each_own("actual_seq_lengths_kv", key_lengths, batch, key.shape[1])
    if len(key_spans) != len(query_spans):
        raise ArgumentError(f"{_OPERATOR}: actual_seq_lengths and actual_seq_lengths_kv must be of one length")

    # From mode 2 on, the mask is a fixed triangle that only stands for the band.
    hidden = atten_mask if sparse_mode < 2 else None
    is_decoding = tokens == 1 and not is_packed and query_rope is None
    if (sparse_mode == 0 and atten_mask is None) or (is_decoding and sparse_mode in (0, 2)):
        sparse_mode = 1
    spans = zip(query_spans, key_spans, strict=True)
    sequences = [_sequence(*pair, sparse_mode, pre_tokens, next_tokens) for pair in spans]

    is_padded = sum(length for _, length in query_spans) < batch * tokens
    out = _allocate(query, (*query.shape[:3], value.shape[3]), out_layout, query.dtype, 0 if is_padded else None)
    totals_layout = "TND" if is_packed else "BNSD"
    log_totals = query.new_empty(0, dtype=torch.float32)
    if softmax_lse_flag:
        log_totals = _allocate(query, (*query.shape[:3], 1), totals_layout, torch.float32, -torch.inf)
    operands = flash.Operands(
        _standard("the output", out, out_layout, num_heads),
        _standard("softmax_lse", log_totals, totals_layout, num_heads) if softmax_lse_flag else None,
        query,
        key,
        value,
        None if query_rope is None else queries("query_rope", query_rope),
        None if key_rope is None else keys("key_rope", key_rope),
        None if hidden is None or not sequences else _per_score("atten_mask", hidden, sequences, num_heads),
        None if pse_shift is None or not sequences else _per_score("pse_shift", pse_shift, sequences, num_heads),
    )
    _check_fit(operands, block_table is not None)
    flash.attend(operands, sequences, block_table, scale)
    return without_gradient(_OPERATOR, out, query, key, value), log_totals


@refuses(
    tensors="""dequant_scale_query dequant_scale_key dequant_offset_key dequant_scale_value dequant_offset_value
    dequant_scale_key_rope quant_scale_out quant_offset_out quant_scale_p""",
    numbers="""query_quant_mode key_quant_mode value_quant_mode query_dtype key_dtype value_dtype query_rope_dtype
    key_rope_dtype key_shared_prefix_dtype value_shared_prefix_dtype dequant_scale_query_dtype dequant_scale_key_dtype
    dequant_scale_value_dtype dequant_scale_key_rope_dtype out_dtype""",
)
def npu_fused_infer_attention_score_v2(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    pse_shift: Tensor | None = None,
    atten_mask: Tensor | None = None,
    actual_seq_qlen: Lengths = None,
    actual_seq_kvlen: Lengths = None,
    block_table: Tensor | None = None,
    learnable_sink: Tensor | None = None,
    num_query_heads: int = 1,
    num_key_value_heads: int = 0,
    softmax_scale: float = 1.0,
    pre_tokens: int = UNLIMITED,
    next_tokens: int = UNLIMITED,
    input_layout: str = "BSH",
    sparse_mode: int = 0,
    block_size: int = 0,
    inner_precise: int = 0,
    return_softmax_lse: bool = False,
) -> tuple[Tensor, Tensor]:
    """The same under other names. `learnable_sink` is a score for each head that takes weight but adds no value."""
    out, log_totals = npu_fused_infer_attention_score(
        query,
        key,
        value,
        pse_shift=pse_shift,
        atten_mask=atten_mask,
        actual_seq_lengths=actual_seq_qlen,
        actual_seq_lengths_kv=actual_seq_kvlen,
        block_table=block_table,
        query_rope=query_rope,
        key_rope=key_rope,
        num_heads=num_query_heads,
        scale=softmax_scale,
        pre_tokens=pre_tokens,
        next_tokens=next_tokens,
        input_layout=input_layout,
        num_key_value_heads=num_key_value_heads,
        sparse_mode=sparse_mode,
        block_size=block_size,
        softmax_lse_flag=return_softmax_lse or learnable_sink is not None,
    )
    if learnable_sink is not None:
        check_shape(_OPERATOR + "_v2", "learnable_sink", learnable_sink, num_query_heads)
        totals = _standard("softmax_lse", log_totals, "TND" if "T" in input_layout else "BNSD", num_query_heads)
        with_sink = torch.logaddexp(totals, learnable_sink.detach().float()[:, None])
        shares = (totals - with_sink).exp().masked_fill(totals == -torch.inf, 0)
        _standard("the output", out, input_layout.split("_")[-1], num_query_heads).mul_(shares)
        totals.copy_(with_sink)
    return out, log_totals if return_softmax_lse else log_totals.new_empty(0)


def _into(
    operator: Callable[..., tuple[Tensor, Tensor]], *arguments: Any, out: Sequence[Tensor], **keywords: Any
) -> Any:
    """An operator's `.out` form."""
    keywords.pop("workspace", None)
    result, log_totals = operator(*arguments, **keywords)
    if out[0].numel() != result.numel():
        raise ArgumentError(f"{operator.__name__}: out has shape {list(out[0].shape)}; expected {list(result.shape)}")
    out[0].copy_(result.view(out[0].shape))
    if log_totals.numel():
        out[1].resize_(log_totals.shape).copy_(log_totals)
    return out[0], out[1]


for _operator in (npu_fused_infer_attention_score, npu_fused_infer_attention_score_v2):
    _operator.out = functools.partial(_into, _operator)  # type: ignore[union-attr]


def no_workspace(query: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
    """What the operators that ask for attention's workspace give. The kernel needs none."""
    return query.new_empty(0, dtype=torch.uint8)


@writes("out")
def _npu_paged_attention(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    block_table: Tensor,
    context_lens: Tensor,
    out: Tensor,
    *,
    workspace: Tensor | None = None,
) -> None:
    """Attention of one token a sequence, over caches of block, slot, head, depth."""
    operator = "_npu_paged_attention"
    check_indices(operator, "block_table", block_table, 2)
    check_shape(operator, "context_lens", context_lens, *query.shape[:1])
    if num_heads < 1 or num_kv_heads < 1 or len(block_table) < len(query):
        raise ArgumentError(f"{operator}: it needs at least one head, and a row of block_table for each query")
    query = _standard("query", with_dense_rows(query), "TND", num_heads)
    key = _standard("key_cache", with_dense_rows(key_cache), "BSND", num_kv_heads)
    value = _standard("value_cache", with_dense_rows(value_cache), "BSND", num_kv_heads)
    check_shape(operator, "out", out, *query.shape[1:3], value.shape[3])
    target = with_dense_rows(out)
    operands = flash.Operands(target[None], None, query, key, value)
    _check_fit(operands, is_paged=True)
    spans = _each_own("context_lens", context_lens.tolist(), len(out), block_table.shape[1] * key.shape[1])
    sequences = [flash.Sequence(index, 1, 0, keys, 0, keys) for index, (_, keys) in enumerate(spans)]
    flash.attend(operands, sequences, block_table, scale_value)
    if target is not out:
        out.copy_(target)
