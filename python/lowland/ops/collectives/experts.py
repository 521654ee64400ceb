"""Expert parallelism: tokens go to the ranks that hold their experts, and the experts' results come back.

Every rank gathers all the tokens and picks out its own, so that no shape depends on a value and a graph can hold both.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lowland.distributed.tensors import check_tensors
from lowland.errors import ArgumentError
from lowland.group_names import find_backend
from lowland.ops.arguments import (
    check_axes,
    check_choice,
    check_floats,
    check_indices,
    check_range,
    check_shape,
    not_built,
)
from lowland.ops.collectives import calls
from lowland.ops.declaration import operator
from lowland.ops.experts.routing import rows_or_zeros
from lowland.ops.quantisation.scaled import npu_dynamic_quant

Dispatched = tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]

_SHARED_EXPERTS = "expert_shard_type shared_expert_rank_num"
_SPECIAL_EXPERTS = "zero_expert_num copy_expert_num const_expert_num"
_ASSIST_WORDS = 128  # for each row, in the second version


class _Layout(NamedTuple):
    """Of a call's group and tokens. A choice is one of a token's experts."""

    backend: Any
    first_expert: int
    experts: int  # of this rank
    tokens: int  # to which each rank's are padded
    rows: int  # that this rank's experts can be sent

    @classmethod
    def of(
        cls, expert_ids: Tensor, group: str, size: int, rank: int, experts: int, tp_size: int, total: int
    ) -> "_Layout":
        backend = find_backend(group, size)
        check_indices("expert_ids", expert_ids, 2)
        if tp_size > 1:
            raise not_built(f"tp_world_size {tp_size}")
        if rank != backend.rank():
            raise ArgumentError(f"ep_rank_id is {rank}, but this is rank {backend.rank()} of the group")
        if experts < 1 or experts % size:
            raise ArgumentError(f"moe_expert_num is {experts}; expected a multiple of {size} ranks")
        if total and (total % size or total // size < len(expert_ids)):
            raise ArgumentError(f"global_bs is {total}; expected 0, or {size} times the most tokens of any rank")
        own, tokens = experts // size, total // size or len(expert_ids)
        return cls(backend, rank * own, own, tokens, size * tokens * min(own, expert_ids.shape[1]))

    def gathered(self, rows: Tensor, padding: float = 0) -> Tensor:
        return calls.gathered(self.backend, F.pad(rows, (0, 0, 0, self.tokens - len(rows)), value=padding))

    def sorted_choices(self, expert_ids: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """Each row's expert here, and its choice among those of all ranks. The rows of no expert have the choice -1."""
        if mask is not None:
            check_shape("x_active_mask", mask, *expert_ids.shape[: max(mask.dim(), 1)])
            expert_ids = expert_ids.masked_fill(~mask.bool().view(len(mask), -1 if mask.numel() else 1), -1)
        # After the gather, so that every rank raises.
        every = self.gathered(expert_ids.int(), -1)
        check_range("expert_ids", every, -1, self.experts * self.backend.size())
        local = every.flatten() - self.first_expert
        is_own = (local >= 0) & (local < self.experts)
        check_range("the number of rows, which a token's repeated expert raises,", is_own.sum(), 0, self.rows + 1)
        experts, choices = (each[: self.rows] for each in local.where(is_own, self.experts).sort(stable=True))
        return experts, choices.where(experts < self.experts, -1)


