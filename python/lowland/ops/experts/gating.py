"""Choosing each token's experts from the router's scores. Of equal scores, the lower number wins."""

import torch
from torch import Tensor

from lowland.errors import ArgumentError
from lowland.ops.arguments import check_axes, check_choice, check_floats, check_is_writable, check_shape, not_built
from lowland.ops.declaration import operator


def _best(scores: Tensor, count: int, name: str) -> Tensor:
    if not 0 < count <= scores.shape[-1]:
        raise ArgumentError(f"{name} is {count}; expected 1 to {scores.shape[-1]}")
    return scores.argsort(descending=True, stable=True)[..., :count]


def _is_in_dropped_group(scores: Tensor, groups: int, kept: int, best: int) -> Tensor:
    """A group's merit is the sum of its `best` scores."""
    if groups < 1 or scores.shape[1] % groups or best < 1:
        raise ArgumentError(f"{scores.shape[1]} experts do not make {groups} groups, to be judged by their best {best}")
    size = scores.shape[1] // groups
    merits = scores.unflatten(1, (groups, size)).topk(min(best, size)).values.sum(2)
    is_dropped = torch.ones_like(merits, dtype=torch.bool).scatter(1, _best(merits, kept, "the groups to keep"), False)
    return is_dropped[..., None].expand(-1, -1, size).flatten(1)


@operator(writes="self", refuses_gradient=True, opaque=True)
def _npu_group_topk(self: Tensor, k: int = 0, group_num: int = 1, n: int = 1) -> None:
    """Zeroes each token's scores but those of the k groups whose best n have the highest sum."""
    check_floats(self=self)
    check_axes("self", self, 2)
    check_is_writable("self", self)
    self.masked_fill_(_is_in_dropped_group(self.float(), group_num, k, n), 0)


@operator(unbuilt={"Tensor?": "input_ids tid2eid"})
def npu_moe_gating_top_k(
    x: Tensor,
    k: int,
    *,
    bias: Tensor | None = None,
    k_group: int = 1,
    group_count: int = 1,
    group_select_mode: int = 0,
    renorm: int = 0,
    norm_type: int = 0,
    out_flag: bool = False,
    routed_scaling_factor: float = 1.0,
    eps: float = 1e-20,
) -> tuple[Tensor, Tensor, Tensor]:
    """The chosen experts' shares, their numbers, and every score: a softmax, or with `norm_type` 1 a sigmoid.

    `bias` sways the choice but not the shares. A sigmoid's shares, and with `renorm` a softmax's, are made to sum to
    one before they are scaled.
    """
    check_floats(x=x)
    check_axes("x", x, 2)
    check_shape("bias", bias, x.shape[1])
    check_choice("group_select_mode", group_select_mode, (0, 1))
    check_choice("renorm", renorm, (0, 1))
    if norm_type not in (0, 1):
        raise not_built(f"norm_type {norm_type}")
    scores = x.float().sigmoid() if norm_type else x.float().softmax(1)
    swayed = scores.detach() if bias is None else (scores + bias).detach()
    if (group_count, k_group) != (1, 1):
        swayed = swayed.masked_fill(
            _is_in_dropped_group(swayed, group_count, k_group, 1 + group_select_mode), -torch.inf
        )
        if k > k_group * (x.shape[1] // group_count):
            raise ArgumentError(f"k_group, {k_group}, of {group_count} groups do not hold k experts, {k}")
    chosen = _best(swayed, k, "k")
    shares = scores.gather(1, chosen)
    if norm_type or renorm:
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
