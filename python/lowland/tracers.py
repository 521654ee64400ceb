"""Autograd and PyTorch's tracers, none of which sees into a kernel."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import UnsupportedOperatorException

from lowland.device import shim
from lowland.device.tensors import backing

_Function = TypeVar("_Function", bound=Callable[..., Any])

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_MODES = torch._C._TorchDispatchModeKey.FAKE, torch._C._TorchDispatchModeKey.PROXY


class _Untraceable(UnsupportedOperatorException, NotImplementedError):
    """At the first of these, torch.compile ends its graph and runs the operator as it is."""

    def __init__(self, message: str) -> None:
        NotImplementedError.__init__(self, message)
        self.func = message  # type: ignore[assignment]


def is_recording() -> bool:
    if torch._C._is_tracing():
        return True
    return torch._C._len_torch_dispatch_stack() > 0 and any(map(torch._C._get_dispatch_mode, _MODES))


def is_traced(*tensors: Tensor) -> bool:
    """Whether any only stands for a tensor, whose values are unknown or will differ."""
    if torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active() or is_recording():
        return True
    for tensor in tensors:
        if type(tensor) not in _PLAIN_TYPES or tensor.is_meta:
            return True
    return False


def needs_formula(*tensors: Tensor | None) -> bool:
    """Whether something follows these tensors that only PyTorch's operators have rules for."""
    given = [each for each in tensors if each is not None]
    if is_traced(*given) or torch.autograd.forward_ad._current_level >= 0:
        return True
    return any(map(torch._C._functorch.is_legacy_batchedtensor, given))


def is_tracked(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(each is not None and each.requires_grad for each in tensors)


def is_watched(*tensors: Tensor | None) -> bool:
    """Whether autograd or a tracer follows these tensors."""
    return needs_formula(*tensors) or is_tracked(*tensors)


def never_compiled(function: _Function) -> _Function:
    """`torch.compiler.disable`, which would import Dynamo."""
    frames: Any = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    vars(function)["_torchdynamo_disable"] = True
    return function


def refuse_tracing() -> None:
    """Comes before work that a graph would leave out. Dynamo needs no telling: it stops at a launch."""
    if not torch.compiler.is_dynamo_compiling() and is_recording():
        raise _Untraceable("tracing is not supported, since the graph would leave out this call's work")


def only_describes(tensor: Tensor) -> bool:
    """Comes before a kernel or a look at values. On a meta tensor only the results' shapes are wanted."""
    if not tensor.is_meta:
        refuse_tracing()
    return tensor.is_meta


def untraced_backing(tensor: Tensor) -> Tensor:
    """A tracer would take the other view of an npu tensor's memory for a constant."""
    if not tensor.is_cpu and tensor.device.type == shim.label:
        refuse_tracing()
    return backing(tensor)
