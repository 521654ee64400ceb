"""npu_grouped_matmul: a product for each group of tokens, with that group's own weight."""

import dataclasses
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from lowland.device.tensors import labelled_like
from lowland.errors import ArgumentError
from lowland.ops.arguments import check_choice, not_built
from lowland.ops.declaration import operator
from lowland.ops.dtype_codes import DtypeCode
from lowland.ops.matmul import product, stacked
from lowland.ops.matmul.grouped_gradient import grouped_gradient
from lowland.ops.matmul.groups import ACTIVATIONS, Spans, spans_of
from lowland.ops.matmul.product import Operand, Terms
from lowland.tracers import refuse_tracing

Tensors = Sequence[Tensor] | None


@dataclasses.dataclass
class _Weights:
    """The groups' weights and what goes with each: in a list, or along the first axis of a list's only tensor."""

    weight: Sequence[Tensor]
    terms: dict[str, Tensors]  # by the argument's name
    x_dtype: DtypeCode
    weight_dtype: DtypeCode
    output_dtype: torch.dtype
    activation: Callable[[Tensor], Tensor] | None

    def __post_init__(self) -> None:
        self._is_stacked = len(self.weight) == 1 and self.weight[0].dim() == 3
        self._matrices = self.weight[0] if self._is_stacked else self.weight
        self.count = len(self._matrices)

    def multiply(self, rows: Tensor, group: int, row_scale: Tensor | None, depths: slice | None = None) -> Tensor:
        matrix = self._matrices[group] if depths is None else self._matrices[group][depths]
        left = Operand.unpacked(rows, self.x_dtype, "x_dtype")
        right = Operand.unpacked(matrix, self.weight_dtype, "weight_dtype")
        if (steps := self._term("antiquant_scale", group)) is not None:
            right = self._restored(right, left, steps, self._term("antiquant_offset", group))
        terms = Terms(self._term("bias", group), row_scale, self._term("scale", group))
        return product.finished_product(left, right, terms, self.output_dtype, activation=self.activation)

    def _term(self, name: str, group: int) -> Tensor | None:
        if not (tensors := self.terms[name]):
            return None
        parts = tensors[0] if self._is_stacked and len(tensors) == 1 and tensors[0].dim() else tensors
        if len(parts) != self.count:
            raise ArgumentError(f"{name} has {len(parts)} parts for {self.count} weights")
        return parts[group]

    @staticmethod
    def _restored(codes: Operand, like: Operand, steps: Tensor, shifts: Tensor | None) -> Operand:
        if codes.tensor.dim() != 2 or like.kind not in product.FLOATS or codes.kind.startswith("float4"):
            raise not_built(f"antiquant_scale for {like.kind} @ {codes.kind} of shape {list(codes.tensor.shape)}")
        depth, run = len(codes.tensor), 0
        if steps.dim() == 2:
            if not len(steps) or depth % len(steps):  # the runs' length could only be guessed
                raise ArgumentError(f"antiquant_scale has {len(steps)} rows, which do not divide the depth, {depth}")
            run = depth // len(steps)
        return product.restored_weights(codes, like, steps, shifts, run)


def _separately(x: Sequence[Tensor], weights: _Weights, row_scales: Tensors, spans: Spans | None) -> list[Tensor]:
    if len(x) != weights.count or (row_scales and len(row_scales) != len(x)):
        raise ArgumentError("separate x need a weight, and any per_token_scale, for each")
    if spans is not None and (sizes := [span.stop - span.start for _, span in spans]) != list(map(len, x)):
        raise ArgumentError(f"group_list gives {sizes} rows, but x has {list(map(len, x))}")
    return [weights.multiply(rows, group, row_scales[group] if row_scales else None) for group, rows in enumerate(x)]


def _along_depth(x: Tensor, weights: _Weights, row_scales: Tensors, spans: Spans, joined: bool) -> list[Tensor]:
    if any(weights.terms.values()) or row_scales or [each.shape[:-1] for each in weights.weight] != [x.shape[1:]]:
        raise not_built("group_type 2 with more than one x and one weight of the same depth")
    if not spans or [group for group, _ in spans] != list(range(len(spans))):
        raise ArgumentError("group_type 2 needs some groups, and all of them in order")
    results = [weights.multiply(x[:, span], 0, None, span) for _, span in spans]
    return [each[None] for each in results] if joined else results


