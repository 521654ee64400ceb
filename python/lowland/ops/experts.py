"""Mixture-of-experts routing: tokens sorted by expert, and the experts' results summed back."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lowland.distributed.errors import ArgumentError
from lowland.ops.arguments import check_indices, check_shape, not_built
from lowland.ops.dtype_codes import DtypeCode, element_kind, name_of
from lowland.ops.quantisation import npu_dynamic_quant, rounded_to


def _inverse(order: Tensor) -> Tensor:
    return torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=order.device))


def _check_tokens(operator: str, tokens: Tensor, experts: Tensor, *ranks: int) -> None:
    check_indices(operator, "the experts' indices", experts, *ranks)
    if tokens.dim() != 2 or len(tokens) != len(experts):
        raise ArgumentError(f"{operator}: tokens of shape {list(tokens.shape)} have experts of {list(experts.shape)}")


def _rows_or_zeros(rows: Tensor, index: Tensor) -> Tensor:
    """A negative index gives zeros, whatever row 0 holds."""
    if rows.dtype.itemsize == 1 and rows.dtype is not torch.uint8:  # the 8-bit floats have no masked_fill
        return _rows_or_zeros(rows.view(torch.uint8), index).view(rows.dtype)
    if not len(rows):
        return rows.new_zeros(len(index), *rows.shape[1:])
    return rows.index_select(0, index.clamp(min=0)).masked_fill_((index < 0).view(-1, *[1] * (rows.dim() - 1)), 0)


def _tallies(counts: Tensor, first_expert: int, expert_num: int, kind: int) -> Tensor:
    if kind != 2:
        return counts if kind == 1 else counts.cumsum(0)
    busy_first = torch.argsort((counts == 0).int(), stable=True)
    pairs = torch.stack((busy_first + first_expert, counts[busy_first]), 1) * (counts[busy_first, None] > 0)
    return torch.nn.functional.pad(pairs, (0, 0, 0, max(expert_num - len(pairs), 0)))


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
    operator = "npu_moe_init_routing_v2"
    _check_tokens(operator, x, expert_idx, 2)
    if quant_mode not in (-1, 0, 1):
        raise not_built(operator, f"quant_mode {quant_mode}")
    if x_dtype is not None and name_of(x_dtype, "x_dtype") == "int4":
        raise not_built(operator, "x_dtype int4, which goes with quant_mode=13,")
    element_kind(x, x_dtype, "x_dtype")
    first, stop = active_expert_range or (0, expert_num)
    if drop_pad_mode not in (0, 1) or row_idx_type not in (0, 1) or expert_tokens_num_type not in (0, 1, 2):
        raise ArgumentError(f"{operator}: drop_pad_mode and row_idx_type are 0 or 1, and expert_tokens_num_type 0 to 2")
    if not 0 <= first < stop:
        raise ArgumentError(f"{operator}: expert_num or active_expert_range must give some experts, not {first, stop}")
    if drop_pad_mode and (expert_capacity < 1 or row_idx_type or (first, stop) != (0, expert_num)):
        raise ArgumentError(f"{operator}: drop_pad_mode needs expert_capacity, row_idx_type 0 and all the experts")
    if (offset is not None) != (quant_mode == 0) or (quant_mode == 0 and scale is None):
        raise ArgumentError(f"{operator}: quant_mode 0 needs scale and offset, and no other mode takes offset")

    active = stop - first
    chosen = expert_idx.flatten().long() - first
    # The other experts' tokens go last, and from here on belong to one more expert.
    experts, order = chosen.masked_fill(chosen < 0, torch.iinfo(torch.int64).max).sort(stable=True)
    experts = experts.clamp(max=active)
    starts = torch.searchsorted(experts, torch.arange(active + 1, device=x.device))
    place = torch.arange(len(order), device=x.device)
    is_kept = experts < active
    if drop_pad_mode:
        place = place - starts[experts]
        is_kept &= place < expert_capacity
        place += experts * expert_capacity
    row_count = active * expert_capacity if drop_pad_mode else len(order)
    tokens = torch.full((row_count + 1,), -1, device=x.device)
    tokens = tokens.scatter_(0, place.where(is_kept, row_count), order // max(expert_idx.shape[1], 1))[:row_count]
    if drop_pad_mode:
        experts = torch.arange(row_count, device=x.device) // expert_capacity
    elif active_num > 0:
        tokens, experts = tokens[:active_num], experts[:active_num]
    row_map = order if row_idx_type else torch.empty_like(order).scatter_(0, order, place.where(is_kept, -1))

    rows, row_scales = _rows_or_zeros(x, tokens), x.new_zeros(len(tokens), dtype=torch.float32)
    if quant_mode == -1 and scale is not None:
        check_shape(operator, "scale", scale, len(x), *scale.shape[1:])
        row_scales = _rows_or_zeros(scale, tokens)
    elif quant_mode == 0 and scale is not None and offset is not None:
        check_shape(operator, "scale", scale, 1)
        check_shape(operator, "offset", offset, 1)
        rows = rounded_to(rows.float() * scale + offset, torch.int8).masked_fill_(tokens[:, None] < 0, 0)
    elif quant_mode == 1:
        if scale is not None and len(x):
            check_shape(operator, "scale", scale, 1 if len(scale) == 1 else active, x.shape[1])
            rows = rows.float() * scale[experts.clamp(max=len(scale) - 1)]
        rows, row_scales = npu_dynamic_quant(rows)
    if drop_pad_mode:
        rows = rows.view(active, expert_capacity, x.shape[1])
    # The counts cost little, so they are given whatever `expert_tokens_num_flag` says.
    tallies = _tallies(starts.diff(), first, expert_num, 1 if drop_pad_mode else expert_tokens_num_type)
    return rows, row_map.int(), tallies, row_scales


def npu_moe_token_permute(
    tokens: Tensor, indices: Tensor, num_out_tokens: int | None = None, padded_mode: bool = False
) -> tuple[Tensor, Tensor]:
    """The tokens in their experts' order, and for each token and expert of its, its row there."""
    _check_tokens("npu_moe_token_permute", tokens, indices, 1, 2)
    if padded_mode:
        raise not_built("npu_moe_token_permute", "padded_mode")
    order = torch.argsort(indices.flatten(), stable=True)
    sources = order[: num_out_tokens or None] // max(indices.shape[1:].numel(), 1)
    return tokens.index_select(0, sources), _inverse(order).int()


