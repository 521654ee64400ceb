"""Adam and its kin."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from lowland.ops.updates.adam import adam
from lowland.ops.updates.kernel import Row
from lowland.training.optim.base import Group, NpuFusedOptimizerBase, check_at_least_zero, check_fractions

_LARGEST_TRUSTED_NORM = 10


def _powers(group: Group, step: int) -> tuple[float, float]:
    return group["betas"][0] ** step, group["betas"][1] ** step


def _norm(tensors: list[Any]) -> float:
    norms = [torch.linalg.vector_norm(each, dtype=torch.float32) for each in tensors]
    return float(torch.nn.utils.get_total_norm(norms))


class _Moments(NpuFusedOptimizerBase):
    def __init__(
        self, params: ParamsT, lr: float, betas: tuple[float, float], eps: float, weight_decay: float, **more: Any
    ) -> None:
        check_at_least_zero(lr=lr, eps=eps, weight_decay=weight_decay)
        check_fractions(beta1=betas[0], beta2=betas[1])
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, **more})

    def _states(self, group: Group) -> tuple[str, str, str | None]:
        return "exp_avg", "exp_avg_sq", "max_exp_avg_sq" if group.get("amsgrad") else None


class NpuFusedAdam(_Moments):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad=amsgrad)

    def _update(self, rows: list[Row], group: Group, step: int) -> None:
        adam(rows, group["betas"], group["eps"], group["lr"], powers=_powers(group, step), decay=group["weight_decay"])


class NpuFusedAdamW(_Moments):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad=amsgrad)

    def _update(self, rows: list[Row], group: Group, step: int) -> None:
        shrink = 1 - group["lr"] * group["weight_decay"]
        adam(rows, group["betas"], group["eps"], group["lr"], powers=_powers(group, step), shrink=shrink)


# The share of the rate after the warm-up, by the share of the steps that is done.
_SCHEDULES: dict[str, Callable[[float, float], float]] = {
    "warmup_constant": lambda done, warmup: 1,
    "warmup_cosine": lambda done, warmup: (1 + math.cos(math.pi * done)) / 2,
    "warmup_linear": lambda done, warmup: max((1 - done) / (1 - warmup), 0),
    "warmup_poly": lambda done, warmup: math.sqrt(max(1 - done, 0)),
}


class NpuFusedBertAdam(NpuFusedOptimizerBase):
    """AdamW without the correction of bias, with its own schedule. It clips a group by dtype, device and age."""

    _is_elementwise = False

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        warmup: float = -1,
        t_total: int = -1,
        schedule: str = "warmup_linear",
        b1: float = 0.9,
        b2: float = 0.999,
        e: float = 1e-6,
        weight_decay: float = 0.01,
        max_grad_norm: float = 1.0,
    ) -> None:
        check_at_least_zero(lr=lr, e=e)
        check_fractions(b1=b1, b2=b2, warmup=0 if warmup == -1 else warmup)
        if schedule not in _SCHEDULES:
            raise ValueError(f"schedule is {schedule!r}; expected one of {', '.join(_SCHEDULES)}")
        defaults = {"lr": lr, "schedule": schedule, "warmup": warmup, "t_total": t_total, "b1": b1, "b2": b2, "e": e}
        super().__init__(params, defaults | {"weight_decay": weight_decay, "max_grad_norm": max_grad_norm})

    def _states(self, group: Group) -> tuple[str, str, None]:
        return "exp_avg", "exp_avg_sq", None

    def _update(self, rows: list[Row], group: Group, step: int) -> None:
        rate, scale, warmup = group["lr"], 1.0, group["warmup"]
        if group["t_total"] != -1:
            done = (step - 1) / group["t_total"]
            rate *= done / warmup if done < warmup else _SCHEDULES[group["schedule"]](done, warmup)
        if group["max_grad_norm"] > 0:
            scale = min(1, group["max_grad_norm"] / (_norm([row[1] for row in rows]) + 1e-6))
        adam(rows, (group["b1"], group["b2"]), group["e"], rate, scale=scale, shrink=1 - rate * group["weight_decay"])


def _directions(rows: list[Row], group: Group, **options: Any) -> list[Any]:
    """Updates the moments alone, and gives the direction in which Adam would move each weight back."""
    directions = [torch.zeros_like(row[0]) for row in rows if row[0] is not None]
    replaced: list[Row] = [[direction, *row[1:]] for direction, row in zip(directions, rows, strict=True)]
    adam(replaced, group["betas"], group["eps"], -1, **options)
    return directions


class NpuFusedLamb(_Moments):
    """Scales each parameter's step by its norm over the step's, unless `adam` is set."""

    _is_elementwise = False

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0,
        adam: bool = False,
        use_global_grad_norm: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)
        self.defaults |= {"adam": adam, "use_global_grad_norm": use_global_grad_norm}

    def _prepare(self) -> None:
        is_clipped = self.defaults["use_global_grad_norm"]
        self._scale = 1 / max(1, _norm([each.grad for each in self._trained()])) if is_clipped else 1

    def _update(self, rows: list[Row], group: Group, step: int) -> None:
        weights: list[Any] = [row[0] for row in rows]
        directions = _directions(rows, group, scale=self._scale)
        torch._foreach_add_(directions, weights, alpha=group["weight_decay"])
        if not self.defaults["adam"]:
            sizes, steps = (torch.stack(torch._foreach_norm(each, 2, torch.float32)) for each in (weights, directions))
            trusts = torch.where((sizes > 0) & (steps > 0), sizes.clamp(max=_LARGEST_TRUSTED_NORM) / steps, 1)
            torch._foreach_mul_(directions, trusts.unbind())
        torch._foreach_add_(weights, directions, alpha=-group["lr"])


def _project(weight: Tensor, slope: Tensor, direction: Tensor, group: Group) -> tuple[Tensor, float]:
    """Removes the part along the weight if the loss ignores the scale of its rows, or of it all. Then decay is less."""
    epsilon = group["eps"]
    for count in (len(weight), 1) if weight.dim() > 1 and weight.numel() else ():
        rows, slopes, moves = (each.float().reshape(count, -1) for each in (weight, slope, direction))
        units = rows / (rows.norm(dim=1, keepdim=True) + epsilon)
        cosines = (units * slopes).sum(1).abs() / (slopes.norm(dim=1) + epsilon)
        if cosines.max() < group["delta"] / math.sqrt(rows.shape[1]):
            return (moves - units * (units * moves).sum(1, keepdim=True)).view(weight.shape), group["wd_ratio"]
    return direction, 1


class NpuFusedAdamP(_Moments):
    _is_elementwise = False

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        delta: float = 0.1,
        wd_ratio: float = 0.1,
        nesterov: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, delta=delta, wd_ratio=wd_ratio, nesterov=nesterov)

    def _update(self, rows: list[Any], group: Group, step: int) -> None:
        beta, powers = group["betas"][0], _powers(group, step)
        directions = _directions(rows, group, powers=(0, powers[1]))
        for (weight, slope, _, square, _), direction in zip(rows, directions, strict=True):
            if group["nesterov"]:
                spread = (square.float() / (1 - powers[1])).sqrt() + group["eps"]
                direction = direction.float().lerp(slope / spread, 1 - beta)
            direction, share = _project(weight, slope, direction, group)
            weight.mul_(1 - group["lr"] * group["weight_decay"] * share)
            weight.add_(direction, alpha=-group["lr"] / (1 - powers[0]))
