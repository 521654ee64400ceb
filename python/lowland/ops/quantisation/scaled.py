"""Quantisation by a scale for each row or column, which is given or else found."""

from typing import Any

import torch
from torch import Tensor

import lowland.language
from lowland.errors import ArgumentError
from lowland.jit import jit
from lowland.language import libdevice
from lowland.ops.arguments import check_floats, check_indices, check_range, check_shape, not_built, padded
from lowland.ops.declaration import operator
from lowland.ops.dtype_codes import DtypeCode, name_of
from lowland.ops.quantisation.codes import LARGEST_CODES, pack_nibbles, pack_scale, rounded_to
from lowland.tracers import only_describes

tl: Any = lowland.language
_rint = libdevice.FUNCTIONS["rint"]

_WIDEST_STEP = 4096


@jit
def _quantise_rows(codes: Any, scales: Any, x: Any, width: Any, LARGEST: tl.constexpr, STEP: tl.constexpr) -> None:
    row = tl.program_id(0).to(tl.int64)
    peak, poison = 0.0, 0.0
    for start in range(0, width, STEP):
        column = start + tl.arange(0, STEP)
        values = tl.load(x + row * width + column, column < width, 0).to(tl.float32)
        peak = tl.maximum(peak, tl.max(tl.abs(values), 0))
        poison += tl.sum(values * 0, 0)  # a maximum would skip NaN
    scale = peak / LARGEST + poison
    tl.store(scales + row, scale)
    for start in range(0, width, STEP):
        column = start + tl.arange(0, STEP)
        values = tl.load(x + row * width + column, column < width, 0).to(tl.float32)
        values = tl.where(scale > 0, tl.minimum(tl.maximum(values / scale, -LARGEST), LARGEST), 0)
        if codes.dtype.element_ty == tl.int8:
            values = _rint(values)
        tl.store(codes + row * width + column, values, column < width)


def quantise_rows(rows: Tensor, dst_type: DtypeCode) -> tuple[Tensor, Tensor]:
    """Codes, and for each row the scale that makes its largest magnitude the largest code."""
    codes, scales, is_int4 = _unpacked_rows(rows, dst_type)
    return pack_nibbles(codes, torch.int32) if is_int4 else codes, scales


def _unpacked_rows(rows: Tensor, dst_type: DtypeCode) -> tuple[Tensor, Tensor, bool]:
    kind = "int8" if dst_type is None else name_of(dst_type, "dst_type")
    if kind not in ("int8", "int4", "float8_e4m3fn", "float8_e5m2"):
        raise not_built(f"dst_type {kind}")
    codes = rows.new_empty(rows.shape, dtype=torch.int8 if kind == "int4" else getattr(torch, kind))
    scales, width = rows.new_empty(rows.shape[:-1], dtype=torch.float32), rows.shape[-1]
    if not only_describes(rows):
        step = min(padded(width), _WIDEST_STEP)
        _quantise_rows[(scales.numel(),)](codes, scales, rows.contiguous(), width, LARGEST_CODES[kind], step)
    return codes, scales, kind == "int4"


def group_of_each_row(ends: Tensor, rows: int) -> Tensor:
    """From running totals. Rows after the last group get the number of groups."""
    check_range("the size of a group in group_index", ends.diff(prepend=ends.new_zeros(1)), 0, rows + 1)
    check_range("the end of a group in group_index", ends, 0, rows + 1)
    return torch.searchsorted(ends.long().contiguous(), torch.arange(rows, device=ends.device), right=True)


def _smoothing(rows: Tensor, smooth_scales: Tensor, group_index: Tensor | None) -> Tensor:
    width = rows.shape[-1]
    if group_index is None:
        check_shape("smooth_scales", smooth_scales, width)
        return smooth_scales
    check_indices("group_index", group_index, 1)
    check_shape("smooth_scales", smooth_scales, len(group_index), width)
    groups = group_of_each_row(group_index, rows.shape[:-1].numel())
    # Rows after the last group are left as they are.
    return torch.cat((smooth_scales, smooth_scales.new_ones(1, width)))[groups].view(rows.shape)


