"""The gradient of npu_grouped_matmul, for floats."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lowland.ops.arguments import FLOATS
from lowland.ops.autocast import matmul
from lowland.ops.gradients import gradients_by_formula
from lowland.ops.matmul.groups import ACTIVATIONS, Spans, spans_of


def _by_group(tensors: Sequence[Tensor], is_stacked: bool) -> Sequence[Tensor]:
    return tensors[0].unbind() if is_stacked else tensors


def _totals(shares: list[tuple[int, Tensor]], given: Sequence[Tensor], is_stacked: bool) -> list[Tensor]:
    """A group may have several spans, or none."""
    totals: dict[int, Tensor] = {}
    for group, share in shares:
        totals[group] = totals[group] + share if group in totals else share
    parts = _by_group(given, is_stacked)
    found = [totals[at].to(each.dtype) if at in totals else torch.zeros_like(each) for at, each in enumerate(parts)]
    return [torch.stack(found)] if is_stacked else found


def _before_activation(
    slope: Tensor, rows: Tensor, matrix: Tensor, bias: Tensor | None, act_type: int | None
) -> Tensor:
    if activation := ACTIVATIONS[act_type]:
        product = matmul(rows.float(), matrix.float())
        (slope,) = gradients_by_formula(activation, [product if bias is None else product + bias], slope.float())
    return slope.to(rows.dtype)


def _along_depth(slopes: Sequence[Tensor], x: Tensor, weight: Tensor, spans: Spans, act_type: int | None) -> Any:
    of_x, of_weight = [], []
    for (_, span), slope in zip(spans, slopes, strict=True):
        slope = _before_activation(slope, x[:, span], weight[span], None, act_type)
        of_x.append(matmul(slope, weight[span].T))
        of_weight.append(matmul(x[:, span].T, slope))
    rest = len(weight) - spans[-1][1].stop
    return {"x": [F.pad(torch.cat(of_x, 1), (0, rest))], "weight": [F.pad(torch.cat(of_weight), (0, 0, 0, rest))]}


def grouped_gradient(
    slopes: Sequence[Tensor],
    x: Sequence[Tensor],
    weight: Sequence[Tensor],
    bias: Sequence[Tensor] | None = None,
    group_list: Any = None,
    split_item: int | None = 0,
    group_type: int | None = None,
    group_list_type: int | None = 0,
    act_type: int | None = 0,
    **others: Any,
) -> dict[str, Any]:
    if others.get("antiquant_scale") or any(each.dtype not in FLOATS for each in (*x, *weight)):
        return {}
    joined = split_item in (2, 3)
    if group_type == 2:
        spans = spans_of(group_list, group_list_type, x[0].shape[1])
        return _along_depth(slopes[0].unbind() if joined else slopes, x[0], weight[0], spans, act_type)

    parts = list(enumerate(x))
    if is_cut := len(x) == 1 and group_type != -1 and group_list is not None and x[0].dim() == 2:
        parts = [(group, x[0][span]) for group, span in spans_of(group_list, group_list_type, len(x[0]))]
    lengths = [len(rows) for _, rows in parts]
    rest = sum(map(len, x)) - sum(lengths)
    is_stacked = len(weight) == 1 and weight[0].dim() == 3
    is_bias_stacked = is_stacked and len(bias or ()) == 1
    matrices, biases = _by_group(weight, is_stacked), bias and _by_group(bias, is_bias_stacked)
    wants_x, wants_weight = (any(each.requires_grad for each in tensors) for tensors in (x, weight))
    of_x, of_weight, of_bias = [], [], []
    for (group, rows), slope in zip(parts, slopes[0].split([*lengths, rest])[:-1] if joined else slopes, strict=True):
        slope = _before_activation(slope, rows, matrices[group], biases[group] if biases else None, act_type)
        if wants_x:
            of_x.append(matmul(slope, matrices[group].T))
        if wants_weight:
            of_weight.append((group, matmul(rows.flatten(0, -2).T, slope.flatten(0, -2))))
        if biases:
            of_bias.append((group, slope.flatten(0, -2).sum(0, dtype=torch.float32)))
    if wants_x and is_cut:
        of_x = [torch.cat((*of_x, x[0].new_zeros(rest, x[0].shape[1])))]
    return {
        "x": of_x or None,
        "weight": _totals(of_weight, weight, is_stacked) if wants_weight else None,
        "bias": _totals(of_bias, bias, is_bias_stacked) if bias else None,
    }
