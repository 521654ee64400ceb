"""The documented limits of torch_npu's operators on a card, one to a row. lowland's own operators do not have them."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from lowland.check.findings import ERROR, WARNING
from lowland.device.tensors import dtype_name

_BEFORE_950 = ("A2", "A3")
_COMPRESSED_MASK = (2048, 2048)


class Limit(NamedTuple):
    operators: str
    says: str
    holds: Callable[[Any], bool]  # is given the call's arguments as attributes
    families: tuple[str, ...] = (*_BEFORE_950, "950")
    source: str | None = None  # by default the operator's own page
    severity: str = ERROR

    def source_for(self, operator: str) -> str:
        return self.source or f"Ascend/op-plugin, docs/zh/custom_APIs/torch_npu, the page of {operator}"


def note_on(source: str) -> str:
    return f"from {source}; not confirmed on a card"


def _dtype(operators: str, argument: str, names: str) -> Limit:
    def holds(a: Any) -> bool:
        return not isinstance(given := getattr(a, argument), Tensor) or dtype_name(given.dtype) in names.split()

    return Limit(operators, f"{argument} must be {' or '.join(names.split())}", holds)


def _same_dtype(operators: str, first: str, second: str) -> Limit:
    def holds(a: Any) -> bool:
        return getattr(a, second) is None or getattr(a, second).dtype is getattr(a, first).dtype

    return Limit(operators, f"{second} must have the dtype of {first}", holds)


def _sizes(a: Any, name: str = "query") -> SimpleNamespace:
    """Of an operand of attention, by the letters of its layout."""
    layout = a.input_layout.upper()
    sizes = SimpleNamespace(**{"B": 1} | dict(zip(layout.replace("T", "S"), getattr(a, name).shape, strict=True)))
    if "H" in layout:
        heads = a.head_num if name == "query" else a.head_num * a.key.shape[2] // a.query.shape[2]
        sizes.D = sizes.H // heads
    return sizes


def _fits_mask(a: Any) -> bool:
    if a.atten_mask is None or a.sparse_mode >= 2 or a.atten_mask.dim() == 2:
        return True
    leading, batch = tuple(a.atten_mask.shape[:-2]), _sizes(a).B
    lengths = tuple(a.atten_mask.shape[-2:]) == (_sizes(a).S, _sizes(a, "key").S)
    return a.input_layout.upper() != "TND" and lengths and leading in ((batch, a.head_num), (batch, 1), (1, 1))


def _is_untrained(a: Any) -> bool:
    tensors = [each for each in tree_leaves(vars(a)) if isinstance(each, Tensor)]
    return not (torch.is_grad_enabled() and any(each.requires_grad for each in tensors))


_HALVES = "float16 bfloat16"
_ATTENTION = "npu_fusion_attention"
_OPTIMISERS = "Ascend/pytorch, torch_npu/optim/npu_fused_optim_base.py"
_WITHOUT_GRADIENT = """
    npu_add_rms_norm npu_all_gather_base_mm npu_apply_rotary_pos_emb npu_attention_update npu_clipped_swiglu
    npu_gemma_rms_norm npu_group_norm_silu npu_grouped_matmul npu_interleave_rope npu_layer_norm_eval
    npu_masked_softmax_with_rel_pos_bias npu_mm_all_reduce_base npu_mm_reduce_scatter_base npu_moe_finalize_routing
    npu_moe_gating_top_k_softmax npu_moe_init_routing npu_moe_init_routing_v2 npu_mrope npu_scatter_nd_update
    npu_top_k_top_p npu_transpose_batchmatmul