def _dispatch(
    layout: _Layout, x: Tensor, expert_ids: Tensor, optional: tuple[Tensor | None, ...], modes: tuple[int, int, int]
) -> Dispatched:
    (smoothing, mask, shares), (quant_mode, count_type, tp_size) = optional, modes
    check_tensors([x, expert_ids, *(each for each in optional if each is not None)], one_dtype=False)
    check_floats(x=x)
    check_axes("x", x, 2)
    check_shape("expert_ids", expert_ids, len(x), expert_ids.shape[1])
    check_shape("expert_scales", shares, *expert_ids.shape)
    check_choice("expert_token_nums_type", count_type, (0, 1))
    if quant_mode not in (0, 2) or (smoothing is not None and not quant_mode):
        raise not_built(f"quant_mode {quant_mode}" + " with scales" * (smoothing is not None))
    ranks, per_token = layout.backend.size(), max(expert_ids.shape[1], 1)
    check_shape("scales", smoothing, layout.experts * ranks, x.shape[1])

    experts, choices = layout.sorted_choices(expert_ids, mask)
    tokens = choices.div(per_token, rounding_mode="floor")
    rows, row_scales = rows_or_zeros(layout.gathered(x), tokens), x.new_zeros(layout.rows, dtype=torch.float32)
    if smoothing is not None:
        rows = rows.float() * smoothing[layout.first_expert + experts.clamp(max=layout.experts - 1)]
    if quant_mode:
        rows, row_scales = npu_dynamic_quant(rows)
    row_shares = torch.zeros_like(row_scales)
    if shares is not None:
        row_shares = rows_or_zeros(layout.gathered(shares.float()).flatten(), choices)
    sources = experts * ranks + tokens.clamp(min=0) // max(layout.tokens, 1)
    ends = torch.searchsorted(sources, torch.arange(layout.experts * ranks, device=x.device), right=True)
    counts = ends[ranks - 1 :: ranks].contiguous()
    if count_type:
        counts = counts.diff(prepend=counts.new_zeros(1))
    places = _places_at_source(expert_ids.flatten())
    return rows, row_scales, places, counts, ends.int(), places.new_zeros(tp_size), row_shares


def _places_at_source(experts: Tensor) -> Tensor:
    """For each choice, how many earlier ones of this rank have the same expert."""
    ordered, order = experts.sort(stable=True)
    places = torch.arange(len(order), device=order.device) - torch.searchsorted(ordered, ordered)
    return torch.empty_like(order).scatter_(0, order, places).int()


def _combine(
    layout: _Layout, rows: Tensor, expert_ids: Tensor, shares: Tensor, mask: Tensor | None, shared: Tensor | None
) -> Tensor:
    check_tensors([each for each in (rows, expert_ids, shares, mask, shared) if each is not None], one_dtype=False)
    check_floats(expand_x=rows, expert_scales=shares)
    check_axes("expand_x", rows, 2)
    check_shape("expand_x", rows, layout.rows, rows.shape[1])
    check_shape("expert_scales", shares, *expert_ids.shape)
    count, width = len(expert_ids), rows.shape[1]
    if shared is not None and (shared.shape[-1:] != (width,) or shared.numel() != count * width):
        raise ArgumentError(f"shared_expert_x has shape {list(shared.shape)}; expected {count} rows of {width}")

    _, choices = layout.sorted_choices(expert_ids, mask)
    every_share = layout.gathered(shares.float())
    # The rows of no expert may hold anything. They all go to one more choice, which is dropped.
    row_of_choice = choices.new_full((every_share.numel() + 1,), -1)
    row_of_choice[choices] = torch.arange(len(choices), device=rows.device)
    total = every_share.new_zeros(len(every_share), width)
    for row, share in zip(row_of_choice[:-1].view(every_share.shape).T, every_share.T, strict=True):
        total.addcmul_(rows_or_zeros(rows, row), share.where(row >= 0, 0)[:, None])
    own = calls.own_rows_summed(layout.backend, total)[:count]
    return (own if shared is None else own + shared.reshape(count, width)).to(rows.dtype)


@operator(unbuilt={"int?": _SHARED_EXPERTS}, refuses_gradient=True)
def npu_moe_distribute_dispatch(
    x: Tensor,
    expert_ids: Tensor,
    group_ep: str,
    ep_world_size: int,
    ep_rank_id: int,
    moe_expert_num: int,
    *,
    scales: Tensor | None = None,
    x_active_mask: Tensor | None = None,
    expert_scales: Tensor | None = None,
    group_tp: str = "",
    tp_world_size: int = 0,
    tp_rank_id: int = 0,
    shared_expert_num: int = 1,
    quant_mode: int = 0,
    global_bs: int = 0,
    expert_token_nums_type: int = 1,
) -> Dispatched:
    """The rows for this rank's experts, by expert and then by source; their scales; a number for each choice; the
    experts' counts; where each expert's rows from each rank end; an unused tensor; and the rows' shares."""
    layout = _Layout.of(expert_ids, group_ep, ep_world_size, ep_rank_id, moe_expert_num, tp_world_size, global_bs)
    modes = quant_mode, expert_token_nums_type, tp_world_size
    return _dispatch(layout, x, expert_ids, (scales, x_active_mask, expert_scales), modes)


