"""An expert's first half in int8: the grouped product, SwiGLU, and codes with a scale for each row."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lowland.errors import ArgumentError
from lowland.ops.arguments import check_choice, not_built
from lowland.ops.declaration import operator
from lowland.ops.dtype_codes import DtypeCode, name_of
from lowland.ops.matmul.grouped import npu_grouped_matmul
from lowland.ops.quantisation.scaled import quantise_rows
from lowland.ops.rows.activations import clipped_gate, halved_shape
from lowland.ops.rows.gates import npu_swiglu


def gated_codes(
    x: Tensor,
    weights: Sequence[Tensor],
    scales: Sequence[Tensor],
    x_scale: Tensor,
    group_list: Tensor,
    list_type: int = 0,
    limit: float = 0,
) -> tuple[Tensor, Tensor]:
    """With a `limit`, both halves are clipped before the gate."""
    if any(each.dtype is not torch.int8 for each in (x, *weights)):
        raise not_built(f"a product of {x.dtype} and {[each.dtype for each in weights]}")
    if not weights or len(scales) != len(weights):
        raise ArgumentError(f"there are {len(weights)} weights and {len(scales)} scales; expected as many, and some")
    grouping = {"group_list": group_list, "group_list_type": list_type, "group_type": 0, "split_item": 2}
    (rows,) = npu_grouped_matmul(
        [x],
        weights,
        scale=scales,
        per_token_scale=[x_scale],
        output_dtype=torch.float32,
        **grouping,  # type: ignore[arg-type]
    )
    if limit <= 0:
        return quantise_rows(npu_swiglu(rows), None)
    gate, other = rows.split(halved_shape(rows, 1)[1], 1)
    return quantise_rows(clipped_gate(gate, other, 1, limit, 0), None)


@operator(unbuilt={"Tensor?": "bias offset"}, refuses_gradient=True, opaque=True)
def npu_grouped_matmul_swiglu_quant(
    x: Tensor, weight: Tensor, group_list: Tensor, weight_scale: Tensor, x_scale: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The codes, their scales, and their offset, which is 0."""
    codes, scales = gated_codes(x, [weight], [weight_scale], x_scale, group_list)
    return codes, scales, scales.new_zeros(())


@operator(
    unbuilt={
        "Tensor?": "smooth_scale bias",
        "Tensor[]?": "weight_assist_matrix",
        "int?": "dequant_mode dequant_dtype quant_mode x_dtype weight_dtype weight_scale_dtype x_scale_dtype",
    },
    refuses_gradient=True,
    opaque=True,
)
def npu_grouped_matmul_swiglu_quant_v2(
    x: Tensor,
    weight: Sequence[Tensor],
    weight_scale: Sequence[Tensor],
    x_scale: Tensor,
    group_list: Tensor,
    *,
    quant_dtype: DtypeCode = None,
    group_list_type: int | None = 0,
    tuning_config: Sequence[int] | None = None,
) -> tuple[Tensor, Tensor]:
    """The same, with the weights in a list, and groups by their ends or by their sizes."""
    check_choice("group_list_type", group_list_type, (None, 0, 1))
    if quant_dtype and name_of(quant_dtype, "quant_dtype") != "int8":
        raise not_built(f"quant_dtype {name_of(quant_dtype, 'quant_dtype')}")
    return gated_codes(x, weight, weight_scale, x_scale, group_list, group_list_type or 0)
