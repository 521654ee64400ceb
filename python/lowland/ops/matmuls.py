"""Quantised and grouped matrix products."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lowland.distributed.arithmetic import decode, dtype_name
from lowland.distributed.errors import ArgumentError
from lowland.distributed.staging import backing, labelled_like
from lowland.ops import products
from lowland.ops.arguments import not_built, refuses, without_gradient
from lowland.ops.dtype_codes import DtypeCode, element_kind, name_of
from lowland.ops.quantisation import packed_offset, rounded_to, unpack_int4

Tensors = Sequence[Tensor] | None

_ACTIVATIONS: dict[int | None, Callable[[Tensor], Tensor] | None] = {
    None: None,
    0: None,
    1: F.relu,
    2: functools.partial(F.gelu, approximate="tanh"),
    4: lambda x: x * torch.sigmoid(1.702 * x),
    5: F.silu,
}


def _operand(operator: str, tensor: Tensor, code: DtypeCode, argument: str) -> tuple[Tensor, str]:
    """On the backing device, with what its elements are. An int32 holds eight int4."""
    if code is not None and name_of(code, argument).startswith("float4"):
        raise not_built(operator, f"{argument} {name_of(code, argument)}")
    if tensor.dim() < 2:
        raise ArgumentError(f"{operator}: an operand has shape {list(tensor.shape)}; expected at least 2 axes")
    if tensor.dtype is torch.int32 and (code is None or name_of(code, argument) == "int4"):
        return unpack_int4(backing(tensor)), "int8"
    return backing(tensor), element_kind(tensor, code, argument)


def _refuse_int8_by_int4(operator: str, left: Tensor, right: Tensor) -> None:
    """Ascend gives the bias and the offset other meanings there."""
    if {left.dtype, right.dtype} == {torch.int8, torch.int32}:
        raise not_built(operator, "a product of int8 and int4")


def _output_dtype(operator: str, code: DtypeCode, default: torch.dtype) -> torch.dtype:
    name = dtype_name(default) if code is None else name_of(code, "output_dtype")
    if name not in (*products.FLOATS, "int8", "int32"):
        raise not_built(operator, f"output_dtype {name}")
    return getattr(torch, name)


def _product(
    operator: str,
    operands: tuple[Tensor, str, Tensor, str],
    dtype: torch.dtype,
    bias: Tensor | None,
    row_scale: Tensor | None,
    scale: Tensor | None,
    offset: Tensor | None = None,
    activation: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:
    """Of one matrix, and rows with any leading axes."""
    left, left_kind, right, right_kind = operands
    if right.dim() != 2 or left.shape[-1] != right.shape[0]:
        raise ArgumentError(f"{operator}: cannot multiply shape {list(left.shape)} by {list(right.shape)}")
    if any(each is not None and each.dtype is torch.float8_e8m0fnu for each in (scale, row_scale)):
        raise not_built(operator, "a scale of float8_e8m0fnu")
    rows, columns = left.flatten(0, -2), right.shape[1]
    if dtype is torch.int32:
        is_plain = row_scale is None and offset is None and activation is None
        if not (is_plain and left_kind == right_kind == "int8" and (bias is None or bias.dtype is dtype)):
            raise ArgumentError(f"{operator}: an int32 output is the bare product of integers, plus an int32 bias")
        result = products.integer_product(rows, right)
        return (result if bias is None else result.add_(backing(bias))).view(*left.shape[:-1], columns)
    if row_scale is not None and left.dim() > 2 and row_scale.shape in (left.shape[:-1], left.shape[-2:-1]):
        row_scale = row_scale.expand(left.shape[:-1]).flatten()
    result = products.scaled_product(rows, left_kind, right, right_kind, bias, row_scale, scale)
    if offset is not None:
        result += products.vector(offset, columns, "offset")
    if scale is not None and scale.dtype in (torch.int64, torch.uint64):
        result += packed_offset(backing(scale)).flatten()
    if activation:
        result = activation(result)
    return (rounded_to(result, dtype) if dtype is torch.int8 else result.to(dtype)).view(*left.shape[:-1], columns)


@refuses(tensors="y_scale", numbers="pertoken_scale_dtype scale_dtype", lists="group_sizes")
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
) -> Tensor:
    """`(x1 @ x2 + bias) * scale * pertoken_scale + offset`. A float bias is added last."""
    operator = "npu_quant_matmul"
    _refuse_int8_by_int4(operator, x1, x2)
    left, left_kind = _operand(operator, x1, x1_dtype, "x1_dtype")
    right, right_kind = _operand(operator, x2, x2_dtype, "x2_dtype")
    dtype = _output_dtype(operator, output_dtype, torch.int8)
    has_batched_bias = bias is not None and bias.dim() == 3
    if right.dim() == 2 and not has_batched_bias:
        operands = left, left_kind, right, right_kind
        return labelled_like(_product(operator, operands, dtype, bias, pertoken_scale, scale, offset), x1)
    batch = torch.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    left, right = left.expand(*batch, -1, -1), right.expand(*batch, -1, -1)
    biases = bias.expand(*batch, 1, -1).squeeze(-2) if bias is not None else None
    result = left.new_empty((*left.shape[:-1], right.shape[-1]), dtype=dtype)
    for at in itertools.product(*map(range, batch)):
        operands, own_bias = (left[at], left_kind, right[at], right_kind), None if biases is None else biases[at]
        result[at] = _product(operator, operands, dtype, own_bias, pertoken_scale, scale, offset)
    return labelled_like(result, x1)


def _spans(group_list: Tensor | Sequence[int], list_type: int | None, length: int) -> list[tuple[int, slice]]:
    """Each group's number, and its part of the grouped axis."""
    entries: list[Any] = group_list.tolist() if isinstance(group_list, Tensor) else list(group_list)
    rank = group_list.dim() if isinstance(group_list, Tensor) else 1
    if list_type not in (None, 0, 1, 2) or rank != 1 + (list_type == 2):
        raise ArgumentError(f"npu_grouped_matmul: group_list_type {list_type} does not fit a list of {rank} axes")
    numbers: Sequence[int] = range(len(entries))
    if list_type == 2:
        numbers, entries = [number for number, _ in entries], [size for _, size in entries]
    ends = [0, *(itertools.accumulate(entries) if list_type else entries)]
    if ends != sorted(ends) or ends[-1] > length:
        raise ArgumentError(f"npu_grouped_matmul: the groups end at {ends[1:]}; expected rising ends up to {length}")
    return [(number, slice(*span)) for number, span in zip(numbers, itertools.pairwise(ends), strict=True)]