@operator(refuses_gradient=True, opaque=True)
def npu_dynamic_quant(
    input: Tensor,
    *,
    smooth_scales: Tensor | None = None,
    group_index: Tensor | None = None,
    dst_type: DtypeCode = None,
    quant_mode: str = "pertoken",
    dst_type_max: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Codes and scales of `input * smooth_scales`, by rows or with "perchannel" by columns."""
    check_floats(input=input)
    if quant_mode not in ("pertoken", "perchannel"):
        raise not_built(f"quant_mode {quant_mode!r}")
    if dst_type_max:
        raise not_built("dst_type_max")
    if input.dim() < 2:
        raise ArgumentError(f"input has shape {list(input.shape)}; expected at least 2 axes")
    if group_index is not None and (smooth_scales is None or quant_mode != "pertoken"):
        raise ArgumentError("group_index needs smooth_scales, and quant_mode 'pertoken'")
    rows = input if quant_mode == "pertoken" else input.mT
    if smooth_scales is not None:
        rows = rows.float() * _smoothing(rows, smooth_scales, group_index)
    if quant_mode == "pertoken":
        return quantise_rows(rows, dst_type)
    codes, scales, is_int4 = _unpacked_rows(rows, dst_type)
    return pack_nibbles(codes.mT, torch.int32) if is_int4 else codes.mT.contiguous(), scales


@operator()
def npu_quantize(
    self: Tensor, scales: Tensor, zero_points: Tensor | None, dtype: DtypeCode, axis: int = 1, div_mode: bool = True
) -> Tensor:
    """`self / scales + zero_points`, or without `div_mode` the product, rounded and clamped to integers."""
    kind = name_of(dtype or 0, "dtype")
    check_floats(self=self, scales=scales)
    if kind not in ("int4", "int8", "uint8", "int32"):
        raise not_built(f"dtype {kind}")
    if not div_mode and axis < max(self.dim(), 2):  # Ascend then counts only from the end
        axis = min(axis, -1)

    def along_axis(name: str, tensor: Tensor) -> Tensor:
        if tensor.numel() == 1:
            return tensor.reshape(())
        if not -self.dim() <= axis < self.dim() or tensor.numel() != self.shape[axis]:
            raise ArgumentError(f"{name} has {tensor.numel()} values, for axis {axis} of shape {list(self.shape)}")
        return tensor.reshape(self.shape[axis], *[1] * (self.dim() - 1 - axis % self.dim()))

    values = (torch.div if div_mode else torch.mul)(self.float(), along_axis("scales", scales))
    if zero_points is not None:
        values = values + along_axis("zero_points", zero_points)
    if kind == "int4":
        return pack_nibbles(rounded_to(values.clamp(-8, 7), torch.int8), torch.int32)
    return rounded_to(values, getattr(torch, kind))


@operator()
def npu_convert_weight_to_int4pack(weight: Tensor, inner_k_tiles: int = 0) -> Tensor:
    """Eight values from -8 to 7 to each int32, along the last axis."""
    if weight.dtype is not torch.int32 or inner_k_tiles:
        raise not_built("inner_k_tiles" if inner_k_tiles else f"a weight of {weight.dtype}")
    check_range("weight", weight, -8, 8)
    return pack_nibbles(weight.to(torch.int8), torch.int32)


@operator()
def npu_trans_quant_param(scale: Tensor, offset: Tensor | None = None, round_mode: int | None = 0) -> Tensor:
    """Each scale and offset as one int64, which the products take."""
    if scale.dtype is not torch.float32 or round_mode not in (None, 0, 1):
        raise ArgumentError("scale must be float32, and round_mode 0 or 1")
    if offset is not None and 1 not in (scale.numel(), offset.numel()) and scale.numel() != offset.numel():
        raise ArgumentError(f"scale of shape {list(scale.shape)} does not fit offset of {list(offset.shape)}")
    return pack_scale(scale, offset, to_nearest=round_mode == 1)
