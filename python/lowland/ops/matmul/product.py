"""The matrix product under every operator that multiplies: of floats or codes, scaled, in float32.

It works on tensors of the backing device.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from lowland.device.tensors import backing, dtype_name
from lowland.distributed.arithmetic import decode
from lowland.errors import ArgumentError
from lowland.ops.arguments import check_shape, not_built
from lowland.ops.dtype_codes import DtypeCode, element_kind, name_of
from lowland.ops.matmul.integers import integer_product
from lowland.ops.quantisation import codes, microscaled
from lowland.ops.quantisation.codes import FLOAT4
from lowland.tracers import untraced_backing

FLOATS = ("float16", "bfloat16", "float32")
FLOAT8 = ("float8_e4m3fn", "float8_e5m2", "hifloat8")


class Operand(NamedTuple):
    """A factor, with one element for each value, and what its elements are."""

    tensor: Tensor
    kind: str

    @classmethod
    def of(cls, tensor: Tensor, code: DtypeCode = None, argument: str = "") -> "Operand":
        """`code` is the value of the operator's `argument` that may say what the bytes hold."""
        kind = element_kind(tensor, code, argument)
        elements = untraced_backing(tensor)
        return cls(elements.view(torch.int8) if kind == "int8" else elements, kind)

    @classmethod
    def unpacked(cls, tensor: Tensor, code: DtypeCode, argument: str) -> "Operand":
        """The same, where an int32 holds eight int4 and a byte may hold two float4."""
        if tensor.dim() < 2:
            raise ArgumentError(f"an operand has shape {list(tensor.shape)}; expected at least 2 axes")
        kind = dtype_name(tensor.dtype) if code is None else name_of(code, argument)
        if tensor.dtype is torch.int32 and (code is None or kind == "int4"):
            return cls(codes.unpack_nibbles(untraced_backing(tensor)), "int8")
        if tensor.element_size() == 1 and kind == FLOAT4:
            return cls(codes.float4_values(untraced_backing(tensor)), kind)
        if kind.startswith("float4"):
            raise not_built(f"{argument} {kind}")
        return cls.of(tensor, code, argument)

    def values(self) -> Tensor:
        """Of codes, in a float32 tensor that is the caller's own."""
        if self.tensor.is_meta:
            return torch.empty_like(self.tensor, dtype=torch.float32)
        return self.tensor.clone() if self.kind == FLOAT4 else decode(self.tensor, self.kind)


class Terms(NamedTuple):
    """What is applied to a product. An integer bias is added before the scales, and a floating one after."""

    bias: Tensor | None = None
    row_scale: Tensor | None = None
    column_scale: Tensor | None = None


def refuse_int8_by_int4(left: Tensor, right: Tensor) -> None:
    """Ascend gives the bias and the offset other meanings there."""
    if {left.dtype, right.dtype} == {torch.int8, torch.int32}:
        raise not_built("a product of int8 and int4")


def output_dtype_of(code: DtypeCode, default: torch.dtype) -> torch.dtype:
    name = dtype_name(default) if code is None else name_of(code, "output_dtype")
    if name not in (*FLOATS, "int8", "int32"):
        raise not_built(f"output_dtype {name}")
    return getattr(torch, name)


def tagged_scale(scale: Tensor, code: DtypeCode, argument: str) -> Tensor:
    """MX scales come as bytes, with `argument` to say so."""
    return scale.view(torch.float8_e8m0fnu) if element_kind(scale, code, argument) == "float8_e8m0fnu" else scale


def is_microscale(scale: Tensor | None) -> bool:
    return scale is not None and scale.dtype is torch.float8_e8m0fnu


def check_is_quantised(kind: str) -> None:
    if kind in FLOATS:
        raise ArgumentError(f"scales of the product apply to 8-bit operands, and x1 is {kind}")


def vector(tensor: Tensor, length: int, role: str) -> Tensor:
    """A float32 vector of `length` values, or of one for all."""
    if tensor.numel() not in (1, length) or sum(extent != 1 for extent in tensor.shape) > 1:
        raise ArgumentError(f"{role} has shape {list(tensor.shape)}; expected {length} values, or one")
    if tensor.element_size() == 1 and not tensor.is_floating_point():
        raise ArgumentError(f"{role} is {tensor.dtype}, and no argument says what its bytes hold")
    flat = backing(tensor).reshape(-1)
    return codes.packed_scale(flat) if codes.is_packed(flat) else flat.float()


