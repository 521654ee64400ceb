"""How codes and scales are rounded and packed."""

import torch
from torch import Tensor

from lowland.errors import ArgumentError

FLOAT4 = "float4_e2m1fn_x2"
LARGEST_CODES = {"int8": 127, "int4": 7, "float8_e4m3fn": 448, "float8_e5m2": 57344, FLOAT4: 6}
FLOAT4_MAGNITUDES = (0, 0.5, 1, 1.5, 2, 3, 4, 6)  # of e2m1, by their three low bits
_OFFSET_SHIFT, _OFFSET_BITS = 37, 9  # in a packed scale


def rounded_to(values: Tensor, dtype: torch.dtype) -> Tensor:
    """To the nearest integer of `dtype`."""
    wide = values.double() if dtype is torch.int32 else values  # float32 cannot hold that type's limit
    return wide.round().clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max).to(dtype)


def pack_nibbles(codes: Tensor, dtype: torch.dtype) -> Tensor:
    """The low halves of bytes along the last axis, as elements of `dtype` that have the first in their lowest bits."""
    each = 2 * dtype.itemsize
    if codes.dim() == 0 or codes.shape[-1] % each:
        raise ArgumentError(f"4-bit codes need a last axis that is a multiple of {each}, not shape {list(codes.shape)}")
    packed = codes.new_empty((*codes.shape[:-1], codes.shape[-1] // each), dtype=dtype)
    if packed.numel():
        packed.view(codes.dtype).copy_(codes[..., ::2] & 15 | codes[..., 1::2] << 4)
    return packed


def unpack_nibbles(packed: Tensor) -> Tensor:
    """As signed bytes. The codes lie along whichever of the last two axes is contiguous."""
    if packed.stride(-1) != 1 and packed.stride(-2) == 1:
        return unpack_nibbles(packed.mT).mT
    pairs = packed.contiguous().view(torch.int8)
    return torch.stack((pairs << 4 >> 4, pairs >> 4), -1).flatten(-2)


def float4_values(packed: Tensor) -> Tensor:
    values = torch.tensor(FLOAT4_MAGNITUDES, device=packed.device, dtype=torch.float32)
    return torch.cat((values, -values))[(unpack_nibbles(packed.view(torch.uint8)) & 15).int()]


def pack_scale(scale: Tensor, offset: Tensor | None, to_nearest: bool) -> Tensor:
    """An int64 with the top 19 bits of a float32 in its low half, and a signed offset of 9 bits above."""
    bits = scale.view(torch.int32).long()
    if to_nearest:
        bits = bits + 0xFFF + (bits >> 13 & 1)
    packed = bits & 0xFFFFE000 | 1 << 46
    if offset is None:
        return packed
    return packed | (offset.float().round().clamp(-256, 255).long() & (1 << _OFFSET_BITS) - 1) << _OFFSET_SHIFT


def is_packed(scale: Tensor) -> bool:
    return scale.dtype in (torch.int64, torch.uint64)


def packed_scale(packed: Tensor) -> Tensor:
    return packed.view(torch.int64).to(torch.int32).view(torch.float32)


def packed_offset(packed: Tensor) -> Tensor:
    return packed.view(torch.int64) << (64 - _OFFSET_SHIFT - _OFFSET_BITS) >> (64 - _OFFSET_BITS)