def npu_moe_token_unpermute(
    permuted_tokens: Tensor,
    sorted_indices: Tensor,
    probs: Tensor | None = None,
    padded_mode: bool = False,
    restore_shape: Sequence[int] | None = None,
) -> Tensor:
    """Token t is the sum over k of `probs[t, k]` times row `sorted_indices[t * K + k]`. A dropped row adds nothing."""
    operator = "npu_moe_token_unpermute"
    check_indices(operator, "sorted_indices", sorted_indices, 1)
    if padded_mode:
        raise not_built(operator, "padded_mode")
    if permuted_tokens.dim() != 2 or (probs is not None and (probs.dim(), probs.numel()) != (2, len(sorted_indices))):
        raise ArgumentError(f"{operator}: permuted_tokens must be a matrix, and probs one with a value for each index")
    index = sorted_indices.masked_fill(sorted_indices >= len(permuted_tokens), -1)
    if probs is None:
        return _rows_or_zeros(permuted_tokens, index)
    total = permuted_tokens.new_zeros(len(probs), permuted_tokens.shape[1], dtype=torch.float32)
    for rows, shares in zip(index.view(probs.shape).T, probs.float().T, strict=True):
        total.addcmul_(_rows_or_zeros(permuted_tokens, rows), shares[:, None])
    return total.to(permuted_tokens.dtype)
