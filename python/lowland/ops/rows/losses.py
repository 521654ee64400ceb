"""Cross entropy."""

from typing import Any

import torch
from torch import Tensor

import lowland.language
from lowland.errors import ArgumentError
from lowland.jit import jit
from lowland.ops.arguments import (
    check_axes,
    check_choice,
    check_floats,
    check_indices,
    check_like,
    check_range,
    check_shape,
    dense,
    not_built,
    padded,
)
from lowland.ops.declaration import operator
from lowland.ops.gradients import refusing_gradient
from lowland.tracers import is_tracked, is_watched, needs_formula

tl: Any = lowland.language

_STEP = 2048


@jit
def _log_softmax_rows(out: Any, peaks: Any, logs: Any, x: Any, width: Any, STEP: tl.constexpr) -> None:
    row = tl.program_id(0).to(tl.int64)
    peak, total = tl.full((), float("-inf"), tl.float32), tl.zeros((), tl.float32)
    for start in range(0, width, STEP):
        column = start + tl.arange(0, STEP)
        values = tl.load(x + row * width + column, column < width, float("-inf")).to(tl.float32)
        new_peak = tl.maximum(peak, tl.max(values, 0))
        shift = tl.where(new_peak == float("-inf"), 0.0, new_peak)
        peak, total = new_peak, total * tl.exp(peak - shift) + tl.sum(tl.exp(values - shift), 0)
    log = tl.log(total)
    tl.store(peaks + row, peak)
    tl.store(logs + row, log)
    for start in range(0, width, STEP):
        column = start + tl.arange(0, STEP)
        at, inside = row * width + column, column < width
        tl.store(out + at, tl.load(x + at, inside).to(tl.float32) - peak - log, inside)