@operator(
    unbuilt={
        "Tensor?": "elastic_info performance_info",
        "int?": f"{_SHARED_EXPERTS} {_SPECIAL_EXPERTS} y_dtype x_dtype scales_dtype",
    },
    refuses_gradient=True,
)
def npu_moe_distribute_dispatch_v2(
    x: Tensor,
    expert_ids: Tensor,
    group_ep: str,
    ep_world_size: int,
    ep_rank_id: int,
    moe_expert_num: int,
    *,
    scales: Tensor | None = None,
    x_active_mask: Tensor | None = None,
    expert_scales: Tensor | None = None,
    group_tp: str = "",
    tp_world_size: int = 0,
    tp_rank_id: int = 0,
    shared_expert_num: int = 1,
    quant_mode: int = 0,
    global_bs: int = 0,
    expert_token_nums_type: int = 1,
    comm_alg: str = "",
) -> Dispatched:
    """The same, with a longer third result."""
    layout = _Layout.of(expert_ids, group_ep, ep_world_size, ep_rank_id, moe_expert_num, tp_world_size, global_bs)
    modes = quant_mode, expert_token_nums_type, tp_world_size
    rows, row_scales, places, *rest = _dispatch(layout, x, expert_ids, (scales, x_active_mask, expert_scales), modes)
    places = F.pad(places, (0, max(_ASSIST_WORDS * layout.rows - len(places), 0)))
    return rows, row_scales, places, rest[0], rest[1], rest[2], rest[3]


@operator(
    unbuilt={
        "Tensor?": "activation_scale weight_scale group_list",
        "int?": f"{_SHARED_EXPERTS} out_dtype group_list_type",
    },
    refuses_gradient=True,
)
def npu_moe_distribute_combine(
    expand_x: Tensor,
    expert_ids: Tensor,
    expand_idx: Tensor,
    ep_send_counts: Tensor,
    expert_scales: Tensor,
    group_ep: str,
    ep_world_size: int,
    ep_rank_id: int,
    moe_expert_num: int,
    *,
    tp_send_counts: Tensor | None = None,
    x_active_mask: Tensor | None = None,
    expand_scales: Tensor | None = None,
    shared_expert_x: Tensor | None = None,
    group_tp: str = "",
    tp_world_size: int = 0,
    tp_rank_id: int = 0,
    shared_expert_num: int = 1,
    global_bs: int = 0,
    comm_quant_mode: int = 0,
) -> Tensor:
    """Each token's sum of its experts' rows times their shares, plus `shared_expert_x`.

    `expert_ids` and `x_active_mask` must be those of the dispatch. They say where its rows went.
    """
    layout = _Layout.of(expert_ids, group_ep, ep_world_size, ep_rank_id, moe_expert_num, tp_world_size, global_bs)
    return _combine(layout, expand_x, expert_ids, expert_scales, x_active_mask, shared_expert_x)


@operator(
    unbuilt={
        "Tensor?": "elastic_info ori_x const_expert_alpha_1 const_expert_alpha_2 const_expert_v performance_info",
        "int?": f"{_SHARED_EXPERTS} {_SPECIAL_EXPERTS}",
    },
    refuses_gradient=True,
)
def npu_moe_distribute_combine_v2(
    expand_x: Tensor,
    expert_ids: Tensor,
    assist_info_for_combine: Tensor,
    ep_send_counts: Tensor,
    expert_scales: Tensor,
    group_ep: str,
    ep_world_size: int,
    ep_rank_id: int,
    moe_expert_num: int,
    *,
    tp_send_counts: Tensor | None = None,
    x_active_mask: Tensor | None = None,
    expand_scales: Tensor | None = None,
    shared_expert_x: Tensor | None = None,
    group_tp: str = "",
    tp_world_size: int = 0,
    tp_rank_id: int = 0,
    shared_expert_num: int = 1,
    global_bs: int = 0,
    comm_quant_mode: int = 0,
    comm_alg: str = "",
) -> Tensor:
    """The same."""
    layout = _Layout.of(expert_ids, group_ep, ep_world_size, ep_rank_id, moe_expert_num, tp_world_size, global_bs)
    return _combine(layout, expand_x, expert_ids, expert_scales, x_active_mask, shared_expert_x)
