"""Choosing each token's experts from the router's scores. Of equal scores, the lower number wins."""

import torch
from torch import Tensor

from lowland.errors import ArgumentError
from lowland.ops.arguments import check_axes, check_choice, check_floats, check_shape, not_built
from lowland.ops.declaration import operator


def _best(scores: Tensor, count: int, name: str) -> Tensor:
    if not 0 < count <= scores.shape[-1]:
        raise ArgumentError(f"{name} is {count}; expected 1 to {scores.shape[-1]}")
    return scores.argsort(descending=True, stable=True)[..., :count]


def _within_best_groups(scores: Tensor, groups: int, kept: int, by_best_two: bool, k: int) -> Tensor:
    if groups < 1 or scores.shape[1] % groups or k > kept * (scores.shape[1] // groups):
        raise ArgumentError(f"{scores.shape[1]} experts do not make {groups} groups of which {kept} hold k, {k}")
    grouped = scores.unflatten(1, (groups, scores.shape[1] // groups))
    merits = grouped.topk(min(1 + by_best_two, grouped.shape[2])).values.sum(2)
    is_dropped = torch.ones_like(merits, dtype=torch.bool).scatter(1, _best(merits, kept, "k_group"), False)
    return grouped.masked_fill(is_dropped[..., None], -torch.inf).flatten(1)


@operator(unbuilt={"Tensor?": "input_ids tid2eid", "int?": "renorm"})
def npu_moe_gating_top_k(
    x: Tensor,
    k: int,
    *,
    bias: Tensor | None = None,
    k_group: int = 1,
    group_count: int = 1,
    group_select_mode: int = 0,
    norm_type: int = 0,
    out_flag: bool = False,
    routed_scaling_factor: float = 1.0,
    eps: float = 1e-20,
) -> tuple[Tensor, Tensor, Tensor]:
    """The chosen experts' shares, their numbers, and every score: a softmax, or with `norm_type` 1 a sigmoid.

    `bias` sways the choice but not the shares. A sigmoid's shares are made to sum to one before they are scaled.
    """
    check_floats(x=x)
    check_axes("x", x, 2)
    check_shape("bias", bias, x.shape[1])
    check_choice("group_select_mode", group_select_mode, (0, 1))
    if norm_type not in (0, 1):
        raise not_built(f"norm_type {norm_type}")
    scores = x.float().sigmoid() if norm_type else x.float().softmax(1)
    swayed = scores.detach() if bias is None else (scores + bias).detach()
    chosen = _best(_within_best_groups(swayed, group_count, k_group, group_select_mode == 1, k), k, "k")
    shares = scores.gather(1, chosen)
    if norm_type:
        shares = shares / (shares.sum(1, keepdim=True) + eps)
    # The scores cost nothing, so they are given whatever `out_flag` says.
    return (shares * routed_scaling_factor).to(x.dtype), chosen.int().contiguous(), scores


@operator()
def npu_moe_gating_top_k_softmax(
    x: Tensor, finished: Tensor | None = None, k: int = 1
) -> tuple[Tensor, Tensor, Tensor]:
    """The k largest of a softmax, their experts, and `npu_moe_init_routing`'s `row_idx`.

    A finished token gets an expert after the last.
    """
    check_floats(x=x)
    check_axes("x", x, 2, 3)
    check_shape("finished", finished, *x.shape[:-1])
    scores = x.float().softmax(-1)
    chosen = _best(scores.detach(), k, "k")
    experts = chosen if finished is None else chosen.masked_fill(finished.bool()[..., None], x.shape[-1])
    rows = torch.arange(chosen.numel(), device=x.device, dtype=torch.int32).view(k, *x.shape[:-1]).movedim(0, -1)
    return scores.gather(-1, chosen).to(x.dtype), experts.int().contiguous(), rows.contiguous()
