"""vllm-ascend's own forms of the experts' operators. A limit of 0 clips nothing."""

import math
from collections.abc import Sequence

from torch import Tensor

from lowland.ops.arguments import check_choice
from lowland.ops.declaration import operator
from lowland.ops.experts.gating import npu_moe_gating_top_k
from lowland.ops.matmul.gated import gated_codes
from lowland.ops.quantisation import fused

_grouped = operator(namespace="_C_ascend", unbuilt={"Tensor?": "bias offset"}, refuses_gradient=True, opaque=True)


@_grouped
def grouped_matmul_swiglu_quant_weight_nz_tensor_list(
    x: Tensor,
    weight: Sequence[Tensor],
    weight_scale: Sequence[Tensor],
    x_scale: Tensor,
    group_list: Tensor,
    *,
    swiglu_limit: float = 0.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """`npu_grouped_matmul_swiglu_quant` with a tensor for each expert."""
    codes, scales = gated_codes(x, weight, weight_scale, x_scale, group_list, limit=swiglu_limit)
    return codes, scales, scales.new_zeros(())


@_grouped
def grouped_matmul_swiglu_quant_weight_nz(
    x: Tensor, weight: Tensor, weight_scale: Tensor, x_scale: Tensor, group_list: Tensor, *, swiglu_limit: float = 0.0
) -> tuple[Tensor, Tensor, Tensor]:
    codes, scales = gated_codes(x, [weight], [weight_scale], x_scale, group_list, limit=swiglu_limit)
    return codes, scales, scales.new_zeros(())


@operator(namespace="_C_ascend", refuses_gradient=True, opaque=True)
def npu_dequant_swiglu_quant(
    x: Tensor,
    *,
    weight_scale: Tensor | None = None,
    activation_scale: Tensor | None = None,
    bias: Tensor | None = None,
    quant_scale: Tensor | None = None,
    quant_offset: Tensor | None = None,
    group_index: Tensor | None = None,
    activate_left: bool = True,
    quant_mode: int = 0,
    swiglu_mode: int = 0,
    clamp_limit: float = 0.0,
    glu_alpha: float = 1.0,
    glu_bias: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """torch_npu's operator of that name, but `swiglu_mode` 1 takes the two halves of a row, as its mode 2 does."""
    check_choice("swiglu_mode", swiglu_mode, (0, 1))
    return fused.npu_dequant_swiglu_quant(
        x,
        weight_scale=weight_scale,
        activation_scale=activation_scale,
        bias=bias,
        quant_scale=quant_scale,
        quant_offset=quant_offset,
        group_index=group_index,
        activate_left=activate_left,
        quant_mode=quant_mode,
        swiglu_mode=2 * swiglu_mode,
        clamp_limit=clamp_limit or math.inf,
        glu_alpha=glu_alpha,
        glu_bias=glu_bias,
    )


@operator(namespace="_C_ascend")
def moe_gating_top_k(
    x: Tensor,
    k: int,
    k_group: int,
    group_count: int,
    group_select_mode: int,
    renorm: int,
    norm_type: int,
    out_flag: bool,
    routed_scaling_factor: float,
    eps: float,
    bias_opt: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    return npu_moe_gating_top_k(
        x,
        k,
        bias=bias_opt,
        k_group=k_group,
        group_count=group_count,
        group_select_mode=group_select_mode,
        renorm=renorm,
        norm_type=norm_type,
        out_flag=out_flag,
        routed_scaling_factor=routed_scaling_factor,
        eps=eps,
    )