"""

LIMITS = [
    _dtype(_ATTENTION, "query", f"{_HALVES} float32"),
    _dtype(_ATTENTION, "atten_mask", "bool uint8"),
    _dtype(_ATTENTION, "sink", "float32"),
    _same_dtype(_ATTENTION, "query", "pse"),
    Limit(_ATTENTION, "head_num must be at most 256", lambda a: a.head_num <= 256),
    Limit(
        _ATTENTION,
        "heads must be at most 768 deep, and those of value no deeper than those of key",
        lambda a: _sizes(a, "value").D <= _sizes(a).D <= 768,
    ),
    Limit(_ATTENTION, "there must be 1 to 2^20 queries", lambda a: 1 <= _sizes(a).S <= 1 << 20),
    Limit(
        _ATTENTION,
        "at most 2048 sequences may be packed",
        lambda a: a.actual_seq_qlen is None or len(a.actual_seq_qlen) <= 2048,
    ),
    Limit(
        _ATTENTION,
        "sparse_mode 2 to 4 needs the 2048 by 2048 triangle as atten_mask",
        lambda a: a.sparse_mode < 2 or (a.atten_mask is not None and a.atten_mask.shape == _COMPRESSED_MASK),
    ),
    Limit(_ATTENTION, "atten_mask must be BNSS, B1SS, 11SS or SS, and in layout TND only SS", _fits_mask),
    Limit(
        "npu_rotary_mul",
        "the input, r1 and r2 must have 3 or 4 axes",
        lambda a: all(each.dim() in (3, 4) for each in (a.self, a.r1, a.r2)),
    ),
    Limit("npu_rotary_mul", "the last axis must be shorter than 896", lambda a: a.self.shape[-1] < 896, _BEFORE_950),
    Limit(
        "npu_rotary_mul",
        "in mode interleave, r1 and r2 must be the same for every batch and head",
        lambda a: a.rotary_mode == "half" or a.rotate is not None or sum(n > 1 for n in a.r1.shape[:-1]) < 2,
        _BEFORE_950,
    ),
    Limit(
        "npu_swiglu", "the input must have at most 8 axes, none empty", lambda a: a.self.dim() < 9 and a.self.numel()
    ),
    Limit("npu_add_rms_norm", "x1 must have at most 8 axes, none empty", lambda a: a.x1.dim() < 9 and a.x1.numel()),
    _dtype("npu_cross_entropy_loss", "target", "int64"),
    _dtype("npu_cross_entropy_loss", "weight", "float32"),
    Limit("npu_cross_entropy_loss", "there must be 1 to 200000 rows", lambda a: 0 < len(a.input) <= 200_000),
    Limit(
        "npu_cross_entropy_loss",
        "ignore_index must be less than the number of classes, and label_smoothing less than 1",
        lambda a: a.ignore_index < a.input.shape[1] and a.label_smoothing < 1,
    ),
    Limit(
        "npu_scaled_masked_softmax",
        "the last two axes must be multiples of 32 from 32 to 4096",
        lambda a: all(length in range(32, 4097, 32) for length in a.x.shape[2:]),
    ),
    _same_dtype("npu_group_norm_swish", "input", "weight"),
    _same_dtype("npu_group_norm_swish", "input", "bias"),
    _dtype("npu_grouped_matmul", "group_list", "int64"),
    Limit(
        "npu_grouped_matmul", "x and weight may list at most 128 tensors", lambda a: len(a.x) <= 128 >= len(a.weight)
    ),
    Limit(
        "npu_grouped_matmul",
        "the axis of x and of weight that is dense in memory must be shorter than 65536",
        lambda a: all(each.shape[-1 if each.stride(-1) == 1 else -2] < 65536 for each in (*a.x, *a.weight)),
        _BEFORE_950,
    ),
    Limit(
        "npu_quant_matmul",
        "the last axes of x1 and x2 must be 1 to 65535 long",
        lambda a: all(0 < each.shape[-1] <= 65535 for each in (a.x1, a.x2)),
    ),
    _dtype("npu_dynamic_quant", "input", _HALVES),
    _dtype("npu_dynamic_quant", "group_index", "int32"),
    _dtype("npu_interleave_rope", "x", _HALVES),
    Limit("npu_interleave_rope", "x must have 4 axes, the last 64 long", lambda a: a.x.shape[3:] == (64,)),
    Limit("npu_moe_gating_top_k", "there may be at most 2048 experts", lambda a: a.x.shape[1] <= 2048),
    Limit("npu_moe_gating_top_k", "a group must have over 2 experts", lambda a: a.x.shape[1] > 2 * a.group_count),
    _same_dtype("npu_moe_gating_top_k", "x", "bias"),
    _same_dtype("npu_top_k_top_p", "logits", "p"),
    _dtype("npu_top_k_top_p", "k", "int32"),
    Limit(
        "npu_mhc_pre npu_mhc_post npu_mhc_sinkhorn npu_masked_causal_conv1d",
        "it exists only on Ascend950",
        lambda a: False,
        _BEFORE_950,
    ),
    _dtype("npu_mhc_pre npu_mhc_post", "x", _HALVES),
    _dtype("npu_mhc_sinkhorn", "x", "float32"),
    Limit("npu_mhc_sinkhorn", "there must be 4, 6 or 8 streams", lambda a: a.x.shape[-1] in (4, 6, 8)),
    _dtype("npu_masked_causal_conv1d", "input", _HALVES),
    Limit(
        _WITHOUT_GRADIENT,
        "it has no gradient on Ascend, so a backward pass needs a torch.autograd.Function around it",
        _is_untrained,
        source="Ascend/op-plugin, op_plugin/config/derivatives.yaml",
        severity=WARNING,
    ),
    Limit(
        "NpuFusedOptimizerBase.step",
        "parameters must be float32 or float16",
        lambda a: all(each.dtype is not torch.bfloat16 for each in a.self._trained()),
        source=_OPTIMISERS,
    ),
    Limit(
        "NpuFusedOptimizerBase.zero_grad", "set_to_none must be false", lambda a: not a.set_to_none, source=_OPTIMISERS
    ),
]
