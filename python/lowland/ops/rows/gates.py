"""SwiGLU and GeGLU: an activation of one half of each row, times the other half."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import lowland.language
from lowland.jit import jit
from lowland.ops.arguments import check_choice, check_floats, check_like, check_shape, dense
from lowland.ops.declaration import operator
from lowland.ops.gradients import gradients_by_formula
from lowland.ops.rows.activations import halved_shape, halves
from lowland.tracers import is_tracked, is_watched, needs_formula

tl: Any = lowland.language

_STEP = 1024


class _Gate(NamedTuple):
    dim: int
    activation: str  # silu, or GELU's `approximate`
    is_left: bool  # whether the first half is the one that is activated


@jit
def _activate(x: Any, ACTIVATION: tl.constexpr) -> Any:
    """The share of x that passes, and its derivative."""
    if ACTIVATION == "none":
        share, rise = 0.5 + 0.5 * tl.erf(x * 0.7071067811865476), 0.3989422804014327 * tl.exp(-0.5 * x * x)
    elif ACTIVATION == "tanh":
        share = 1 / (1 + tl.exp(-1.5957691216057308 * x * (1 + 0.044715 * x * x)))
        rise = share * (1 - share) * 1.5957691216057308 * (1 + 0.134145 * x * x)
    else:
        share = 1 / (1 + tl.exp(-x))
        rise = share * (1 - share)
    return share, rise


@jit
def _gate_rows(
    out: Any,
    activated: Any,
    x: Any,
    slope: Any,
    width: Any,
    ACTIVATION: tl.constexpr,
    LEFT: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """With a `slope`, `out` gets the gradient of x."""
    steps = tl.cdiv(width, STEP)
    row = (tl.program_id(0) // steps).to(tl.int64)
    column = (tl.program_id(0) % steps).to(tl.int64) * STEP + tl.arange(0, STEP)
    inside, at = column < width, row * width + column
    at_gate, at_other = at + (row if LEFT else row + 1) * width, at + (row + 1 if LEFT else row) * width
    gate, other = tl.load(x + at_gate, inside).to(tl.float32), tl.load(x + at_other, inside).to(tl.float32)
    share, rise = _activate(gate, ACTIVATION)
    if slope is None:
        tl.store(out + at, gate * share * other, inside)
        if activated is not None:
            tl.store(activated + at, gate * share, inside)
    else:
        slopes = tl.load(slope + at, inside).to(tl.float32)
        tl.store(out + at_gate, slopes * other * (share + gate * rise), inside)
        tl.store(out + at_other, slopes * gate * share, inside)


def _launch(out: Tensor, activated: Tensor | None, x: Tensor, slope: Tensor | None, gate: _Gate) -> None:
    width = math.prod(x.shape[gate.dim :]) // 2
    launch = _gate_rows[(x.numel() // (2 * width) * -(-width // _STEP),)]
    launch(out, activated, dense(x), slope, width, gate.activation, gate.is_left, _STEP)


def _by_formula(x: Tensor, gate: _Gate) -> tuple[Tensor, Tensor]:
    first, other = halves(x.float(), gate.dim, interleaved=False)[:: 1 if gate.is_left else -1]
    activated = F.silu(first) if gate.activation == "silu" else F.gelu(first, approximate=gate.activation)
    return (activated * other).to(x.dtype), activated.detach().to(x.dtype)


def _gated(x: Tensor, gate: _Gate) -> tuple[Tensor, Any]:
    """The product and, for GELU, the activated half."""
    shape = halved_shape(x, gate.dim)
    if needs_formula(x) or 0 in shape:
        return _by_formula(x, gate)
    if is_tracked(x):
        return _Gated.apply(x, gate)
    results = x.new_empty(shape), None if gate.activation == "silu" else x.new_empty(shape)
    _launch(*results, x, None, gate)
    return results


def _gradient(slope: Tensor, x: Tensor, gate: _Gate) -> Tensor:
    if is_watched(slope, x) or not x.numel():
        return gradients_by_formula(lambda x: _by_formula(x, gate)[0], [x], slope.to(x.dtype))[0]
    _launch(found := x.new_empty(x.shape), None, x, dense(slope), gate)
    return found


class _Gated(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, gate: _Gate) -> tuple[Tensor, Tensor | None]:
        out, activated = _gated(x, gate)
        context.save_for_backward(x)
        context.set_materialize_grads(False)
        context.gate = gate
        if activated is not None:
            context.mark_non_differentiable(activated)
        return out, activated

    @staticmethod
    def backward(context: Any, slope: Tensor | None, unused: None) -> tuple[Tensor | None, None]:
        return None if slope is None else _gradient(slope, context.saved_tensors[0], context.gate), None


@operator()
def npu_swiglu(self: Tensor, dim: int = -1) -> Tensor:
    """SiLU of the first half along `dim`, times the second half."""
    check_floats(self=self)
    return _gated(self, _Gate(dim, "silu", True))[0]


@operator()
def npu_swiglu_backward(grad_output: Tensor, self: Tensor, dim: int = -1) -> Tensor:
    check_floats(grad_output=grad_output, self=self)
    check_shape("grad_output", grad_output, *halved_shape(self, dim))
    return _gradient(grad_output, self, _Gate(dim, "silu", True))


def _gelu_gate(dim: int, approximate: int, activate_left: bool) -> _Gate:
    check_choice("approximate", approximate, (0, 1))
    return _Gate(dim, "tanh" if approximate else "none", bool(activate_left))


@operator()
def npu_geglu(self: Tensor, dim: int = -1, approximate: int = 1, activate_left: bool = False) -> tuple[Tensor, Tensor]:
    """The first half along `dim` times GELU of the second, and that GELU."""
    check_floats(self=self)
    return _gated(self, _gelu_gate(dim, approximate, activate_left))


@operator()
def npu_geglu_grad(
    grad_output: Tensor, self: Tensor, gelu: Tensor, dim: int = -1, approximate: int = 1, activate_left: bool = False
) -> Tensor:
    check_floats(grad_output=grad_output, self=self)
    check_shape("grad_output", grad_output, *halved_shape(self, dim))
    check_like("gelu", gelu, grad_output)
    return _gradient(grad_output, self, _gelu_gate(dim, approximate, activate_left))
