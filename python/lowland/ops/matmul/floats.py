"""Products of floats, or of their 8-bit forms, in PyTorch's own operators."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lowland.device.tensors import labelled_like
from lowland.errors import ArgumentError
from lowland.ops.arguments import check_axes, check_floats, check_shape, not_built
from lowland.ops.autocast import matmul
from lowland.ops.declaration import operator
from lowland.ops.dtype_codes import DtypeCode
from lowland.ops.matmul.product import FLOAT8, Operand, Terms, is_microscale, output_dtype_of, scaled_product


def _order(name: str, given: Sequence[int] | None, *allowed: list[int]) -> list[int]:
    """The first that is allowed is the default."""
    if given is not None and list(given) not in allowed:  # Ascend's tests match these words
        raise ArgumentError(f"{name} should be {' or '.join(map(str, allowed))}, not {list(given)}")
    return list(given or allowed[0])


@operator(unbuilt={"Tensor?": "bias scale"})
def npu_transpose_batchmatmul(
    input: Tensor,
    weight: Tensor,
    *,
    perm_x1: Sequence[int] | None = None,
    perm_x2: Sequence[int] | None = None,
    perm_y: Sequence[int] | None = None,
    batch_split_factor: int | None = 1,
) -> Tensor:
    """`bmm` of the permuted operands, as row, batch, column. `batch_split_factor` stacks equal parts of the rows."""
    check_floats(input=input, weight=weight)
    check_axes("input", input, 3)
    check_axes("weight", weight, 3)
    left = input.permute(_order("perm_x1", perm_x1, [0, 1, 2], [1, 0, 2]))
    right = weight.permute(_order("perm_x2", perm_x2, [0, 1, 2], [0, 2, 1]))
    order, parts = _order("perm_y", perm_y, [1, 0, 2]), 1 if batch_split_factor is None else batch_split_factor
    if left.dtype is not right.dtype or (len(left), left.shape[2]) != right.shape[:2]:
        raise ArgumentError(f"cannot multiply {left.dtype} {list(left.shape)} by {right.dtype} {list(right.shape)}")
    width = len(right) * right.shape[2]
    if parts < 1 or width % parts:
        raise ArgumentError(f"batch_split_factor is {parts}; expected a divisor of {width}")
    result = matmul(left, right).permute(order)
    if parts > 1:
        result = result.reshape(len(result), parts, width // parts).transpose(0, 1)
    return result.contiguous()


@operator(
    unbuilt={"Tensor?": "bias", "int[]?": "group_sizes"},
    refuses_gradient=True,
    opaque=True,
)
def npu_transpose_quant_batchmatmul(
    x1: Tensor,
    x2: Tensor,
    dtype: DtypeCode,
    *,
    x1_scale: Tensor | None = None,
    x2_scale: Tensor | None = None,
    perm_x1: Sequence[int] | None = None,
    perm_x2: Sequence[int] | None = None,
    perm_y: Sequence[int] | None = None,
    batch_split_factor: int | None = 1,
    x1_dtype: DtypeCode = None,
    x2_dtype: DtypeCode = None,
) -> Tensor:
    """The same for fp8, with a scale for each row and for each column. By default `x1` is row, batch, depth."""
    first, second = Operand.of(x1, x1_dtype, "x1_dtype"), Operand.of(x2, x2_dtype, "x2_dtype")
    if not {first.kind, second.kind} <= {*FLOAT8} or is_microscale(x1_scale):
        raise not_built("MX scales" if is_microscale(x1_scale) else f"a product of {first.kind} and {second.kind}")
    if x1_scale is None or x2_scale is None:
        raise ArgumentError("it needs x1_scale and x2_scale")
    check_floats(x1_scale=x1_scale, x2_scale=x2_scale)
    check_axes("x1", x1, 3)
    check_axes("x2", x2, 3)
    left = labelled_like(first.values(), x1).permute(_order("perm_x1", perm_x1, [1, 0, 2]))
    right = labelled_like(second.values(), x2).permute(_order("perm_x2", perm_x2, [0, 1, 2], [0, 2, 1]))
    check_shape("x1_scale", x1_scale, left.shape[1])
    check_shape("x2_scale", x2_scale, right.shape[2])
    factors = left * x1_scale[:, None], right * x2_scale
    result = npu_transpose_batchmatmul(*factors, perm_y=perm_y, batch_split_factor=batch_split_factor)
    if not (asked := output_dtype_of(dtype, torch.float16)).is_floating_point:
        raise not_built(f"dtype {asked}")
    return result.to(asked)


@operator(writes="C", refuses_gradient=True, opaque=True)
def _npu_matmul_add_fp32(x: Tensor, weight: Tensor, C: Tensor) -> None:
    """`C += x.T @ weight`, which accumulates a weight's gradient. The product is not rounded to x's dtype."""
    check_floats(x=x, C=C)
    check_axes("x", x, 2)
    check_axes("weight", weight, 2)
    check_shape("weight", weight, len(x), weight.shape[1])
    check_shape("C", C, x.shape[1], weight.shape[1])
    C += labelled_like(scaled_product(Operand.of(x.T), Operand.of(weight), Terms()), x)
