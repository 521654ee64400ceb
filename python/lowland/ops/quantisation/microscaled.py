"""The MX formats: floats of 8 or 4 bits, with a power of two for each block along one axis.

A scale is a byte b that stands for 2^(b - 127). The scales of two neighbouring blocks lie along an extra last axis.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import silu

from lowland.errors import ArgumentError
from lowland.ops.arguments import check_choice, check_floats, check_shape, not_built
from lowland.ops.declaration import operator
from lowland.ops.dtype_codes import ACL_CODES, DtypeCode, name_of
from lowland.ops.quantisation.codes import FLOAT4, FLOAT4_MAGNITUDES, LARGEST_CODES, pack_nibbles
from lowland.ops.rows.activations import clipped_gate, halved_shape, halves

BLOCK = 32
_MANTISSA_BITS, _NAN = 23, 255


def _powers(scales: Tensor) -> Tensor:
    return scales.view(torch.float8_e8m0fnu).float()


def apply_scales(values: Tensor, scales: Tensor, axis: int, name: str) -> Tensor:
    """A matrix of decoded values, times the scales of its blocks along `axis`."""
    shape, length = list(values.shape), values.shape[axis]
    shape[axis] = -(-length // (2 * BLOCK))
    check_shape(name, scales, *shape, 2)
    powers = _powers(scales).movedim(-1, axis + 1).flatten(axis, axis + 1)
    return values * powers.repeat_interleave(BLOCK, axis).narrow(axis, 0, length)


def _scales(peaks: Tensor, largest: float, rounds_up: bool) -> Tensor:
    """OCP's rule gives a peak the largest exponent, and may clip it. Rounding up never clips."""
    if rounds_up:
        bits = (peaks / largest).view(torch.int32)
        exponents = ((bits + (1 << _MANTISSA_BITS) - 1) >> _MANTISSA_BITS).masked_fill(bits <= 1 << 22, 0)
    else:
        exponents = ((peaks.view(torch.int32) >> _MANTISSA_BITS) - int(math.log2(largest))).clamp(min=0)
    return exponents.masked_fill(~peaks.isfinite(), _NAN).to(torch.uint8)


def _float4_codes(values: Tensor, round_mode: str) -> Tensor:
    """Of values no larger than the largest code. "round" takes a half away from zero, and "floor" goes down."""
    size = values.abs()
    step = torch.where(size < 2, 0.5, torch.where(size < 4, 1.0, 2.0)).to(size.dtype)
    if round_mode == "round":
        steps = (size / step).floor() + (size % step >= step / 2)
    else:
        steps = (torch.round if round_mode == "rint" else torch.floor)(values / step).abs()
    magnitudes = torch.bucketize((steps * step).contiguous(), size.new_tensor(FLOAT4_MAGNITUDES))
    return (magnitudes + 8 * values.signbit()).to(torch.uint8)


@operator(refuses_gradient=True)
def npu_dynamic_mx_quant(
    input: Tensor,
    *,
    axis: int = -1,
    round_mode: str = "rint",
    dst_type: DtypeCode = ACL_CODES[FLOAT4],
    block_size: int = BLOCK,
    scale_alg: int | None = 0,
    dst_type_max: float = 0.0,
    max_low_bound: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Codes and scales. A block that is not finite has the scale NaN, and codes of zero."""
    check_floats(input=input)
    kind = FLOAT4 if dst_type is None else name_of(dst_type, "dst_type")
    if kind not in (FLOAT4, "float8_e4m3fn", "float8_e5m2"):
        raise not_built(f"dst_type {kind}")
    if scale_alg not in (None, 0, 1) or (scale_alg and kind == FLOAT4):
        raise not_built(f"scale_alg {scale_alg} for {kind}")
    if dst_type_max or max_low_bound:
        raise not_built("dst_type_max" if dst_type_max else "max_low_bound")
    check_choice("round_mode", round_mode, ("rint", "round", "floor") if kind == FLOAT4 else ("rint",))
    if not -input.dim() <= axis < input.dim() or block_size < 1:
        raise ArgumentError(f"cannot cut axis {axis} of shape {list(input.shape)} into blocks of {block_size}")

    axis, largest = axis % input.dim(), LARGEST_CODES[kind]
    rows, length = input.detach().float().movedim(axis, -1), input.shape[axis]
    pairs = -(-length // (2 * block_size))
    blocks = torch.nn.functional.pad(rows, (0, 2 * pairs * block_size - length)).unflatten(-1, (pairs, 2, block_size))
    scales = _scales(blocks.abs().amax(-1), largest, rounds_up=scale_alg == 1)
    values = (blocks / _powers(scales)[..., None]).nan_to_num(0).clamp(-largest, largest)
    values = values.flatten(-3)[..., :length].movedim(-1, axis)
    scales = scales.movedim(-2, axis).contiguous()
    if kind == FLOAT4:
        return pack_nibbles(_float4_codes(values, round_mode), torch.uint8), scales
    return values.to(getattr(torch, kind)).contiguous(), scales


@operator(unbuilt={"Tensor?": "group_index", "int?": "group_mode max_dtype_value"}, refuses_gradient=True)
def npu_swiglu_mx_quant(
    x: Tensor,
    *,
    activate_dim: int = -1,
    activate_left: bool = False,
    swiglu_mode: int = 0,
    clamp_limit: float = 7.0,
    glu_alpha: float = 1.702,
    glu_bias: float = 1.0,
    axis: int = -1,
    dst_type: DtypeCode = ACL_CODES[FLOAT4],
    round_mode: str = "rint",
    scale_alg: int = 0,
) -> tuple[Tensor, Tensor]:
    """`npu_dynamic_mx_quant` of a SwiGLU, whose modes are those of `npu_dequant_swiglu_quant`."""
    check_floats(x=x)
    check_choice("swiglu_mode", swiglu_mode, (0, 1, 2))
    halved_shape(x, activate_dim)
    gate, other = halves(x.detach().float(), activate_dim, swiglu_mode == 1)
    if swiglu_mode != 1 and not activate_left:
        gate, other = other, gate
    values = clipped_gate(gate, other, glu_alpha, clamp_limit, glu_bias) if swiglu_mode else silu(gate) * other
    return npu_dynamic_mx_quant(values, axis=axis, round_mode=round_mode, dst_type=dst_type, scale_alg=scale_alg)
