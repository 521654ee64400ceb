"""Adam's rule, and the operators that apply it to one parameter."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

import lowland.language
from lowland.errors import ArgumentError
from lowland.jit import jit
from lowland.ops.arguments import check_floats, check_is_writable, not_built
from lowland.ops.declaration import operator
from lowland.ops.updates.kernel import Row, update

tl: Any = lowland.language


@jit
def _adam(
    weight: Any,
    slope: Any,
    mean: Any,
    square: Any,
    most: Any,
    scale: Any,
    decay: Any,
    shrink: Any,
    mean_gain: Any,
    square_gain: Any,
    correction: Any,
    epsilon: Any,
    rate: Any,
    keeps_most: Any,
) -> Any:
    slope *= scale
    if decay is not None:
        slope += decay * weight
    mean += mean_gain * (slope - mean)
    square = (1 - square_gain) * square + square_gain * slope * slope
    most = square if keeps_most is None else tl.maximum(most, square, tl.PropagateNan.ALL)
    return shrink * weight - rate * mean / (tl.sqrt_rn(most) * correction + epsilon), mean, square, most


def adam(
    rows: list[Row],
    betas: tuple[float, float],
    epsilon: float,
    rate: float,
    *,
    powers: tuple[float, float] = (0, 0),
    scale: float = 1,
    decay: float = 0,
    shrink: float = 1,
) -> None:
    """`powers` of the betas correct the bias. `decay` joins the gradient, and `shrink` multiplies the weight."""
    gains, correction = (1 - betas[0], 1 - betas[1]), (1 - powers[1]) ** -0.5
    keeps_most = None if rows[0][4] is None else 1
    update(_adam, rows, scale, decay or None, shrink, *gains, correction, epsilon, rate / (1 - powers[0]), keeps_most)


def _row(grad: Tensor, out: Sequence[Tensor], most: Tensor | None = None) -> list[Row]:
    if len(out) != 3:
        raise ArgumentError(f"out has {len(out)} tensors; expected the parameter and its two moments")
    check_floats(grad=grad)
    for tensor in (*out, *([] if most is None else [most])):
        check_is_writable("out or max_grad_norm", tensor)
    return [[out[0].detach(), grad.detach(), out[1].detach(), out[2].detach(), most]]


def _check_powers(powers: tuple[float, float]) -> tuple[float, float]:
    if not max(powers) < 1:
        raise ArgumentError(f"the powers of the betas are {powers}; expected less than 1")
    return powers


@operator(schema=None, writes="out max_grad_norm")
def npu_apply_adam_w(
    beta1_power: float,
    beta2_power: float,
    lr: float,
    weight_decay: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    grad: Tensor,
    max_grad_norm: Tensor | None,
    amsgrad: bool | None,
    maximize: bool | None,
    *,
    out: Sequence[Tensor],
) -> tuple[Tensor, ...]:
    """One step of AdamW, in place. The powers are those of the step before. `max_grad_norm` is AMSGrad's state."""
    if amsgrad and max_grad_norm is None:
        raise ArgumentError("amsgrad needs max_grad_norm")
    betas, rate, rows = (float(beta1), float(beta2)), float(lr), _row(grad, out, max_grad_norm if amsgrad else None)
    powers = _check_powers((float(beta1_power) * betas[0], float(beta2_power) * betas[1]))
    adam(rows, betas, epsilon, rate, powers=powers, scale=-1 if maximize else 1, shrink=1 - rate * float(weight_decay))
    return tuple(out)


@operator(schema=None, writes="out")
def npu_apply_adam(
    beta1_power: float,
    beta2_power: float,
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    grad: Tensor,
    use_locking: bool | None,
    use_nesterov: bool | None,
    *,
    out: Sequence[Tensor],
) -> tuple[Tensor, ...]:
    """TensorFlow's form: the powers are those of this step, and `epsilon` is added before the bias is corrected."""
    if use_nesterov:
        raise not_built("use_nesterov")
    first, second = _check_powers((float(beta1_power), float(beta2_power)))
    adam(_row(grad, out), (float(beta1), float(beta2)), epsilon, float(lr) * (1 - second) ** 0.5 / (1 - first))
    return tuple(out)
