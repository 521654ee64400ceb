"""For results whose gradient is not built: a backward pass raises there, and never passes the inputs by."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._pytree import tree_map_only

from lowland.errors import ArgumentError
from lowland.ops.arguments import not_built

Results = TypeVar("Results")


def tracked_among(inputs: Iterable[Tensor | None]) -> list[Tensor]:
    tensors = [each for each in inputs if each is not None]
    if forward_ad._current_level >= 0 and any(forward_ad.unpack_dual(each).tangent is not None for each in tensors):
        raise not_built("a forward-mode gradient")
    return [each for each in tensors if each.requires_grad] if torch.is_grad_enabled() else []


def check_is_no_leaf(name: str, written: Tensor) -> None:
    base = written if written._base is None else written._base
    if base.requires_grad and base.is_leaf:
        raise ArgumentError(f"{name} is written to, but is a leaf that requires grad; call it under torch.no_grad()")


def refusing_gradient(
    name: str, results: Results, inputs: Iterable[Tensor | None], written: Sequence[Tensor] = ()
) -> Results:
    """The same results, made to depend on the inputs that autograd follows, as are the tensors that were `written`."""
    if not (tracked := tracked_among(inputs)):
        return results
    for tensor in filter(torch.is_floating_point, written):
        _Refusal.apply(name, True, tensor, *[each for each in tracked if each is not tensor])

    def refusing(result: Tensor) -> Tensor:
        if not result.is_floating_point() or any(result is each for each in written):
            return result
        return _Refusal.apply(name, False, result, *tracked)

    return tree_map_only(Tensor, refusing, results)


class _Refusal(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, name: str, in_place: bool, result: Tensor, *inputs: Tensor) -> Tensor:
        context.name_of_operator = name
        if not in_place:
            return result.detach()
        context.mark_dirty(result)
        return result

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> None:
        raise not_built(f"{context.name_of_operator}: a gradient")
