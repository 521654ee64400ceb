"""The operators for prompts and for decoding that came before npu_fused_infer_attention_score."""

from collections.abc import Sequence

from torch import Tensor

from lowland.errors import ArgumentError
from lowland.ops.arguments import check_indices, check_shape, prepare_to_write, with_dense_rows
from lowland.ops.attention import kernel, layouts
from lowland.ops.attention.bands import UNLIMITED
from lowland.ops.attention.call import Call
from lowland.ops.declaration import operator
from lowland.tracers import only_describes


@operator(
    unbuilt={"Tensor?": "padding_mask deq_scale1 quant_scale1 deq_scale2 quant_scale2 quant_offset2"},
    refuses_gradient=True,
    opaque=True,
)
def npu_prompt_flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    atten_mask: Tensor | None = None,
    pse_shift: Tensor | None = None,
    actual_seq_lengths: Sequence[int] | None = None,
    num_heads: int = 1,
    scale_value: float = 1.0,
    pre_tokens: int = UNLIMITED,
    next_tokens: int = 0,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    actual_seq_lengths_kv: Sequence[int] | None = None,
    sparse_mode: int = 0,
) -> Tensor:
    return Call(
        input_layout=input_layout,
        num_heads=num_heads,
        num_key_value_heads=num_key_value_heads,
        scale=scale_value,
        actual_seq_lengths=actual_seq_lengths,
        actual_seq_lengths_kv=actual_seq_lengths_kv,
        sparse_mode=sparse_mode,
        pre_tokens=pre_tokens,
        next_tokens=next_tokens,
        atten_mask=atten_mask,
        pse_shift=pse_shift,
        may_decode=False,
    ).run(query, key, value)[0]


@operator(
    unbuilt={
        "Tensor?": """
            padding_mask antiquant_scale antiquant_offset dequant_scale1 quant_scale1 dequant_scale2 quant_scale2
            quant_offset2 kv_padding_size
        """
    },
    refuses_gradient=True,
    opaque=True,
)
def npu_incre_flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    atten_mask: Tensor | None = None,
    pse_shift: Tensor | None = None,
    actual_seq_lengths: Sequence[int] | None = None,
    block_table: Tensor | None = None,
    num_heads: int = 1,
    scale_value: float = 1.0,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    block_size: int = 0,
    inner_precise: int = 1,
) -> Tensor:
    """`actual_seq_lengths` are those of the keys."""
    return Call(
        input_layout=input_layout,
        num_heads=num_heads,
        num_key_value_heads=num_key_value_heads,
        scale=scale_value,
        actual_seq_lengths_kv=actual_seq_lengths,
        block_table=block_table,
        block_size=block_size,
        atten_mask=atten_mask,
        pse_shift=pse_shift,
    ).run(query, key, value)[0]


def _attend_into(
    out: Tensor, operands: Sequence[Tensor], sequences: list[kernel.Sequence], table: Tensor | None, scale: float
) -> None:
    query, key, value = operands
    check_shape("out", out, *query.shape[1:3], value.shape[3])
    if not out.is_floating_point():
        raise ArgumentError(f"out is {out.dtype}; expected floats")
    prepare_to_write("out", out)
    target = with_dense_rows(out)
    whole = kernel.Operands(target[None], None, query, key, value)
    kernel.Plan(whole, sequences, table is not None).attend(tuple(whole), table, scale)
    if target is not out:
        out.copy_(target)


@operator(writes="out", refuses_gradient=True, opaque=True)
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
    query = layouts.standard("query", query, "TND", num_heads)
    key = layouts.standard("key_cache", key_cache, "BSND", num_kv_heads)
    value = layouts.standard("value_cache", value_cache, "BSND", num_kv_heads)
    if only_describes(query):
        return
    count = query.shape[1]
    check_indices("block_table", block_table, 2)
    check_indices("context_lens", context_lens)
    check_shape("context_lens", context_lens, count)
    if len(block_table) < count:
        raise ArgumentError(f"block_table has {len(block_table)} rows for {count} queries")
    spans = layouts.each_own("context_lens", context_lens.tolist(), count, block_table.shape[1] * key.shape[1])
    sequences = [kernel.Sequence(index, 1, 0, keys, 0, keys) for index, (_, keys) in enumerate(spans)]
    _attend_into(out, (query, key, value), sequences, block_table, scale_value)


@operator(writes="out", refuses_gradient=True, opaque=True)
def _npu_flash_attention_unpad(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    seq_len: Tensor,
    scale_value: float,
    num_heads: int,
    num_kv_heads: int,
    out: Tensor,
) -> None:
    """Sequences that lie end to end as token, head, depth. Every token sees all of its own, as in an encoder."""
    query = layouts.standard("query", query, "TND", num_heads)
    key = layouts.standard("key", key, "TND", num_kv_heads)
    value = layouts.standard("value", value, "TND", num_kv_heads)
    check_indices("seq_len", seq_len, 1)
    if only_describes(query):
        return
    ends = seq_len.cumsum(0).tolist()
    spans = layouts.end_to_end("the sums of seq_len", ends, min(query.shape[1], key.shape[1]))
    sequences = [kernel.Sequence(first, length, first, length, length, length) for first, length in spans]
    _attend_into(out, (query, key, value), sequences, None, scale_value)


@operator(writes="out", refuses_gradient=True, opaque=True)
def _npu_flash_attention_unpad_v2(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    seq_len: Tensor,
    scale_value: float,
    num_heads: int,
    num_kv_heads: int,
    *,
    kernel_type: int | None = 0,
    out: Tensor,
) -> None:
    _npu_flash_attention_unpad(query, key, value, seq_len, scale_value, num_heads, num_kv_heads, out)


@operator(writes="out", refuses_gradient=True, opaque=True)
def _npu_flash_attention_qlens(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    block_table: Tensor,
    mask: Tensor,
    seq_len: Tensor,
    context_lens: Tensor,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    out: Tensor,
) -> None:
    """Causal attention of each sequence's last `seq_len` tokens over paged caches. `mask` is only a card's template."""
    query, out = (each.unflatten(1, (num_heads, -1)) if each.dim() == 2 else each for each in (query, out))
    query = layouts.standard("query", query, "TND", num_heads)
    key = layouts.standard("key_cache", key_cache, "BSND", num_kv_heads)
    value = layouts.standard("value_cache", value_cache, "BSND", num_kv_heads)
    if only_describes(query):
        return
    check_indices("block_table", block_table, 2)
    check_indices("seq_len", seq_len, 1)
    check_indices("context_lens", context_lens)
    check_shape("context_lens", context_lens, count := len(seq_len))
    if len(block_table) < count:
        raise ArgumentError(f"block_table has {len(block_table)} rows for {count} sequences")
    queries = layouts.end_to_end("the sums of seq_len", seq_len.cumsum(0).tolist(), query.shape[1])
    contexts = layouts.each_own("context_lens", context_lens.tolist(), count, block_table.shape[1] * key.shape[1])
    sequences = [
        kernel.Sequence(first, length, 0, keys, length, keys - length)
        for (first, length), (_, keys) in zip(queries, contexts, strict=True)
    ]
    _attend_into(out, (query, key, value), sequences, block_table, scale_value)
