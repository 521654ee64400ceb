"""npu_fused_infer_attention_score in its two versions, and the merging of their results."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from lowland.device import shim
from lowland.device.npu.graphs import updatable_calls
from lowland.errors import ArgumentError
from lowland.memory import check_memory
from lowland.ops.arguments import Lengths, check_axes, check_choice, check_floats, check_shape, prepare_to_write
from lowland.ops.attention.bands import UNLIMITED, reads_mask
from lowland.ops.attention.call import Call
from lowland.ops.attention.kernel import Plan
from lowland.ops.declaration import operator
from lowland.tracers import is_watched


@operator(
    unbuilt={
        "Tensor?": """
            dequant_scale1 quant_scale1 dequant_scale2 quant_scale2 quant_offset2 antiquant_scale antiquant_offset
            key_antiquant_scale key_antiquant_offset value_antiquant_scale value_antiquant_offset
            key_rope_antiquant_scale query_padding_size kv_padding_size key_shared_prefix value_shared_prefix
        """,
        "int?": "antiquant_mode key_antiquant_mode value_antiquant_mode",
        "int[]?": "actual_shared_prefix_len",
    },
    refuses_gradient=True,
    opaque=True,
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
    out, log_totals = Call(
        input_layout=input_layout,
        num_heads=num_heads,
        num_key_value_heads=num_key_value_heads,
        scale=scale,
        actual_seq_lengths=actual_seq_lengths,
        actual_seq_lengths_kv=actual_seq_lengths_kv,
        block_table=block_table,
        block_size=block_size,
        sparse_mode=sparse_mode,
        pre_tokens=pre_tokens,
        next_tokens=next_tokens,
        atten_mask=atten_mask,
        pse_shift=pse_shift,
        query_rope=query_rope,
        key_rope=key_rope,
        softmax_lse_flag=softmax_lse_flag,
    ).run(query, key, value)
    return out, out.new_empty(0, dtype=torch.float32) if log_totals is None else log_totals


@operator(
    unbuilt={
        "Tensor?": """
            dequant_scale_query dequant_scale_key dequant_offset_key dequant_scale_value dequant_offset_value
            dequant_scale_key_rope quant_scale_out quant_offset_out quant_scale_p
        """,
        "int?": """
            query_quant_mode key_quant_mode value_quant_mode query_dtype key_dtype value_dtype query_rope_dtype
            key_rope_dtype key_shared_prefix_dtype value_shared_prefix_dtype dequant_scale_query_dtype
            dequant_scale_key_dtype dequant_scale_value_dtype dequant_scale_key_rope_dtype out_dtype
        """,
    },
    refuses_gradient=True,
    opaque=True,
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
    out, log_totals = Call(
        input_layout=input_layout,
        num_heads=num_query_heads,
        num_key_value_heads=num_key_value_heads,
        scale=softmax_scale,
        actual_seq_lengths=actual_seq_qlen,
        actual_seq_lengths_kv=actual_seq_kvlen,
        block_table=block_table,
        block_size=block_size,
        sparse_mode=sparse_mode,
        pre_tokens=pre_tokens,
        next_tokens=next_tokens,
        atten_mask=atten_mask,
        pse_shift=pse_shift,
        query_rope=query_rope,
        key_rope=key_rope,
        learnable_sink=learnable_sink,
        softmax_lse_flag=return_softmax_lse,
    ).run(query, key, value)
    return out, out.new_empty(0, dtype=torch.float32) if log_totals is None else log_totals


_MOST_LAUNCHES = 16
_SECOND_NAMES = {
    "actual_seq_qlen": "actual_seq_lengths",
    "actual_seq_kvlen": "actual_seq_lengths_kv",
    "num_query_heads": "num_heads",
    "softmax_scale": "scale",
    "return_softmax_lse": "softmax_lse_flag",
}


def _out_form(function: Callable[..., tuple[Tensor, Tensor]]) -> Callable[..., tuple[Tensor, Tensor]]:
    """A server updates its graph with this for every layer of every step, so a plain call goes straight to `Call`."""
    name = function.__name__
    fields = {each: _SECOND_NAMES.get(each, each) for each in list(inspect.signature(function).parameters)[3:]}

    launches: dict[tuple[Any, ...], tuple[Plan, bool, float]] = {}  # the layers of a step all make the same one

    def is_plain(tensors: list[Any], keywords: dict[str, Any]) -> bool:
        tensors += [each for each in keywords.values() if isinstance(each, Tensor)]
        return not is_watched(*tensors) and keywords.keys() <= fields.keys() and all(map(shim.has_memory, tensors))

    def into(
        query: Tensor, key: Tensor, value: Tensor, *, out: Sequence[Tensor], workspace: Any = None, **keywords: Any
    ) -> tuple[Tensor, Tensor]:
        may_be_plain = not torch.compiler.is_dynamo_compiling() and updatable_calls.get() is None
        signature = may_be_plain and shim.call_signature(out[0], query, key, value, *keywords.values())
        if signature and (known := launches.get((signature, *keywords))):
            launch, uses_mask, scale = known
            get = keywords.get
            extras = get("query_rope"), get("key_rope"), get("atten_mask") if uses_mask else None, get("pse_shift")
            torch._C._increment_version(out[:1])
            try:
                launch.attend((out[0], None, query, key, value, *extras), get("block_table"), scale)
            except ArgumentError as error:
                error.args = (f"{name}: {error}",)
                raise
            return out[0], out[1]
        if may_be_plain and is_plain([query, key, value, out[0]], keywords):
            call = Call(**{fields[each]: given for each, given in keywords.items() if each != "inner_precise"})
            try:
                prepare_to_write("out", out[0])
                result, log_totals = call.run(query, key, value, out[0])
            except (ArgumentError, NotImplementedError) as error:
                error.args = (f"{name}: {error}",)
                raise
            has_listed_lengths = Tensor not in (type(call.actual_seq_lengths), type(call.actual_seq_lengths_kv))
            if signature and call.whole_launch and has_listed_lengths:
                if len(launches) >= _MOST_LAUNCHES:
                    launches.clear()
                launches[signature, *keywords] = call.whole_launch, reads_mask(call.sparse_mode), call.scale
        else:
            if not torch.compiler.is_dynamo_compiling():
                check_memory(f"{name}: out", out[0])
            result, log_totals = function(query, key, value, **keywords)
        if result is not out[0]:
            if out[0].numel() != result.numel():
                raise ArgumentError(f"{name}: out has shape {list(out[0].shape)}; expected {list(result.shape)}")
            out[0].copy_(result.view(out[0].shape))
        if log_totals is not None and log_totals.numel():
            out[1].resize_(log_totals.shape).copy_(log_totals)
        return out[0], out[1]

    return into


for _version in (npu_fused_infer_attention_score, npu_fused_infer_attention_score_v2):
    _version.out = _out_form(_version)  # type: ignore[union-attr]


def _no_workspace(name: str) -> None:
    def ask(query: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
        """The memory that attention needs beside its tensors, which is none."""
        return query.new_empty(0, dtype=torch.uint8)

    ask.__name__ = name
    operator(schema=None)(ask)


_no_workspace("_npu_fused_infer_attention_score_get_max_workspace")
_no_workspace("_npu_fused_infer_attention_score_v2_get_max_workspace")
_no_workspace("_npu_paged_attention_get_workspace")


@operator()
def npu_attention_update(lse: Sequence[Tensor], local_out: Sequence[Tensor], update_type: int) -> tuple[Tensor, Tensor]:
    """Attention over all the keys, from its results over parts of them. `update_type` 1 also gives the whole `lse`."""
    check_choice("update_type", update_type, (0, 1))
    if not lse or len(lse) != len(local_out):
        raise ArgumentError(f"lse has {len(lse)} tensors and local_out {len(local_out)}; expected one of each a part")
    check_axes("local_out", local_out[0], 2)
    for log_total, part in zip(lse, local_out, strict=True):
        check_floats(lse=log_total, local_out=part)
        check_shape("local_out", part, *local_out[0].shape)
        check_shape("lse", log_total, len(part))
    log_totals = torch.stack(list(lse)).float()
    # A part that saw no key has an infinite `lse`, and its output may hold anything.
    is_unseen = log_totals.isinf()
    log_totals = log_totals.masked_fill(is_unseen, -torch.inf)
    whole = log_totals.logsumexp(0)
    weighted = torch.stack(list(local_out)).float() * (log_totals - whole).exp()[..., None]
    out = weighted.masked_fill(is_unseen[..., None], 0).sum(0).to(local_out[0].dtype)
    return out, whole if update_type else whole.new_empty(0)
