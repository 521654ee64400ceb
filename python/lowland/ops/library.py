"""The table of torch_npu's operators, and their other spelling: torch.ops.npu.NAME."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from lowland.ops import (
    activations,
    attention,
    attention_gradient,
    dropout,
    experts,
    formats,
    infer_attention,
    matmul_collectives,
    matmuls,
    norms,
    paged_cache,
    quant_collectives,
    quantisation,
    rotary,
)
from lowland.ops.arguments import Lengths
from lowland.ops.dtype_codes import DtypeCode

# The schemas of these are read from their signatures.
_OPERATORS: list[Callable[..., Any]] = [
    activations.npu_swiglu,
    attention.npu_fusion_attention,
    attention_gradient.npu_fusion_attention_grad,
    dropout._npu_dropout_gen_mask,
    experts.npu_moe_init_routing_v2,
    experts.npu_moe_token_permute,
    experts.npu_moe_token_unpermute,
    infer_attention.npu_fused_infer_attention_score,
    infer_attention.npu_fused_infer_attention_score_v2,
    infer_attention._npu_paged_attention,
    matmuls.npu_grouped_matmul,
    matmuls.npu_quant_matmul,
    norms.npu_add_rms_norm,
    norms.npu_rms_norm,
    paged_cache.npu_gather_pa_kv_cache,
    paged_cache.npu_scatter_pa_kv_cache,
    paged_cache._npu_reshape_and_cache,
    quant_collectives.npu_quant_all_reduce,
    quant_collectives.npu_quant_reduce_scatter,
    quantisation.npu_convert_weight_to_int4pack,
    quantisation.npu_dynamic_quant,
    quantisation.npu_quantize,
    quantisation.npu_trans_quant_param,
    rotary.npu_apply_rotary_pos_emb,
    rotary.npu_rotary_mul,
]
_PYTHON_ONLY: list[Callable[..., Any]] = [
    attention.npu_fusion_attention_v3,
    attention_gradient.npu_fusion_attention_grad_v3,
]
_WORKSPACES = (
    "_npu_paged_attention_get_workspace",
    "_npu_fused_infer_attention_score_get_max_workspace",
    "_npu_fused_infer_attention_score_v2_get_max_workspace",
)
_SCHEMA_TYPES: dict[Any, str] = {
    **{kind: kind.__name__ for kind in (Tensor, int, float, bool, str)},
    **{kind | None: f"{kind.__name__}?" for kind in (Tensor, int, bool, str)},
    Sequence[int]: "int[]",
    Sequence[Tensor]: "Tensor[]",
    list[Tensor]: "Tensor[]",
    Sequence[Tensor] | None: "Tensor[]?",
    Sequence[int] | None: "int[]?",
    DtypeCode: "int?",
    Lengths: "int[]?",
    None: "()",
}

_SCALED = "Tensor? bias=None, Tensor? x1_scale=None, Tensor? x2_scale=None"
_OUTPUT = "int comm_turn=0, ScalarType? output_dtype=None, str? comm_mode=None"
_SCHEMAS: dict[Callable[..., Any], str] = {
    formats.npu_format_cast: "(Tensor self, int acl_format) -> Tensor",
    formats.get_npu_format: "(Tensor self) -> int",
    matmul_collectives.npu_mm_all_reduce_base: (
        "(Tensor x1, Tensor x2, str hcom, *, str reduce_op='sum', Tensor? bias=None, Tensor? antiquant_scale=None, "
        "Tensor? antiquant_offset=None, Tensor? x3=None, Tensor? dequant_scale=None, Tensor? pertoken_scale=None, "
        "Tensor? comm_quant_scale_1=None, Tensor? comm_quant_scale_2=None, int antiquant_group_size=0, "
        "int comm_turn=0, int? y_dtype=None, int? x1_dtype=None, int? x2_dtype=None) -> Tensor"
    ),
    matmul_collectives.npu_all_gather_base_mm: (
        f"(Tensor self, Tensor x2, str hcom, int world_size, *, {_SCALED}, int gather_index=0, "
        f"bool gather_output=True, {_OUTPUT}) -> (Tensor, Tensor)"
    ),
    matmul_collectives.npu_mm_reduce_scatter_base: (
        f"(Tensor self, Tensor x2, str hcom, int world_size, *, str reduce_op='sum', {_SCALED}, {_OUTPUT}) -> Tensor"
    ),
}
_library = torch.library.Library("npu", "FRAGMENT")

BY_NAME = {function.__name__: function for function in (*_OPERATORS, *_SCHEMAS, *_PYTHON_ONLY)}
BY_NAME |= dict.fromkeys(_WORKSPACES, infer_attention.no_workspace)


def _schema(function: Callable[..., Any]) -> str:
    signature, written = inspect.signature(function), getattr(function, "written", ())
    positional: list[str] = []
    keywords = [f"{kind} {name}=None" for name, kind in getattr(function, "unbuilt", {}).items()]
    for name, parameter in signature.parameters.items():
        # Where Python takes a tensor or a list, Ascend's schema has a list for lengths and a tensor for groups.
        kind = "Tensor?" if name == "group_list" else _SCHEMA_TYPES[parameter.annotation]
        alias = f"({'ab'[written.index(name)]}!)" if name in written else ""
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        (keywords if parameter.kind is parameter.KEYWORD_ONLY else positional).append(f"{kind}{alias} {name}{default}")
    results = signature.return_annotation
    returns = _SCHEMA_TYPES.get(results) or f"({', '.join(_SCHEMA_TYPES[each] for each in results.__args__)})"
    return f"({', '.join([*positional, '*', *keywords] if keywords else positional)}) -> {returns}"


def register() -> None:
    for function in (*_OPERATORS, *_SCHEMAS):
        if not hasattr(torch.ops.npu, function.__name__):
            _library.define(function.__name__ + (_SCHEMAS.get(function) or _schema(function)))
            _library.impl(function.__name__, function, "CompositeImplicitAutograd")
