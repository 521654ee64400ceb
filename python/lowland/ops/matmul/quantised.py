"""Products in which the weights are codes."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from lowland.device.tensors import labelled_like
from lowland.errors import ArgumentError
from lowland.ops.arguments import check_axes, check_floats, not_built
from lowland.ops.declaration import operator
from lowland.ops.dtype_codes import DtypeCode
from lowland.ops.matmul import product
from lowland.ops.matmul.product import Operand, Terms, finished_product
from lowland.ops.quantisation import microscaled
from lowland.ops.quantisation.codes import rounded_to


def _check_group_sizes(sizes: Sequence[int], scale: Tensor) -> None:
    """Of the rows, columns and depth that share a scale. Where one is 0, the shapes decide."""
    built = (1, 1, microscaled.BLOCK) if product.is_microscale(scale) else (0, 0, 0)
    if len(sizes) != 3 or any(size not in (0, own) for size, own in zip(sizes, built, strict=True)):
        raise not_built(f"group_sizes {list(sizes)} with a scale of {scale.dtype}")


def _by_batches(left: Operand, right: Operand, terms: Terms, dtype: torch.dtype, offset: Tensor | None) -> Tensor:
    shapes = [each.shape for each in (left.tensor, right.tensor)]
    try:
        batch = torch.broadcast_shapes(shapes[0][:-2], shapes[1][:-2])
        biases = None if terms.bias is None else terms.bias.expand(*batch, 1, -1).squeeze(-2)
    except RuntimeError as error:
        raise ArgumentError(f"the batches of {list(shapes[0])}, {list(shapes[1])} and any bias differ") from error
    lefts, rights = left.tensor.expand(*batch, -1, -1), right.tensor.expand(*batch, -1, -1)
    result = lefts.new_empty((*lefts.shape[:-1], rights.shape[-1]), dtype=dtype)
    for at in itertools.product(*map(range, batch)):
        own = terms._replace(bias=None if biases is None else biases[at])
        result[at] = finished_product(
            Operand(lefts[at], left.kind), Operand(rights[at], right.kind), own, dtype, offset
        )
    return result


@operator(unbuilt={"Tensor?": "y_scale"}, refuses_gradient=True, opaque=True)
def npu_quant_matmul(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor,
    *,
    offset: Tensor | None = None,
    pertoken_scale: Tensor | None = None,
    bias: Tensor | None = None,
    output_dtype: DtypeCode = None,
    x1_dtype: DtypeCode = None,
    x2_dtype: DtypeCode = None,
    pertoken_scale_dtype: DtypeCode = None,
    scale_dtype: DtypeCode = None,
    group_sizes: Sequence[int] | None = None,
) -> Tensor:
    """`(x1 @ x2 + bias) * scale * pertoken_scale + offset`. A float bias is added last."""
    product.refuse_int8_by_int4(x1, x2)
    left, right = Operand.unpacked(x1, x1_dtype, "x1_dtype"), Operand.unpacked(x2, x2_dtype, "x2_dtype")
    scale = product.tagged_scale(scale, scale_dtype or None, "scale_dtype")
    if pertoken_scale is not None:
        pertoken_scale = product.tagged_scale(pertoken_scale, pertoken_scale_dtype or None, "pertoken_scale_dtype")
    if group_sizes:
        _check_group_sizes(group_sizes, scale)
    terms, dtype = Terms(bias, pertoken_scale, scale), product.output_dtype_of(output_dtype, torch.int8)
    is_batched = x2.dim() > 2 or (bias is not None and bias.dim() == 3)
    return labelled_like((_by_batches if is_batched else finished_product)(left, right, terms, dtype, offset), x1)


@operator(refuses_gradient=True, opaque=True)
def npu_weight_quant_batchmatmul(
    x: Tensor,
    weight: Tensor,
    antiquant_scale: Tensor,
    antiquant_offset: Tensor | None = None,
    quant_scale: Tensor | None = None,
    quant_offset: Tensor | None = None,
    bias: Tensor | None = None,
    antiquant_group_size: int = 0,
    inner_precise: int = 0,
    weight_dtype: DtypeCode = None,
) -> Tensor:
    """`x @ ((weight + antiquant_offset) * antiquant_scale) + bias`; with `quant_scale`, that times it as int8."""
    check_floats(x=x)
    check_axes("x", x, 2)
    check_axes("weight", weight, 2)
    if quant_scale is None and quant_offset is not None:
        raise ArgumentError("quant_offset needs quant_scale")
    left, codes = Operand.of(x), Operand.unpacked(weight, weight_dtype, "weight_dtype")
    if codes.kind.startswith("float4"):
        raise not_built(f"a weight of {codes.kind}")
    right = product.restored_weights(codes, left, antiquant_scale, antiquant_offset, antiquant_group_size)
    terms = Terms(bias[0] if bias is not None and bias.shape[:-1] == (1,) else bias)
    if quant_scale is None:
        return labelled_like(finished_product(left, right, terms, x.dtype), x)
    result = finished_product(left, right, terms, torch.float32)
    result *= product.vector(quant_scale, result.shape[1], "quant_scale")
    product.add_offsets(result, quant_scale, quant_offset)
    return labelled_like(rounded_to(result, torch.int8), x)
