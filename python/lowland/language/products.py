"""Matrix products."""

import math
from typing import Any

from lowland.language import dtypes
from lowland.language.dtypes import bfloat16, float8e4nv, float8e5, float16, float32, int8, int32, uint8
from lowland.language.elementwise import maximum, where
from lowland.language.session import current
from lowland.language.shapes import broadcast_to, expand_dims, interleave, reshape, trans
from lowland.language.values import build, builtin, check_choice, tensor
from lowland.settings import choice_of

_FORMATS = {"e4m3": float8e4nv, "e5m2": float8e5, "bf16": bfloat16, "fp16": float16}


@builtin
def dot(
    input: Any,
    other: Any,
    acc: Any = None,
    input_precision: str | None = None,
    allow_tf32: bool | None = None,
    max_num_imprecise_acc: int | None = None,
    out_dtype: dtypes.dtype | None = None,
) -> tensor:
    if input_precision is not None and allow_tf32 is not None:
        raise ValueError("Only one of input_precision and allow_tf32 can be specified")
    if input_precision is None:
        asked = choice_of("TRITON_F32_DEFAULT", "ieee", "tf32", "hf32", "tf32x3", "bf16x3", "bf16x6")
        usual = "tf32" if allow_tf32 or current().dialect.dot_defaults_to_tf32 else "ieee"
        input_precision = asked or usual if allow_tf32 is None or allow_tf32 else "ieee"
    if max_num_imprecise_acc is not None and isinstance(input, tensor) and input.dtype.is_fp8():
        input_precision = "ieee"
    return build("dot", input, other, acc, out_dtype or float32, input_precision)


def from_e2m1(nibbles: tensor) -> tensor:
    """Its sign, two exponent bits and one mantissa bit become those of an fp16 that is 2^14 times too small."""
    bits = nibbles.to(dtypes.uint16)
    return ((bits & 8) << 12 | (bits & 7) << 9).to(float16, bitcast=True).to(float32) * 2.0**14


def _decoded(rows: tensor, format: str, packed_along_rows: bool) -> tensor:
    """A factor whose last axis is the one summed over, as fp32."""
    check_choice("the float format", format, "e2m1", *_FORMATS)
    element = _FORMATS.get(format, uint8)
    bits = dtypes.get_int_dtype(element.primitive_bitwidth, signed=False)
    if rows.dtype not in (element, bits):
        raise TypeError(
            f"Unexpected dtype {rows.dtype} for the format {format}; expected {element}, or {bits} for bits"
        )
    if format != "e2m1":
        return rows.to(element, bitcast=True).to(float32)
    packed = rows if packed_along_rows else trans(rows)
    values = from_e2m1(interleave(packed & 15, packed >> 4))
    return values if packed_along_rows else trans(values)


def _scaled(rows: tensor, scale: tensor | None) -> tensor:
    """Each scale is a power of two for one run of a row: as E8M0, or on Ascend, if int8, as the exponent itself."""
    if scale is None:
        return rows
    if scale.dtype not in (int8, uint8, float8e4nv):
        raise TypeError(f"Unexpected dtype {scale.dtype} for a scale; expected uint8, int8 or fp8e4nv")
    if scale.shape[:-1] != rows.shape[:-1] or rows.shape[-1] % scale.shape[-1]:
        raise ValueError(f"scales of shape {list(scale.shape)} do not fit a factor of {list(rows.shape)} (K last)")
    if scale.dtype.is_floating():
        factors = scale.to(float32)
    else:
        is_signed = current().dialect.int8_scales_are_exponents and scale.dtype is int8
        biased = scale.to(int32) + 127 if is_signed else scale.to(uint8, bitcast=True).to(int32)
        factors = where(biased == 255, math.nan, maximum(biased << 23, 1 << 22).to(float32, bitcast=True))
    runs = broadcast_to(expand_dims(factors, -1), *scale.shape, rows.shape[-1] // scale.shape[-1])
    return rows * reshape(runs, rows.shape)


@builtin
def dot_scaled(
    lhs: tensor,
    lhs_scale: tensor | None,
    lhs_format: str,
    rhs: tensor,
    rhs_scale: tensor | None,
    rhs_format: str,
    acc: Any = None,
    fast_math: bool = False,
    lhs_k_pack: bool = True,
    rhs_k_pack: bool = True,
    out_dtype: dtypes.dtype = float32,
) -> tensor:
    """The product of two microscaled factors, each rounded to bf16 once scaled, or to fp16 if either is fp16."""
    working = float16 if "fp16" in (lhs_format, rhs_format) else bfloat16
    left, right = _decoded(lhs, lhs_format, lhs_k_pack), _decoded(trans(rhs), rhs_format, rhs_k_pack)
    if left.shape[-1] != right.shape[-1]:
        raise ValueError(f"lhs last dimension {left.shape[-1]} must equal rhs penultimate dimension {right.shape[-1]}")
    left, right = _scaled(left, lhs_scale).to(working), _scaled(right, rhs_scale).to(working)
    return dot(left, trans(right), acc, out_dtype=out_dtype)
