"""Quantisation straight after a norm or an activation. What passes between them stays in float32."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lowland.errors import ArgumentError
from lowland.ops.arguments import check_axes, check_choice, check_floats, check_indices, check_shape, not_built
from lowland.ops.declaration import operator
from lowland.ops.dtype_codes import DtypeCode, name_of
from lowland.ops.gradients import refusing_gradient
from lowland.ops.quantisation.codes import LARGEST_CODES, rounded_to
from lowland.ops.quantisation.scaled import group_of_each_row, quantise_rows
from lowland.ops.rows.activations import clipped_gate, halved_shape, halves
from lowland.ops.rows.norms import check_addend, normalise


def _as_codes(values: Tensor, dst_type: DtypeCode) -> Tensor:
    kind = "int8" if dst_type is None else name_of(dst_type, "dst_type")
    if kind == "int8":
        return rounded_to(values, torch.int8)
    if kind not in ("float8_e4m3fn", "float8_e5m2"):
        raise not_built(f"dst_type {kind} with given scales")
    return values.detach().clamp(-LARGEST_CODES[kind], LARGEST_CODES[kind]).to(getattr(torch, kind))


def _normalised_sum(
    x1: Tensor, x2: Tensor, gamma: Tensor, beta: Tensor | None, epsilon: float
) -> tuple[Tensor, Tensor]:
    check_floats(x1=x1)
    check_addend(x1, x2)
    check_shape("beta", beta, *gamma.shape)
    sums = x1 + x2
    normed = normalise(sums.detach().float(), None, gamma.detach(), epsilon)[0]
    return normed if beta is None else normed + beta.detach(), sums


@operator()
def npu_add_rms_norm_quant(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    scales1: Tensor,
    zero_points1: Tensor | None,
    beta: Tensor | None = None,
    scales2: Tensor | None = None,
    zero_points2: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-6,
    div_mode: bool = True,
    dst_type: DtypeCode = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The norm of `x1 + x2`, plus `beta`, as codes by each of the two scales; and that sum."""
    if axis not in (-1, x1.dim() - 1):
        raise not_built(f"axis {axis}")
    if scales2 is None and zero_points2 is not None:
        raise ArgumentError("zero_points2 needs scales2")
    normed, sums = _normalised_sum(x1, x2, gamma, beta, epsilon)

    def codes(number: int, scales: Tensor | None, zero_points: Tensor | None) -> Tensor:
        if scales is None:
            return _as_codes(torch.zeros_like(normed), dst_type)
        for name, each in (("scales", scales), ("zero_points", zero_points)):
            if each is not None and each.shape != (1,):
                check_shape(f"{name}{number}", each, *gamma.shape)
        values = normed / scales if div_mode else normed * scales
        return _as_codes(values if zero_points is None else values + zero_points, dst_type)

    both = codes(1, scales1, zero_points1), codes(2, scales2, zero_points2)
    inputs = x1, x2, gamma, beta, scales1, zero_points1, scales2, zero_points2
    return *refusing_gradient("npu_add_rms_norm_quant", both, inputs), sums


