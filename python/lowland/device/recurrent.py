"""Recurrent networks. Above autograd, PyTorch picks their fused kernels by the name of the device."""

import functools
from typing import Any

import torch
from torch import Tensor

from lowland.device import backend, shim
from lowland.device.dispatcher import implement_composite, overload

_NETWORKS = (
    *(f"{network}.{form}" for network in ("lstm", "gru", "rnn_tanh", "rnn_relu") for form in ("input", "data")),
    "lstm_cell",
    "gru_cell",
)


class _Relabel(torch.autograd.Function):
    """Changes between the npu label and the backing's, in a way that autograd can follow."""

    @staticmethod
    def forward(context: Any, tensor: Tensor, index: int) -> Tensor:
        context.index = index
        context.set_materialize_grads(False)
        return _flip(tensor, index)

    @staticmethod
    def backward(context: Any, gradient: Tensor | None) -> tuple[Tensor | None, None]:
        return None if gradient is None else _relabel(gradient, context.index), None


def _flip(tensor: Tensor, index: int) -> Tensor:
    return shim.as_backing(tensor) if shim.is_npu(tensor) else shim.as_npu(tensor, index, False)


def _relabel(tensor: Tensor, index: int) -> Tensor:
    tracked = tensor.requires_grad and torch.is_grad_enabled()
    return _Relabel.apply(tensor, index) if tracked else _flip(tensor, index)


def _needs_the_npus_own(operator: torch._ops.OpOverload, arguments: tuple[Any, ...], tensors: list[Tensor]) -> bool:
    """Dropout draws from the npu's generator, and autograd follows only one accelerator."""
    named = dict(zip((each.name for each in operator._schema.arguments), arguments, strict=False))
    if named.get("train") and named.get("dropout"):
        return True
    return backend() == "cuda" and torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def _run_above_autograd(operator: torch._ops.OpOverload, *arguments: Any, **keywords: Any) -> Any:
    """Run a composite on the backing device with autograd recording there, so that it picks that device's kernels."""
    leaves = [leaf for argument in arguments for leaf in (argument if isinstance(argument, list) else (argument,))]
    tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
    if (
        _needs_the_npus_own(operator, arguments, tensors)
        # Someone is watching, and expects npu tensors.
        or any(type(tensor) not in (Tensor, torch.nn.Parameter) for tensor in tensors)
        or shim.is_capturing()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
    ):
        # Not `decompose`, whose Python version leaves out the dropout.
        return operator._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *arguments, **keywords)
    # A packed sequence keeps its batch sizes on the CPU.
    devices = {tensor.device for tensor in tensors if not (tensor.is_cpu and tensor.dtype is torch.int64)}
    if len(devices) > 1:
        raise RuntimeError(f"Expected all tensors to be on the same device, but found {sorted(map(str, devices))}")
    index = devices.pop().index

    def to_backing(value: Any) -> Any:
        if isinstance(value, list):
            return [to_backing(item) for item in value]
        return _relabel(value, index) if shim.is_npu(value) else value

    result = operator(*map(to_backing, arguments), **keywords)
    if isinstance(result, tuple):
        return tuple(_relabel(tensor, index) for tensor in result)
    return _relabel(result, index)


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    gates = gates.to(torch.promote_types(gates.dtype, torch.float32))
    return gates if bias is None else gates + bias


def _lstm_cell(
    inputs: Tensor, hidden: Tensor, cell: Tensor, input_bias: Tensor | None = None, hidden_bias: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    admit, forget, candidate, output = (_biased(inputs, input_bias) + _biased(hidden, hidden_bias)).chunk(4, 1)
    cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return (output.sigmoid() * cell.tanh()).to(inputs.dtype), cell.to(inputs.dtype), inputs.new_empty(0)


def _gru_cell(
    inputs: Tensor, hidden: Tensor, state: Tensor, input_bias: Tensor | None = None, hidden_bias: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    given, kept = _biased(inputs, input_bias).chunk(3, 1), _biased(hidden, hidden_bias).chunk(3, 1)
    reset, update = (given[0] + kept[0]).sigmoid(), (given[1] + kept[1]).sigmoid()
    candidate = (given[2] + reset * kept[2]).tanh()
    return (candidate + update * (state - candidate)).to(inputs.dtype), inputs.new_empty(0)


def register() -> None:
    for name in _NETWORKS:
        implement_composite(name, functools.partial(_run_above_autograd, overload(name)))


def register_cells() -> None:
    """PyTorch expects these of an accelerator, and has them only for CUDA. Autograd follows their parts."""
    implement_composite("_thnn_fused_lstm_cell", _lstm_cell)
    implement_composite("_thnn_fused_gru_cell", _gru_cell)