def _along_rows(x: Tensor, weights: _Weights, row_scales: Tensors, spans: Spans, joined: bool) -> list[Tensor]:
    if not spans or any(not 0 <= group < weights.count for group, _ in spans):
        raise ArgumentError(f"group_list has {len(spans)} groups for {weights.count} weights")
    if row_scales and [each.shape[: 1 if product.is_microscale(each) else None] for each in row_scales] != [
        x.shape[:1]
    ]:
        raise not_built(f"per_token_scale of shapes {[list(each.shape) for each in row_scales]}")
    if joined:  # most experts have no token when decoding
        spans = [(group, span) for group, span in spans if span.stop > span.start] or spans[:1]
    results = [weights.multiply(x[span], group, row_scales[0][span] if row_scales else None) for group, span in spans]
    if joined:  # rows after the last group are zero
        results.append(results[0].new_zeros(len(x) - spans[-1][1].stop, results[0].shape[1]))
    return results


def _described(
    x: Sequence[Tensor], weights: _Weights, row_scales: Tensors, groups: int, group_type: int | None, joined: bool
) -> list[Tensor]:
    """Results of the right shapes, where those do not depend on the groups' sizes."""
    if group_type == 2 and len(x) == 1:
        return _along_depth(x[0], weights, row_scales, [(group, slice(None)) for group in range(groups)], joined)
    if len(x) > 1 or group_type == -1:
        return _separately(x, weights, row_scales, None)
    if not joined:
        refuse_tracing()
        raise not_built("a result for each group of a meta group_list")
    return [weights.multiply(x[0], 0, row_scales[0] if row_scales else None)]


@operator(
    unbuilt={"Tensor[]?": "offset activation_input activation_quant_scale activation_quant_offset"},
    schema={"group_list": "Tensor? group_list"},
    gradient=grouped_gradient,
    opaque=True,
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
    scale_dtype: DtypeCode = None,
    per_token_scale_dtype: DtypeCode = None,
) -> list[Tensor]:
    """Each group of `x` times its own weight: a tensor for each, or with `split_item` 2 or 3 one for all."""
    if not x or not weight or any(each.dim() < 2 for each in (*x, *weight)):
        raise ArgumentError("x and weight must each hold a tensor, of at least 2 axes")
    # Ascend's tests match the words of these two.
    if group_type is None and not isinstance(group_list, Sequence):
        raise ArgumentError("Requires manual passing group_type, unless group_list is a list")
    if group_type not in (None, -1, 0, 2):
        raise ArgumentError(f"The group type must be -1, 0 or 2, not {group_type}")
    check_choice("split_item", split_item or 0, range(4))
    if act_type not in ACTIVATIONS:
        raise not_built(f"act_type {act_type}")
    if antiquant_offset and not antiquant_scale:
        raise ArgumentError("antiquant_offset needs antiquant_scale")
    product.refuse_int8_by_int4(x[0], weight[0])
    scale = [product.tagged_scale(each, scale_dtype or None, "scale_dtype") for each in scale or ()]
    row_code = per_token_scale_dtype or None
    row_scales = [product.tagged_scale(each, row_code, "per_token_scale_dtype") for each in per_token_scale or ()]
    terms = {"bias": bias, "scale": scale, "antiquant_scale": antiquant_scale, "antiquant_offset": antiquant_offset}
    dtype, joined = product.output_dtype_of(output_dtype, x[0].dtype), split_item in (2, 3)
    is_plain = not (antiquant_scale or x_dtype or weight_dtype or act_type) and group_list_type in (None, 0, 1)
    lists = x, weight, bias, row_scales, scale
    if is_plain and joined and group_type == 0 and all(len(each or ()) < 2 for each in lists):
        own = Terms(*(each[0] if each else None for each in lists[2:]))
        if isinstance(group_list, Tensor) and stacked.takes(x[0], weight[0], own, group_list, dtype):
            return [stacked.multiply(x[0], weight[0], own, group_list, not group_list_type, dtype)]
    weights = _Weights(weight, terms, x_dtype, weight_dtype, dtype, ACTIVATIONS[act_type])

    if isinstance(group_list, Tensor) and group_list.is_meta:
        results = _described(x, weights, row_scales, group_list.shape[0], group_type, joined)
    elif group_type != 2 and (len(x) > 1 or group_type == -1 or (group_list is None and weights.count == 1)):
        spans = None if group_list is None else spans_of(group_list, group_list_type, sum(map(len, x)))
        results = _separately(x, weights, row_scales, spans)
    elif group_list is None or len(x) > 1 or x[0].dim() != 2:
        raise ArgumentError("grouping along an axis needs group_list, and one x that is a matrix")
    else:
        along, length = (_along_depth, x[0].shape[1]) if group_type == 2 else (_along_rows, len(x[0]))
        results = along(x[0], weights, row_scales, spans_of(group_list, group_list_type, length), joined)
    return [labelled_like(each, x[0]) for each in ([torch.cat(results)] if joined else results)]
