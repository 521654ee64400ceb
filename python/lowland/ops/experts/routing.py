"""Sorting the tokens by their experts."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lowland.errors import ArgumentError
from lowland.ops.arguments import check_choice, check_floats, check_indices, check_range, check_shape, not_built
from lowland.ops.declaration import operator
from lowland.ops.dtype_codes import DtypeCode, element_kind, name_of
from lowland.ops.gradients import refusing_gradient
from lowland.ops.quantisation.codes import rounded_to
from lowland.ops.quantisation.scaled import npu_dynamic_quant, quantise_rows
from lowland.tracers import is_traced


def _inverse(order: Tensor) -> Tensor:
    return torch.zeros_like(order).scatter_(0, order, torch.arange(len(order), device=order.device))


def _check_tokens(tokens: Tensor, experts: Tensor, *counts: int) -> None:
    check_indices("the experts' indices", experts, *counts)
    if tokens.dim() != 2 or len(tokens) != len(experts):
        raise ArgumentError(f"tokens of shape {list(tokens.shape)} have experts of {list(experts.shape)}")


def rows_or_zeros(rows: Tensor, index: Tensor) -> Tensor:
    """A negative index gives zeros, whatever row 0 holds."""
    if rows.dtype.itemsize == 1 and rows.dtype is not torch.uint8:  # the 8-bit floats have no masked_fill
        return rows_or_zeros(rows.view(torch.uint8), index).view(rows.dtype)
    if not len(rows):
        return rows.new_zeros(len(index), *rows.shape[1:])
    return rows.index_select(0, index.clamp(min=0)).masked_fill_((index < 0).view(-1, *[1] * (rows.dim() - 1)), 0)


def _tallies(counts: Tensor, first_expert: int, expert_num: int, kind: int) -> Tensor:
    if kind != 2:
        return counts if kind == 1 else counts.cumsum(0)
    busy_first = torch.argsort((counts == 0).int(), stable=True)
    pairs = torch.stack((busy_first + first_expert, counts[busy_first]), 1) * (counts[busy_first, None] > 0)
    return torch.nn.functional.pad(pairs, (0, 0, 0, max(expert_num - len(pairs), 0)))


class _Plan(NamedTuple):
    """A choice is one of a token's experts. The choices are sorted by expert, and those that are kept get a row."""

    order: Tensor  # the choices, sorted
    places: Tensor  # the row of each of those, or -1
    tokens: Tensor  # of each row, or -1
    experts: Tensor  # of each row, counted from the first active one
    counts: Tensor  # of each active expert's choices