@refuses(
    tensors="offset activation_input activation_quant_scale activation_quant_offset",
    numbers="scale_dtype per_token_scale_dtype",
)
def npu_grouped_matmul(
    x: Sequence[Tensor],
    weight: Sequence[Tensor],
    *,
    bias: Tensors = None,
    scale: Tensors = None,
    antiquant_scale: Tensors = None,
    antiquant_offset: Tensors = None,
    per_token_scale: Tensors = None,
    group_list: Tensor | Sequence[int] | None = None,
    split_item: int | None = 0,
    group_type: int | None = None,
    group_list_type: int | None = 0,
    act_type: int | None = 0,
    tuning_config: Sequence[int] | None = None,
    output_dtype: DtypeCode = None,
    x_dtype: DtypeCode = None,
    weight_dtype: DtypeCode = None,
) -> list[Tensor]:
    """Each group of `x` times its own weight: a tensor for each, or with `split_item` 2 or 3 one for all."""
    operator = "npu_grouped_matmul"
    if not x or not weight:
        raise ArgumentError(f"{operator}: x and weight must each hold a tensor")
    if group_type is None and not isinstance(group_list, Sequence):
        raise ArgumentError(f"{operator}: Requires manual passing group_type, unless group_list is a list")
    if group_type not in (None, -1, 0, 2):
        raise ArgumentError(f"{operator}: The group type must be -1, 0 or 2, not {group_type}")
    if split_item not in (None, 0, 1, 2, 3):
        raise ArgumentError(f"{operator}: split_item is {split_item}; expected 0 to 3")
    if act_type not in _ACTIVATIONS:
        raise not_built(operator, f"act_type {act_type}")
    if antiquant_offset and not antiquant_scale:
        raise ArgumentError(f"{operator}: antiquant_offset needs antiquant_scale")
    _refuse_int8_by_int4(operator, x[0], weight[0])
    dtype = _output_dtype(operator, output_dtype, x[0].dtype)
    is_stacked, by_depth = len(weight) == 1 and weight[0].dim() == 3, group_type == 2
    weight_count = len(weight[0]) if is_stacked else len(weight)

    def part(name: str, tensors: Tensors, group: int) -> Tensor | None:
        """A group's own, from a list or from the first axis of a list's only tensor."""
        if not tensors:
            return None
        parts = tensors[0] if is_stacked and len(tensors) == 1 else tensors
        if len(parts) != weight_count:
            raise ArgumentError(f"{operator}: {name} has {len(parts)} parts for {weight_count} weights")
        return parts[group]

    def multiply(rows: Tensor, matrix: Tensor, group: int, row_scale: Tensor | None) -> Tensor:
        left, left_kind = _operand(operator, rows, x_dtype, "x_dtype")
        right, right_kind = _operand(operator, matrix, weight_dtype, "weight_dtype")
        if (steps := part("antiquant_scale", antiquant_scale, group)) is not None:
            if left_kind not in products.FLOATS or right_kind not in ("int8", *products.FLOAT8):
                raise not_built(operator, f"antiquant_scale for {left_kind} @ {right_kind}")
            run = -(-len(right) // len(steps)) if steps.dim() == 2 else 0
            shifts = part("antiquant_offset", antiquant_offset, group)
            right = products.restore_weights(decode(right, right_kind), steps, shifts, run).to(left.dtype)
            right_kind = left_kind
        terms = part("bias", bias, group), row_scale, part("scale", scale, group)
        return _product(operator, (left, left_kind, right, right_kind), dtype, *terms, None, _ACTIVATIONS[act_type])

    matrices = weight[0] if is_stacked else weight
    if len(x) > 1 or group_type == -1 or (group_list is None and weight_count == 1):
        if by_depth or len(x) != weight_count or (per_token_scale and len(per_token_scale) != len(x)):
            raise ArgumentError(f"{operator}: separate x need a weight, and any per_token_scale, for each")
        if group_list is not None:
            sizes = [span.stop - span.start for _, span in _spans(group_list, group_list_type, sum(map(len, x)))]
            if sizes != list(map(len, x)):
                raise ArgumentError(f"{operator}: group_list gives {sizes} rows, but x has {list(map(len, x))}")
        row_scales: Sequence[Tensor | None] = per_token_scale or [None] * len(x)
        results = [multiply(rows, matrices[group], group, row_scales[group]) for group, rows in enumerate(x)]
    elif group_list is None or x[0].dim() != 2:
        raise ArgumentError(f"{operator}: one x for several groups must be a matrix, and needs group_list")
    elif by_depth:
        if bias or scale or antiquant_scale or per_token_scale or weight[0].shape[0] != x[0].shape[1] or weight[1:]:
            raise not_built(operator, "group_type 2 with more than one x and one weight of the same depth")
        spans = _spans(group_list, group_list_type, x[0].shape[1])
        results = [multiply(x[0][:, span], weight[0][span], 0, None) for _, span in spans]
        results = [each[None] for each in results] if split_item in (2, 3) else results
    else:
        spans = _spans(group_list, group_list_type, len(x[0]))
        if not spans or any(not 0 <= group < weight_count for group, _ in spans):
            raise ArgumentError(f"{operator}: group_list has {len(spans)} groups for {weight_count} weights")
        if per_token_scale and per_token_scale[0].shape != x[0].shape[:1]:
            raise not_built(operator, f"per_token_scale of shape {list(per_token_scale[0].shape)}")
        if split_item in (2, 3):  # most experts have no token when decoding
            spans = [each for each in spans if each[1].stop > each[1].start] or spans[:1]
        results = [
            multiply(x[0][span], matrices[group], group, per_token_scale[0][span] if per_token_scale else None)
            for group, span in spans
        ]
        if split_item in (2, 3):  # rows after the last group are zero
            results.append(results[0].new_zeros(len(x[0]) - spans[-1][1].stop, results[0].shape[1]))
    results = [torch.cat(results)] if split_item in (2, 3) else results
    return [without_gradient(operator, labelled_like(each, x[0]), *x, *weight) for each in results]
