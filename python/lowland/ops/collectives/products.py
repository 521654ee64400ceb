"""A matrix product joined with a collective. Products and sums stay in float32, and the result is rounded once."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lowland.device.tensors import backing, labelled_like
from lowland.distributed.tensors import check_tensors
from lowland.errors import ArgumentError
from lowland.group_names import find_backend
from lowland.ops.arguments import FLOATS, check_shape, not_built
from lowland.ops.collectives import calls, gradients
from lowland.ops.collectives.sums import check_is_sum, rows_per_rank
from lowland.ops.declaration import operator
from lowland.ops.dtype_codes import DtypeCode, element_kind, float_output
from lowland.ops.matmul.product import Operand, Terms, check_is_quantised, restored_weights, scaled_product, vector
from lowland.tracers import only_describes


@operator(gradient=gradients.of_all_reduce, opaque=True)
def npu_mm_all_reduce_base(
    x1: Tensor,
    x2: Tensor,
    hcom: str,
    *,
    reduce_op: str = "sum",
    bias: Tensor | None = None,
    antiquant_scale: Tensor | None = None,
    antiquant_offset: Tensor | None = None,
    x3: Tensor | None = None,
    dequant_scale: Tensor | None = None,
    pertoken_scale: Tensor | None = None,
    comm_quant_scale_1: Tensor | None = None,
    comm_quant_scale_2: Tensor | None = None,
    antiquant_group_size: int = 0,
    comm_turn: int = 0,
    group_sizes: Sequence[int] | None = None,
    y_dtype: DtypeCode = None,
    x1_dtype: DtypeCode = None,
    x2_dtype: DtypeCode = None,
    dequant_scale_dtype: DtypeCode = None,
    pertoken_scale_dtype: DtypeCode = None,
    comm_quant_mode: int = 0,
    comm_mode: str | None = None,
) -> Tensor:
    """The sum over ranks of `x1 @ x2 + bias + x3`.

    The `comm_*` arguments tune how Ascend moves the data, at some cost in precision. They have no effect.
    """
    backend = find_backend(hcom)
    check_is_sum(reduce_op)
    _check_operands(x1, x2, (2, 3), bias, antiquant_scale, antiquant_offset, x3, dequant_scale, pertoken_scale)
    scale_kinds = [
        element_kind(scale, code, "a scale's dtype")
        for scale, code in [(dequant_scale, dequant_scale_dtype), (pertoken_scale, pertoken_scale_dtype)]
        if scale is not None
    ]
    if any(group_sizes or ()) or "float8_e8m0fnu" in scale_kinds:
        raise not_built("a product with per-block or MX scales")
    shape = (*x1.shape[:-1], x2.shape[1])
    check_shape("x3", x3, *shape)
    scaled_default = torch.bfloat16 if "bfloat16" in scale_kinds else torch.float16
    dtype = float_output(y_dtype, x1.dtype if x1.dtype in FLOATS else scaled_default, "y_dtype")
    if only_describes(x1):
        return x1.new_empty(shape, dtype=dtype)
    left, right = Operand.of(x1.flatten(0, -2), x1_dtype, "x1_dtype"), Operand.of(x2, x2_dtype, "x2_dtype")
    if antiquant_scale is not None:
        right = restored_weights(right, left, antiquant_scale, antiquant_offset, antiquant_group_size)
    elif antiquant_offset is not None or (x1.dtype in FLOATS and x2.element_size() == 1):
        raise ArgumentError(f"antiquant_offset, or x2 of {right.kind} with x1 of {left.kind}, needs antiquant_scale")

    total = scaled_product(left, right, Terms(bias, pertoken_scale, dequant_scale)).view(shape)
    if x3 is not None:
        total += backing(x3)
    return calls.summed(backend, labelled_like(total, x1)).to(dtype)


@operator(schema={"x1": "Tensor self"}, gradient=gradients.of_all_gather, opaque=True)
def npu_all_gather_base_mm(
    x1: Tensor,
    x2: Tensor,
    hcom: str,
    world_size: int,
    *,
    bias: Tensor | None = None,
    x1_scale: Tensor | None = None,
    x2_scale: Tensor | None = None,
    gather_index: int = 0,
    gather_output: bool = True,
    comm_turn: int = 0,
    output_dtype: DtypeCode = None,
    comm_mode: str | None = None,
) -> tuple[Tensor, Tensor]:
    """With g the ranks' `x1` stacked by rows: `g @ x2 + bias`, and g or, without `gather_output`, an empty tensor."""
    backend = find_backend(hcom, world_size)
    _check_operands(x1, x2, (2,), bias, x1_scale, x2_scale)
    if gather_index != 0:
        raise ArgumentError(f"gather_index is {gather_index}; only x1, which is 0, can be gathered")
    dtype, count = _output_dtype(x1, output_dtype), x1.shape[0] * world_size
    if only_describes(x1):
        return x1.new_empty(count, x2.shape[1], dtype=dtype), x1.new_empty((count, x1.shape[1]) if gather_output else 0)
    left, right = Operand.of(x1), Operand.of(x2)
    # A product of no rows makes every check before any data moves.
    scaled_product(Operand.of(x1[:0]), right, Terms(bias, None, x2_scale))
    pieces = [left.tensor]
    if x1_scale is not None:
        check_is_quantised(left.kind)
        pieces.append(vector(x1_scale, len(x1), "the scale of x1").expand(len(x1)))
    gathered = [backing(calls.gathered(backend, labelled_like(piece, x1))) for piece in pieces]
    rows, row_scale = gathered[0], gathered[1] if x1_scale is not None else None
    product = scaled_product(Operand.of(rows), right, Terms(bias, row_scale, x2_scale))
    return labelled_like(product.to(dtype), x1), labelled_like(rows if gather_output else rows.new_empty(0), x1)


