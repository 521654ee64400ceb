"""SGD, RMSprop and Adadelta."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

import lowland.language
from lowland.jit import jit
from lowland.ops.updates.kernel import Row, update
from lowland.training.optim.base import Group, NpuFusedOptimizerBase, check_at_least_zero

tl: Any = lowland.language


@jit
def _sgd(
    weight: Any, slope: Any, velocity: Any, b: Any, c: Any, rate: Any, decay: Any, momentum: Any, gain: Any, ahead: Any
) -> Any:
    if decay is not None:
        slope += decay * weight
    if momentum is not None:
        velocity = momentum * velocity + gain * slope
        slope = velocity if ahead is None else slope + ahead * velocity
    return weight - rate * slope, velocity, b, c


class NpuFusedSGD(NpuFusedOptimizerBase):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        check_at_least_zero(lr=lr, momentum=momentum, weight_decay=weight_decay)
        if nesterov and (not momentum or dampening):
            raise ValueError("nesterov needs a momentum, and no dampening")
        defaults = {"lr": lr, "momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
        super().__init__(params, defaults | {"nesterov": nesterov})

    def _states(self, group: Group) -> tuple[str | None, None, None]:
        return "momentum_buffer" if group["momentum"] else None, None, None

    def _prepare(self) -> None:
        for state in self.state.values():
            if state.get("momentum_buffer") is not None:
                state.setdefault("step", 1)  # PyTorch's and Ascend's checkpoints do not count SGD's steps

    def _update(self, rows: list[Row], group: Group, step: int) -> None:
        momentum, gain = group["momentum"] or None, 1 - group["dampening"] if step > 1 else 1
        ahead = momentum if group["nesterov"] else None
        update(_sgd, rows, group["lr"], group["weight_decay"] or None, momentum, gain, ahead)


@jit
def _rmsprop(
    weight: Any,
    slope: Any,
    square: Any,
    velocity: Any,
    mean: Any,
    gain: Any,
    centring: Any,
    inner_epsilon: Any,
    outer_epsilon: Any,
    shrink: Any,
    decay: Any,
    momentum: Any,
    inner_rate: Any,
    outer_rate: Any,
) -> Any:
    if decay is not None:
        slope += decay * weight
    square += gain * (slope * slope - square)
    variance = square
    if centring is not None:
        mean += centring * (slope - mean)
        variance -= mean * mean
    change = inner_rate * slope / (tl.sqrt_rn(variance + inner_epsilon) + outer_epsilon)
    if momentum is not None:
        velocity = momentum * velocity + change
        change = velocity
    return shrink * weight - outer_rate * change, square, velocity, mean


class NpuFusedRMSprop(NpuFusedOptimizerBase):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
    ) -> None:
        numbers = {"lr": lr, "alpha": alpha, "eps": eps, "weight_decay": weight_decay, "momentum": momentum}
        check_at_least_zero(**numbers)
        super().__init__(params, numbers | {"centered": centered})

    def _states(self, group: Group) -> tuple[str, str | None, str | None]:
        return "square_avg", "momentum_buffer" if group["momentum"] else None, "grad_avg" if group["centered"] else None

    def _epsilons(self, group: Group) -> tuple[float, float]:
        """Under the root, and beside it."""
        return 0, group["eps"]

    def _update(self, rows: list[Row], group: Group, step: int) -> None:
        gain, decay = 1 - group["alpha"], group["weight_decay"]
        decays = (1 - decay, None) if group.get("decoupled_decay") else (1, decay or None)
        rates = (group["lr"], 1) if group.get("lr_in_momentum") else (1, group["lr"])
        centring = gain if group["centered"] else None
        update(_rmsprop, rows, gain, centring, *self._epsilons(group), *decays, group["momentum"] or None, *rates)


class NpuFusedRMSpropTF(NpuFusedRMSprop):
    """TensorFlow's form: the mean square starts at one, and `eps` is under the root."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        alpha: float = 0.9,
        eps: float = 1e-10,
        weight_decay: float = 0,
        momentum: float = 0.0,
        centered: bool = False,
        decoupled_decay: bool = False,
        lr_in_momentum: bool = True,
    ) -> None:
        super().__init__(params, lr, alpha, eps, weight_decay, momentum, centered)
        for group in (self.defaults, *self.param_groups):
            group.setdefault("decoupled_decay", decoupled_decay)
            group.setdefault("lr_in_momentum", lr_in_momentum)

    def _new_state(self, name: str, weight: Tensor) -> Tensor:
        return torch.full_like(weight, name == "square_avg")

    def _epsilons(self, group: Group) -> tuple[float, float]:
        return group["eps"], 0


@jit
def _adadelta(
    weight: Any, slope: Any, square: Any, moved: Any, c: Any, rate: Any, gain: Any, epsilon: Any, decay: Any
) -> Any:
    if decay is not None:
        slope += decay * weight
    square += gain * (slope * slope - square)
    change = tl.sqrt_rn(moved + epsilon) / tl.sqrt_rn(square + epsilon) * slope
    return weight - rate * change, square, moved + gain * (change * change - moved), c


class NpuFusedAdadelta(NpuFusedOptimizerBase):
    def __init__(
        self, params: ParamsT, lr: float = 1.0, rho: float = 0.9, eps: float = 1e-6, weight_decay: float = 0
    ) -> None:
        numbers = {"lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay}
        check_at_least_zero(**numbers, **{"1 - rho": 1 - rho})
        super().__init__(params, numbers)

    def _states(self, group: Group) -> tuple[str, str, None]:
        return "square_avg", "acc_delta", None

    def _update(self, rows: list[Row], group: Group, step: int) -> None:
        update(_adadelta, rows, group["lr"], 1 - group["rho"], group["eps"], group["weight_decay"] or None)