def restored_weights(weights: Operand, like: Operand, scale: Tensor, offset: Tensor | None, group_size: int) -> Operand:
    """`(weights + offset) * scale`, in the dtype of `like`. Each has a row for every `group_size` rows, or just one."""
    if like.kind not in FLOATS or weights.kind not in ("int8", *FLOAT8):
        raise ArgumentError(f"antiquant_scale and antiquant_offset do not apply to {like.kind} @ {weights.kind}")
    if is_microscale(scale):
        raise not_built("an antiquant_scale of float8_e8m0fnu")
    depth, width = weights.tensor.shape

    def for_each_weight(tensor: Tensor, role: str) -> Tensor:
        if group_size <= 0:
            return vector(tensor, width, role)
        check_shape(role, tensor, -(-depth // group_size), width)
        return backing(tensor)[torch.arange(depth, device=weights.tensor.device) // group_size]

    values = weights.values()
    if offset is not None:
        values += for_each_weight(offset if offset.is_floating_point() else offset.float(), "antiquant_offset")
    return Operand(values.mul_(for_each_weight(scale, "antiquant_scale")).to(like.tensor.dtype), like.kind)


def _multiply(left: Operand, right: Operand) -> Tensor:
    if left.kind == right.kind == "int8":
        return integer_product(left.tensor, right.tensor)
    if left.kind in FLOAT8 and right.kind in FLOAT8:
        return left.values() @ right.values()
    if FLOAT4 in (left.kind, right.kind):
        raise not_built(f"{FLOAT4} without MX scales")
    if left.kind != right.kind or left.kind not in FLOATS:
        raise ArgumentError(f"cannot multiply x1 of {left.kind} by x2 of {right.kind}")
    if left.tensor.is_cuda and left.kind != "float32":
        return torch.mm(left.tensor, right.tensor, out_dtype=torch.float32)
    return left.tensor.float() @ right.tensor.float()


def _multiply_microscaled(
    left: Operand, right: Operand, row_scale: Tensor | None, column_scale: Tensor | None
) -> Tensor:
    kinds = ("float8_e4m3fn", "float8_e5m2", FLOAT4)
    if left.kind not in kinds or right.kind not in kinds:
        raise not_built(f"{left.kind} @ {right.kind} with scales of float8_e8m0fnu")
    if row_scale is None or column_scale is None or row_scale.dtype is not column_scale.dtype:
        raise not_built("a scale of float8_e8m0fnu for only one operand")
    rows = microscaled.apply_scales(left.values(), backing(row_scale), 1, "the scale of x1")
    return rows @ microscaled.apply_scales(right.values(), backing(column_scale), 0, "the scale of x2")


def scaled_product(left: Operand, right: Operand, terms: Terms) -> Tensor:
    """Of two matrices."""
    (bias, row_scale, column_scale), columns = terms, right.tensor.shape[1]
    if left.kind == "int8" and column_scale is None:
        raise ArgumentError("int8 operands need a scale for x2 (dequant_scale or x2_scale)")
    check_shape("bias", bias, columns)
    if is_microscale(row_scale) or is_microscale(column_scale):
        product, row_scale, column_scale = _multiply_microscaled(left, right, row_scale, column_scale), None, None
    else:
        product = _multiply(left, right)
    if bias is not None and not bias.is_floating_point():
        product += backing(bias)
    product = product.float()
    if column_scale is not None:
        check_is_quantised(left.kind)
        product *= vector(column_scale, columns, "the scale of x2")
    if row_scale is not None:
        check_is_quantised(left.kind)
        product *= vector(row_scale, product.shape[0], "the scale of x1")[:, None]
    if bias is not None and bias.is_floating_point():
        product += backing(bias)
    return product


def add_offsets(product: Tensor, scale: Tensor | None, offset: Tensor | None) -> None:
    """`offset`, and the one that may be packed with `scale`."""
    if offset is not None:
        product += vector(offset, product.shape[1], "offset")
    if scale is not None and codes.is_packed(scale):
        product += codes.packed_offset(backing(scale)).flatten()


def finished_product(
    left: Operand,
    right: Operand,
    terms: Terms,
    dtype: torch.dtype,
    offset: Tensor | None = None,
    activation: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:
    """Of rows with any leading axes, and one matrix, rounded to `dtype`."""
    shape = left.tensor.shape
    if right.tensor.dim() != 2 or shape[-1] != len(right.tensor):
        raise ArgumentError(f"cannot multiply shape {list(shape)} by {list(right.tensor.shape)}")
    rows, (bias, row_scale, scale) = Operand(left.tensor.flatten(0, -2), left.kind), terms
    if dtype is torch.int32:
        is_plain = row_scale is None and offset is None and activation is None
        if not (is_plain and left.kind == right.kind == "int8" and (bias is None or bias.dtype is dtype)):
            raise ArgumentError("an int32 output is the bare product of integers, plus an int32 bias")
        result = integer_product(rows.tensor, right.tensor)
        if bias is not None:
            result += backing(bias)
    else:
        if row_scale is not None and len(shape) > 2 and row_scale.shape in (shape[:-1], shape[-2:-1]):
            terms = Terms(bias, row_scale.expand(shape[:-1]).flatten(), scale)
        result = scaled_product(rows, right, terms)
        add_offsets(result, scale, offset)
        result = activation(result) if activation else result
        result = codes.rounded_to(result, dtype) if dtype is torch.int8 else result.to(dtype)
    return result.view(*shape[:-1], result.shape[1])