@operator(schema={"x1": "Tensor self"}, gradient=gradients.of_reduce_scatter, opaque=True)
def npu_mm_reduce_scatter_base(
    x1: Tensor,
    x2: Tensor,
    hcom: str,
    world_size: int,
    *,
    reduce_op: str = "sum",
    bias: Tensor | None = None,
    x1_scale: Tensor | None = None,
    x2_scale: Tensor | None = None,
    comm_turn: int = 0,
    output_dtype: DtypeCode = None,
    comm_mode: str | None = None,
) -> Tensor:
    """Rank r's block of rows of the sum over ranks of `x1 @ x2 + bias`."""
    backend = find_backend(hcom, world_size)
    check_is_sum(reduce_op)
    _check_operands(x1, x2, (2,), bias, x1_scale, x2_scale)
    count, dtype = rows_per_rank(x1.shape[0], backend.size()), _output_dtype(x1, output_dtype)
    if only_describes(x1):
        return x1.new_empty(count, x2.shape[1], dtype=dtype)
    product = scaled_product(Operand.of(x1), Operand.of(x2), Terms(bias, x1_scale, x2_scale))
    return calls.own_rows_summed(backend, labelled_like(product, x1)).to(dtype)


@operator(
    unbuilt={
        "Tensor?": "quant_scale",
        "int[]?": "group_sizes",
        "int?": "block_size amax_output x1_dtype x2_dtype x1_scale_dtype x2_scale_dtype",
    },
    schema={"x1": "Tensor self"},
    refuses_gradient=True,
)
def npu_quant_mm_reduce_scatter(
    x1: Tensor,
    x2: Tensor,
    hcom: str,
    world_size: int,
    *,
    reduce_op: str = "sum",
    bias: Tensor | None = None,
    x1_scale: Tensor | None = None,
    x2_scale: Tensor | None = None,
    comm_turn: int = 0,
    y_dtype: DtypeCode = None,
    comm_mode: str | None = None,
) -> tuple[Tensor, Tensor]:
    """The same under another name. The second result, which `amax_output` would fill, is empty."""
    terms: dict[str, Any] = {"bias": bias, "x1_scale": x1_scale, "x2_scale": x2_scale, "output_dtype": y_dtype}
    result = npu_mm_reduce_scatter_base(x1, x2, hcom, world_size, reduce_op=reduce_op, **terms)
    return result, result.new_empty(0, dtype=torch.float32)


def _check_operands(x1: Tensor, x2: Tensor, x1_dimensions: tuple[int, ...], *optional: Tensor | None) -> None:
    if not only_describes(x1):
        check_tensors([x1, x2, *(tensor for tensor in optional if tensor is not None)], one_dtype=False)
    if x1.dim() not in x1_dimensions or x2.dim() != 2 or x1.shape[-1] != x2.shape[0]:
        raise ArgumentError(f"cannot multiply x1 of shape {list(x1.shape)} by x2 of shape {list(x2.shape)}")


def _output_dtype(x1: Tensor, code: DtypeCode) -> torch.dtype:
    return float_output(code, x1.dtype if x1.dtype in FLOATS else torch.bfloat16, "output_dtype")