def _plan(expert_idx: Tensor, active: range, capacity: int) -> _Plan:
    """With a `capacity`, every expert has exactly that many rows."""
    device, chosen = expert_idx.device, expert_idx.flatten().long() - active.start
    # The other experts' tokens go last, and from here on belong to one more expert.
    experts, order = chosen.masked_fill(chosen < 0, torch.iinfo(torch.int64).max).sort(stable=True)
    experts = experts.clamp(max=len(active))
    starts = torch.searchsorted(experts, torch.arange(len(active) + 1, device=device))
    places, is_kept, rows = torch.arange(len(order), device=device), experts < len(active), len(order)
    if capacity:
        places, rows = places - starts[experts], len(active) * capacity
        is_kept &= places < capacity
        places += experts * capacity
        experts = torch.arange(rows, device=device) // capacity
    tokens = torch.full((rows + 1,), -1, device=device)
    tokens.scatter_(0, places.where(is_kept, rows), order // max(expert_idx.shape[1], 1))
    return _Plan(order, places.where(is_kept, -1), tokens[:rows], experts, starts.diff())


@operator()
def npu_moe_init_routing_v2(
    x: Tensor,
    expert_idx: Tensor,
    *,
    scale: Tensor | None = None,
    offset: Tensor | None = None,
    active_num: int = -1,
    expert_capacity: int = -1,
    expert_num: int = -1,
    drop_pad_mode: int = 0,
    expert_tokens_num_type: int = 0,
    expert_tokens_num_flag: bool = False,
    quant_mode: int = -1,
    active_expert_range: Sequence[int] | None = None,
    row_idx_type: int = 0,
    x_dtype: DtypeCode = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """A row for each token and expert of its, in the experts' order; the map; the experts' counts; the rows' scales."""
    _check_tokens(x, expert_idx, 2)
    if quant_mode not in (-1, 0, 1):
        raise not_built(f"quant_mode {quant_mode}")
    if x_dtype is not None and name_of(x_dtype, "x_dtype") == "int4":
        raise not_built("x_dtype int4, which goes with quant_mode=13,")
    element_kind(x, x_dtype, "x_dtype")
    check_choice("drop_pad_mode", drop_pad_mode, (0, 1))
    check_choice("row_idx_type", row_idx_type, (0, 1))
    check_choice("expert_tokens_num_type", expert_tokens_num_type, (0, 1, 2))
    bounds = tuple(active_expert_range or (0, expert_num))
    if len(bounds) != 2 or not 0 <= bounds[0] < bounds[1]:
        raise ArgumentError(f"expert_num or active_expert_range must give some experts, not {bounds}")
    if drop_pad_mode and (expert_capacity < 1 or row_idx_type or bounds != (0, expert_num)):
        raise ArgumentError("drop_pad_mode needs expert_capacity, row_idx_type 0 and all the experts")
    if (offset is not None) != (quant_mode == 0) or (quant_mode == 0 and scale is None):
        raise ArgumentError("quant_mode 0 needs scale and offset, and no other mode takes offset")

    check_range("expert_idx", expert_idx, -1, expert_num if expert_num > 0 else 2**63)
    active = range(*bounds)
    plan = _plan(expert_idx, active, expert_capacity if drop_pad_mode else 0)
    limit = active_num if active_num > 0 and not drop_pad_mode else None
    tokens, experts = plan.tokens[:limit], plan.experts[:limit]
    rows, row_scales = rows_or_zeros(x, tokens), x.new_zeros(len(tokens), dtype=torch.float32)
    if quant_mode >= 0:
        check_floats(x=x)
    if quant_mode == -1 and scale is not None:
        check_shape("scale", scale, len(x), *scale.shape[1:])
        row_scales = rows_or_zeros(scale, tokens)
    elif quant_mode == 0 and scale is not None and offset is not None:
        check_shape("scale", scale, 1)
        check_shape("offset", offset, 1)
        rows = rounded_to(rows.float() * scale + offset, torch.int8).masked_fill_(tokens[:, None] < 0, 0)
    elif quant_mode == 1:
        if scale is not None and len(x):
            check_shape("scale", scale, 1 if scale.shape[:1] == (1,) else len(active), x.shape[1])
            rows = rows.float() * scale[experts.clamp(max=len(scale) - 1)]
        quantised = npu_dynamic_quant(rows.detach()) if is_traced(rows) else quantise_rows(rows, None)
        rows, row_scales = refusing_gradient("npu_moe_init_routing_v2", quantised, [rows])
    if drop_pad_mode:
        rows = rows.view(len(active), expert_capacity, x.shape[1])
    row_map = plan.order if row_idx_type else torch.empty_like(plan.order).scatter_(0, plan.order, plan.places)
    # The counts cost little, so they are given whatever `expert_tokens_num_flag` says.
    tallies = _tallies(plan.counts, active.start, expert_num, 1 if drop_pad_mode else expert_tokens_num_type)
    return rows, row_map.int(), tallies, row_scales


@operator()
def npu_moe_init_routing(
    x: Tensor, row_idx: Tensor, expert_idx: Tensor, active_num: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The rows of `active_num` tokens' worth in their experts' order; for each of `row_idx`, its row; their experts."""
    _check_tokens(x, expert_idx, 2)
    check_indices("row_idx", row_idx)
    check_shape("row_idx", row_idx, *expert_idx.shape)
    check_range("row_idx", row_idx, 0, row_idx.numel())
    check_range("expert_idx", expert_idx, 0, 2**63)
    if active_num < 0:
        raise ArgumentError(f"active_num is {active_num}; expected a number of tokens")
    experts, order = expert_idx.flatten().sort(stable=True)
    sources = row_idx.flatten()[order].long()
    rows = x.index_select(0, sources[: min(active_num, len(x)) * expert_idx.shape[1]] % max(len(x), 1))
    return rows, _inverse(sources).int(), experts


@operator()
def npu_moe_compute_expert_tokens(sorted_expert_for_source_row: Tensor, num_expert: int) -> Tensor:
    """Where each expert's rows end."""
    experts = sorted_expert_for_source_row
    check_indices("sorted_expert_for_source_row", experts, 1)
    if num_expert < 1:
        raise ArgumentError(f"num_expert is {num_expert}; expected at least 1")
    check_range("sorted_expert_for_source_row", experts, 0, num_expert + 1)  # the last is that of finished tokens
    check_range("a step of sorted_expert_for_source_row", experts.diff(), 0, num_expert + 1)
    numbers = torch.arange(num_expert, device=experts.device, dtype=experts.dtype)
    return torch.searchsorted(experts.contiguous(), numbers, right=True).to(experts.dtype)


@operator()
def npu_moe_token_permute(
    tokens: Tensor, indices: Tensor, num_out_tokens: int | None = None, padded_mode: bool = False
) -> tuple[Tensor, Tensor]:
    """The tokens in their experts' order, and for each token and expert of its, its row there."""
    _check_tokens(tokens, indices, 1, 2)
    if padded_mode:
        raise not_built("padded_mode")
    order = torch.argsort(indices.flatten(), stable=True)
    sources = order[: num_out_tokens or None] // max(indices.shape[1:].numel(), 1)
    return tokens.index_select(0, sources), _inverse(order).int()
