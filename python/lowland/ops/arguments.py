"""What the operators share in looking at their arguments."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from lowland.distributed.errors import ArgumentError

Function = TypeVar("Function", bound=Callable[..., Any])
Lengths = Sequence[int] | Tensor | None

FLOATS = frozenset((torch.float16, torch.bfloat16, torch.float32))
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def not_built(operator: str, what: str) -> NotImplementedError:
    return NotImplementedError(f"{operator}: {what} is not supported")


def refuses(tensors: str = "", numbers: str = "", lists: str = "") -> Callable[[Function], Function]:
    """Gives an operator Ascend's keywords that are not built. Each is an error unless it is None, 0 or empty."""
    kinds = {"Tensor?": tensors, "int?": numbers, "int[]?": lists}
    unbuilt = {name: kind for kind, names in kinds.items() for name in names.split()}

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def checked(*arguments: Any, **keywords: Any) -> Any:
            for name in unbuilt.keys() & keywords.keys():
                value = keywords.pop(name)
                if isinstance(value, Tensor) or value:
                    raise not_built(function.__name__, name)
            return function(*arguments, **keywords)

        checked.unbuilt = unbuilt  # type: ignore[attr-defined]
        return cast(Function, checked)

    return decorate


def writes(*names: str) -> Callable[[Function], Function]:
    """Marks the tensors that an operator changes, for its schema."""

    def decorate(function: Function) -> Function:
        function.written = names  # type: ignore[attr-defined]
        return function

    return decorate


def is_watched(*tensors: Tensor) -> bool:
    """Whether autograd or a tracer follows these tensors. Neither sees into a kernel."""
    if torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active():
        return True
    recording = torch.is_grad_enabled()
    for tensor in tensors:
        if type(tensor) not in _PLAIN_TYPES or tensor.is_meta or (recording and tensor.requires_grad):
            return True
    return torch.autograd.forward_ad._current_level >= 0


class _NoGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, operator: str, result: Tensor, *inputs: Tensor) -> Tensor:
        context.operator = operator
        context.mark_dirty(result)
        return result

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> None:
        raise not_built(context.operator, "a gradient")


def without_gradient(operator: str, result: Tensor, *inputs: Tensor) -> Tensor:
    """Makes a backward pass through `result` an error, where it would otherwise pass the inputs by."""
    if torch.is_grad_enabled() and result.is_floating_point() and any(each.requires_grad for each in inputs):
        return _NoGradient.apply(operator, result, *inputs)
    return result


def check_floats(operator: str, **tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        if tensor.dtype not in FLOATS:
            raise ArgumentError(f"{operator}: {name} is {tensor.dtype}; expected float16, bfloat16 or float32")


def check_shape(operator: str, name: str, tensor: Tensor, *shape: int) -> None:
    if tensor.shape != shape:
        raise ArgumentError(f"{operator}: {name} has shape {list(tensor.shape)}; expected {list(shape)}")


def check_indices(operator: str, name: str, tensor: Tensor, *ranks: int) -> None:
    if tensor.dtype not in (torch.int32, torch.int64) or tensor.dim() not in ranks:
        expected = f"int32 or int64 with {' or '.join(map(str, ranks))} axes"
        raise ArgumentError(f"{operator}: {name} is {tensor.dtype} of shape {list(tensor.shape)}; expected {expected}")


def listed(lengths: Lengths) -> list[int]:
    return lengths.tolist() if isinstance(lengths, Tensor) else list(lengths or ())


def with_dense_rows(tensor: Tensor) -> Tensor:
    """Kernels take any strides but the last."""
    return tensor if tensor.stride(-1) == 1 else tensor.contiguous()


def padded(length: int) -> int:
    """A tile's length. Powers of two let nearby lengths share a compiled kernel."""
    return 1 << max(length - 1, 1).bit_length()
