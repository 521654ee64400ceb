"""From floats to codes of 8 or 4 bits, and Ascend's packed scales."""

from typing import Any

import torch
from torch import Tensor

import lowland.language
from lowland.distributed.errors import ArgumentError
from lowland.jit import jit
from lowland.language import libdevice
from lowland.ops.arguments import check_floats, check_indices, check_shape, not_built, padded
from lowland.ops.dtype_codes import DtypeCode, name_of

tl: Any = lowland.language
_rint = libdevice.FUNCTIONS["rint"]

_LARGEST_CODES = {"int8": 127, "int4": 7, "float8_e4m3fn": 448, "float8_e5m2": 57344}
_WIDEST_STEP = 4096
_OFFSET_SHIFT, _OFFSET_BITS = 37, 9  # in a packed scale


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


def pack_int4(codes: Tensor) -> Tensor:
    """Eight int8 codes along the last axis to an int32, the first in the lowest bits."""
    if codes.shape[-1] % 8:
        raise ArgumentError(f"int4 needs a last axis that is a multiple of 8, not shape {list(codes.shape)}")
    return (codes[..., ::2] & 15 | codes[..., 1::2] << 4).contiguous().view(torch.int32)


def unpack_int4(words: Tensor) -> Tensor:
    """The codes lie along whichever of the last two axes is contiguous."""
    if words.stride(-1) != 1 and words.stride(-2) == 1:
        return unpack_int4(words.mT).mT
    pairs = words.contiguous().view(torch.int8)
    return torch.stack((pairs << 4 >> 4, pairs >> 4), -1).flatten(-2)


def packed_offset(packed: Tensor) -> Tensor:
    """The signed offset that `npu_trans_quant_param` keeps beside a scale."""
    return packed.view(torch.int64) << (64 - _OFFSET_SHIFT - _OFFSET_BITS) >> (64 - _OFFSET_BITS)


def rounded_to(values: Tensor, dtype: torch.dtype) -> Tensor:
    """To the nearest integer of `dtype`."""
    wide = values.double() if dtype is torch.int32 else values  # float32 cannot hold that type's limit
    return wide.round().clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max).to(dtype)


def _smoothing(input: Tensor, smooth_scales: Tensor, group_index: Tensor | None) -> Tensor:
    operator, width = "npu_dynamic_quant", input.shape[-1]
    if group_index is None:
        check_shape(operator, "smooth_scales", smooth_scales, width)
        return smooth_scales
    check_indices(operator, "group_index", group_index, 1)
    check_shape(operator, "smooth_scales", smooth_scales, len(group_index), width)
    rows = torch.arange(input.shape[:-1].numel(), device=input.device)
    groups = torch.searchsorted(group_index.long(), rows, right=True)
    # Rows after the last group are left as they are.
    return torch.cat((smooth_scales, smooth_scales.new_ones(1, width)))[groups].view(input.shape)


def npu_dynamic_quant(
    input: Tensor,
    *,
    smooth_scales: Tensor | None = None,
    group_index: Tensor | None = None,
    dst_type: DtypeCode = None,
    quant_mode: str = "pertoken",
    dst_type_max: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Codes, and for each row the scale that makes its largest magnitude the largest code."""
    operator, kind = "npu_dynamic_quant", "int8" if dst_type is None else name_of(dst_type, "dst_type")
    check_floats(operator, input=input)
    if kind not in _LARGEST_CODES:
        raise not_built(operator, f"dst_type {kind}")
    if quant_mode not in ("pertoken", "perchannel"):
        raise not_built(operator, f"quant_mode {quant_mode!r}")
    if dst_type_max:
        raise not_built(operator, "dst_type_max")
    if input.dim() < 2:
        raise ArgumentError(f"{operator}: input has shape {list(input.shape)}; expected at least 2 axes")
    if group_index is not None and (smooth_scales is None or quant_mode != "pertoken"):
        raise ArgumentError(f"{operator}: group_index needs smooth_scales, and quant_mode 'pertoken'")
    rows = input if quant_mode == "pertoken" else input.mT
    if smooth_scales is not None:
        rows = rows.float() * _smoothing(rows, smooth_scales, group_index)
    shape = rows.shape
    codes = rows.new_empty(shape, dtype=torch.int8 if kind == "int4" else getattr(torch, kind))
    scales = rows.new_empty(shape[:-1], dtype=torch.float32)
    step = min(padded(shape[-1]), _WIDEST_STEP)
    _quantise_rows[(scales.numel(),)](codes, scales, rows.contiguous(), shape[-1], _LARGEST_CODES[kind], step)
    if quant_mode != "pertoken":
        codes = codes.mT.contiguous()
    return pack_int4(codes) if kind == "int4" else codes, scales


def npu_quantize(
    self: Tensor, scales: Tensor, zero_points: Tensor | None, dtype: DtypeCode, axis: int = 1, div_mode: bool = True
) -> Tensor:
    """`self / scales + zero_points`, or without `div_mode` the product, rounded and clamped to integers."""
    operator, kind = "npu_quantize", name_of(dtype or 0, "dtype")
    check_floats(operator, self=self, scales=scales)
    if kind not in ("int4", "int8", "uint8", "int32"):
        raise not_built(operator, f"dtype {kind}")

    def along_axis(name: str, tensor: Tensor) -> Tensor:
        if tensor.numel() == 1:
            return tensor.reshape(())
        if tensor.numel() != self.shape[axis]:
            raise ArgumentError(f"{operator}: {name} has {tensor.numel()} values; expected 1 or {self.shape[axis]}")
        return tensor.reshape(-1, *[1] * (self.dim() - 1 - axis % self.dim()))

    values = (torch.div if div_mode else torch.mul)(self.float(), along_axis("scales", scales))
    if zero_points is not None:
        values = values + along_axis("zero_points", zero_points)
    if kind == "int4":
        return pack_int4(rounded_to(values.clamp(-8, 7), torch.int8))
    return rounded_to(values, getattr(torch, kind))


def npu_convert_weight_to_int4pack(weight: Tensor, inner_k_tiles: int = 0) -> Tensor:
    """Eight values from -8 to 7 to each int32, along the last axis."""
    if weight.dtype is not torch.int32 or inner_k_tiles:
        raise not_built("npu_convert_weight_to_int4pack", "inner_k_tiles" if inner_k_tiles else str(weight.dtype))
    return pack_int4(weight.to(torch.int8))


def npu_trans_quant_param(scale: Tensor, offset: Tensor | None = None, round_mode: int | None = 0) -> Tensor:
    """Packs the top 19 bits of each float32 scale, and a 9-bit offset, into an int64."""
    if scale.dtype is not torch.float32 or round_mode not in (None, 0, 1):
        raise ArgumentError("npu_trans_quant_param: scale must be float32, and round_mode 0 or 1")
    bits = scale.view(torch.int32).long()
    if round_mode:
        bits = bits + 0xFFF + (bits >> 13 & 1)
    packed = bits & 0xFFFFE000 | 1 << 46
    if offset is None:
        return packed
    return packed | (offset.round().clamp(-256, 255).long() & (1 << _OFFSET_BITS) - 1) << _OFFSET_SHIFT