@operator(opaque=True)
def npu_add_rms_norm_dynamic_quant(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    *,
    smooth_scale1: Tensor | None = None,
    smooth_scale2: Tensor | None = None,
    beta: Tensor | None = None,
    epsilon: float = 1e-6,
    output_mask: Sequence[bool] | None = None,
    y_dtype: DtypeCode = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The same, with a scale found for each row after each smoothing: two codes, the sum, and two scales."""
    smoothings = smooth_scale1, smooth_scale2
    wanted = output_mask or (True, smooth_scale2 is not None)
    if len(wanted) != 2 or any(each is not None and not wanted[at] for at, each in enumerate(smoothings)):
        raise ArgumentError(f"output_mask is {list(wanted)}; expected two flags, true where there is a smooth_scale")
    check_axes("gamma", gamma, 1)
    normed, sums = _normalised_sum(x1, x2, gamma, beta, epsilon)

    def codes_and_scales(at: int) -> tuple[Tensor, Tensor]:
        if not wanted[at]:
            return normed.new_zeros((), dtype=torch.int8), normed.new_zeros(())
        check_shape(f"smooth_scale{at + 1}", smoothing := smoothings[at], len(gamma))
        return quantise_rows(normed if smoothing is None else normed * smoothing, y_dtype)

    both, inputs = (codes_and_scales(0), codes_and_scales(1)), (x1, x2, gamma, beta, *smoothings)
    (codes1, scales1), (codes2, scales2) = refusing_gradient("npu_add_rms_norm_dynamic_quant", both, inputs)
    return codes1, codes2, sums, scales1, scales2


class _Groups:
    """Runs of rows, each with its own row of every table. Without `counts`, all the rows are one group."""

    def __init__(self, counts: Tensor | None, rows: int) -> None:
        self._count, self._of_row = 1, None
        if counts is not None:
            check_indices("group_index", counts, 1)
            self._count, self._of_row = len(counts), group_of_each_row(counts.cumsum(0), rows)

    def spread(self, name: str, table: Tensor, width: int) -> Tensor:
        """A table of a row, or of one value, for each group, as one that broadcasts to the rows."""
        if not self._count or table.numel() not in (self._count, self._count * width):
            raise ArgumentError(f"{name} has shape {list(table.shape)}; expected {[self._count, width]}")
        table = table.reshape(self._count, table.numel() // self._count)
        return table if self._of_row is None else table[self._of_row.clamp(max=self._count - 1)]

    def clear_others(self, rows: Tensor) -> Tensor:
        return rows if self._of_row is None else rows.masked_fill(self._of_row[:, None] == self._count, 0)


def _dequantised(
    x: Tensor, weight_scale: Tensor | None, activation_scale: Tensor | None, bias: Tensor | None, groups: _Groups
) -> Tensor:
    """An integer bias is added before the scales, and a floating one after."""
    if x.dtype is not torch.int32:
        check_floats(x=x)
        for name, each in (("weight_scale", weight_scale), ("activation_scale", activation_scale), ("bias", bias)):
            if each is not None:
                raise not_built(f"{name} with x of {x.dtype}")
        return x.float()
    addend = None if bias is None else groups.spread("bias", bias, x.shape[1])
    values = (x if addend is None or addend.is_floating_point() else x + addend).float()
    if weight_scale is not None:
        values *= groups.spread("weight_scale", weight_scale, x.shape[1])
    if activation_scale is not None:
        check_shape("activation_scale", activation_scale.flatten(), len(x))
        values *= activation_scale.reshape(len(x), 1)
    return values + addend if addend is not None and addend.is_floating_point() else values


@operator(unbuilt={"int?": "round_mode"}, refuses_gradient=True, opaque=True)
def npu_dequant_swiglu_quant(
    x: Tensor,
    *,
    weight_scale: Tensor | None = None,
    activation_scale: Tensor | None = None,
    bias: Tensor | None = None,
    quant_scale: Tensor | None = None,
    quant_offset: Tensor | None = None,
    group_index: Tensor | None = None,
    activate_left: bool = False,
    quant_mode: int = 0,
    dst_type: DtypeCode = None,
    activate_dim: int | None = None,
    swiglu_mode: int = 0,
    clamp_limit: float = 7.0,
    glu_alpha: float = 1.702,
    glu_bias: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """SwiGLU of a scaled integer product, as codes: by the given scales, or with `quant_mode` 1 by each row's own."""
    check_choice("quant_mode", quant_mode, (0, 1))
    check_choice("swiglu_mode", swiglu_mode, (0, 1, 2))
    if activate_dim not in (None, -1, x.dim() - 1):
        raise not_built(f"activate_dim {activate_dim}")
    if quant_mode == 1 and quant_offset is not None:
        raise ArgumentError("quant_offset belongs to quant_mode 0")
    *leading, width = halved_shape(x, -1)
    rows = x.reshape(x.shape[:-1].numel(), 2 * width)
    groups = _Groups(group_index, len(rows))

    gate, other = halves(_dequantised(rows, weight_scale, activation_scale, bias, groups), 1, swiglu_mode == 1)
    if swiglu_mode != 1 and not activate_left:
        gate, other = other, gate
    if swiglu_mode:
        values = clipped_gate(gate, other, glu_alpha, clamp_limit, glu_bias)
    else:
        values = torch.nn.functional.silu(gate) * other

    if quant_scale is not None:
        values = (torch.mul if quant_mode else torch.div)(values, groups.spread("quant_scale", quant_scale, width))
    if quant_offset is not None:
        values += groups.spread("quant_offset", quant_offset, width)
    values = groups.clear_others(values).reshape(*leading, width)
    if quant_mode == 1:
        return quantise_rows(values, dst_type)
    return _as_codes(values, dst_type), values.new_zeros(leading)
