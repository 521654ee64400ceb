"""Joins results to autograd. Where no gradient is built, a backward pass raises, and never passes the inputs by."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from lowland.errors import ArgumentError
from lowland.ops.arguments import not_built
from lowland.ops.autocast import without_autocast

Results = TypeVar("Results")
# From the gradients of the results and the arguments by name, to the gradients of those arguments that have one.
Gradient = Callable[..., Mapping[str, Any]]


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


def with_gradient(name: str, results: Results, given: Mapping[str, Any], gradient: Gradient) -> Results:
    """The same results, whose backward pass calls `gradient`."""
    (outputs, layout), (leaves, structure) = tree_flatten(results), tree_flatten(dict(given))
    return tree_unflatten(_Given.apply((name, gradient, structure, outputs), *leaves), layout)


class _Given(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, call: Any, *leaves: Any) -> tuple[Tensor, ...]:
        *context.call, outputs = call
        context.others = [None if isinstance(each, Tensor) else each for each in leaves]
        context.save_for_backward(*[each if isinstance(each, Tensor) else None for each in leaves])
        return tuple(each.detach() for each in outputs)

    @staticmethod
    def backward(context: Any, *slopes: Tensor) -> tuple[Tensor | None, ...]:
        name, gradient, structure = context.call
        pairs = zip(context.saved_tensors, context.others, strict=True)
        given = tree_unflatten([other if saved is None else saved for saved, other in pairs], structure)
        found = without_autocast(gradient, slopes, **given)
        gradients: list[Tensor | None] = []
        for argument, value in given.items():
            leaves = tree_leaves(value)
            if found.get(argument) is None and any(isinstance(each, Tensor) and each.requires_grad for each in leaves):
                raise not_built(f"{name}: a gradient")
            gradients += [None] * len(leaves) if found.get(argument) is None else tree_leaves(found[argument])
        return None, *gradients


def gradients_by_formula(formula: Callable[..., Any], inputs: Sequence[Tensor | None], slopes: Any) -> list[Any]:
    """Of the inputs that are not None, by running `formula` again. They can be differentiated in their turn."""

    def of_given(*tensors: Tensor) -> Any:
        given = iter(tensors)
        return formula(*[each if each is None else next(given) for each in inputs])

    found = iter(torch.func.vjp(of_given, *[each for each in inputs if each is not None])[1](slopes))
    return [each if each is None else next(found) for each in inputs]