@jit
def _differentiate_rows(out: Any, x: Any, rows: Any, weight: Any, width: Any, STEP: tl.constexpr) -> None:
    peaks, logs, target, of_all, of_target, of_each = rows
    steps = tl.cdiv(width, STEP)
    row = (tl.program_id(0) // steps).to(tl.int64)
    column = tl.program_id(0) % steps * STEP + tl.arange(0, STEP)
    at, inside = row * width + column, column < width
    shares = tl.exp(tl.load(x + at, inside).to(tl.float32) - tl.load(peaks + row) - tl.load(logs + row))
    is_target = column == tl.load(target + row).to(tl.int32)
    found = shares * tl.load(of_all + row) - tl.where(is_target, tl.load(of_target + row), 0.0)
    if of_each is not None:
        found -= tl.load(of_each + row) * (1.0 if weight is None else tl.load(weight + column, inside))
    tl.store(out + at, found, inside)


class _Targets:
    """What each row's loss is made of."""

    def __init__(self, x: Tensor, target: Tensor, weight: Tensor | None, ignored: int, smoothing: float) -> None:
        check_floats(input=x)
        check_axes("input", x, 2)
        check_indices("target", target)
        check_shape("target", target, x.shape[0])
        check_shape("weight", weight, x.shape[1])
        if not 0 <= smoothing <= 1 or not x.shape[1]:
            raise ArgumentError(f"label_smoothing is {smoothing} and there are {x.shape[1]} classes")
        self.counts, self.smoothing = target != ignored, smoothing
        self.classes = target.where(self.counts, 0).long()
        check_range("target", self.classes, 0, x.shape[1])
        self.weight = None if weight is None else weight.detach().float()
        self.shares = self.counts.float() if self.weight is None else self.weight[self.classes] * self.counts

    def losses(self, x: Tensor, peaks: Tensor, logs: Tensor) -> Tensor:
        losses = (logs - (x.gather(1, self.classes[:, None])[:, 0] - peaks)) * self.shares
        if self.smoothing:
            all_losses = logs[:, None] - (x - peaks[:, None])
            mean = (all_losses if self.weight is None else all_losses * self.weight).mean(1)
            losses = (1 - self.smoothing) * losses + self.smoothing * mean
        return losses.where(self.counts, 0)

    def gradient(self, slope: Tensor, x: Tensor, peaks: Tensor, logs: Tensor) -> Tensor:
        """`slope` is that of each row's loss."""
        slope, width = slope.where(self.counts, 0), x.shape[1]
        of_all = of_target = slope * (1 - self.smoothing) * self.shares
        of_each = slope * (self.smoothing / width) if self.smoothing else None
        if of_each is not None:
            of_all = of_all + of_each * (width if self.weight is None else self.weight.sum())
        if is_watched(slope, x) or not len(x):
            found = (x - peaks[:, None] - logs[:, None]).exp() * of_all[:, None]
            found = found.scatter_add(1, self.classes[:, None], -of_target[:, None])
            if of_each is not None:
                found = found - of_each[:, None] * (1 if self.weight is None else self.weight)
            return found.to(x.dtype)
        found, step = x.new_empty(x.shape), min(padded(width), _STEP)
        rows = tuple(e if e is None else dense(e) for e in (peaks, logs, self.classes, of_all, of_target, of_each))
        weight = None if self.weight is None else dense(self.weight)
        _differentiate_rows[(len(x) * -(-width // step),)](found, dense(x), rows, weight, width, step)
        return found


def _statistics(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's largest value, and the log of its sum of exponentials after that is taken off."""
    peaks = x.detach().float().amax(1)
    return peaks, (x - peaks[:, None]).exp().sum(1).log()


class _Losses(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, targets: _Targets) -> tuple[Tensor, Tensor]:
        log_prob, (peaks, logs) = x.new_empty(x.shape), x.new_empty(2, len(x), dtype=torch.float32)
        _log_softmax_rows[(len(x),)](log_prob, peaks, logs, x.contiguous(), x.shape[1], min(padded(x.shape[1]), _STEP))
        context.save_for_backward(x, peaks, logs)  # log_prob in 16 bits would give the shares only two digits
        context.mark_non_differentiable(log_prob)
        context.set_materialize_grads(False)
        context.targets = targets
        return targets.losses(x, peaks, logs), log_prob

    @staticmethod
    def backward(context: Any, slope: Tensor | None, unused: None) -> tuple[Tensor | None, None]:
        x, *saved = context.saved_tensors
        statistics = _statistics(x) if is_tracked(x) else saved
        return None if slope is None else context.targets.gradient(slope, x, *statistics), None


def _check_options(reduction: str, has_zloss: bool) -> None:
    check_choice("reduction", reduction, ("mean", "sum", "none"))
    if has_zloss:
        raise not_built("the z-loss")


@operator()
def npu_cross_entropy_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    lse_square_scale_for_zloss: float = 0.0,
    return_zloss: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The loss, which has one axis even when it is reduced, the log of the softmax, and two empty tensors."""
    _check_options(reduction, bool(lse_square_scale_for_zloss or return_zloss))
    targets = _Targets(input, target, weight, ignore_index, label_smoothing)
    if needs_formula(input, target) or not len(input):
        peaks, logs = _statistics(input)
        losses = targets.losses(input, peaks, logs)
        log_prob = (input - peaks[:, None] - logs[:, None]).detach().to(input.dtype)
    else:
        losses, log_prob = _Losses.apply(input, targets)
    if reduction != "none":
        losses = losses.sum(0, keepdim=True) / (targets.shares.sum() if reduction == "mean" else 1)
    loss = refusing_gradient("npu_cross_entropy_loss", losses.to(input.dtype), [weight])
    return loss, log_prob, input.new_empty(0), input.new_empty(0)


@operator(refuses_gradient=True)
def npu_cross_entropy_loss_backward(
    grad_loss: Tensor,
    log_prob: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    grad_zloss: Tensor | None = None,
    lse_for_zloss: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    lse_square_scale_for_zloss: float = 0.0,
) -> Tensor:
    _check_options(reduction, bool(lse_square_scale_for_zloss))
    targets = _Targets(log_prob, target, weight, ignore_index, label_smoothing)
    check_shape("grad_loss", slope := grad_loss.float().flatten(), log_prob.shape[0] if reduction == "none" else 1)
    zeros = torch.zeros_like(targets.shares)
    return targets.gradient(slope / targets.shares.sum() if reduction == "mean" else slope, log_prob, zeros, zeros)


def _check_soft_labels(x: Tensor, labels: Tensor) -> None:
    check_floats(self=x)
    check_axes("self", x, 2)
    check_like("labels", labels, x)


@operator()
def npu_softmax_cross_entropy_with_logits(self: Tensor, labels: Tensor) -> Tensor:
    """Of each row, against a row of probabilities."""
    _check_soft_labels(self, labels)
    return -(self.float().log_softmax(1) * labels).sum(1).to(self.dtype)


@operator()
def npu_softmax_cross_entropy_with_logits_backward(grad: Tensor, self: Tensor, labels: Tensor) -> Tensor:
    _check_soft_labels(self, labels)
    check_shape("grad", grad, self.shape[0])
    return (grad[:, None] * (self.float().softmax(1) * labels.float().sum(1, keepdim=True) - labels)).to(self.dtype)
