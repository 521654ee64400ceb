"""The operators' other spelling: torch.ops.npu.NAME."""

from collections.abc import Callable
from typing import Any

import torch

from lowland.ops import attention, formats, matmul_collectives, quant_collectives

_QUANT = (
    "(Tensor x, Tensor scales, str hcom, int world_size, *, str? reduce_op='sum', int? output_dtype=None, "
    "int? x_dtype=None, int? scales_dtype=None) -> Tensor"
)
_SCALED = "Tensor? bias=None, Tensor? x1_scale=None, Tensor? x2_scale=None"
_OUTPUT = "int comm_turn=0, ScalarType? output_dtype=None, str? comm_mode=None"
_SCHEMAS: dict[Callable[..., Any], str] = {
    attention.npu_fusion_attention: (
        "(Tensor query, Tensor key, Tensor value, int head_num, str input_layout, Tensor? pse=None, "
        "Tensor? padding_mask=None, Tensor? atten_mask=None, float scale=1., float keep_prob=1., "
        "int pre_tockens=2147483647, int next_tockens=2147483647, int inner_precise=0, int[]? prefix=None, "
        "int[]? actual_seq_qlen=None, int[]? actual_seq_kvlen=None, int sparse_mode=0, bool gen_mask_parallel=True, "
        "bool sync=False, str softmax_layout='', Tensor? sink=None, Tensor? dropout_mask=None, int seed=0, "
        "int offset=0) -> (Tensor, Tensor, Tensor, Tensor, int, int, int)"
    ),
    formats.npu_format_cast: "(Tensor self, int acl_format) -> Tensor",
    formats.get_npu_format: "(Tensor self) -> int",
    quant_collectives.npu_quant_all_reduce: _QUANT,
    quant_collectives.npu_quant_reduce_scatter: _QUANT,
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


def register() -> None:
    for function, schema in _SCHEMAS.items():
        if not hasattr(torch.ops.npu, function.__name__):
            _library.define(function.__name__ + schema)
            _library.impl(function.__name__, function, "CompositeImplicitAutograd")
