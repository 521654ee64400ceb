"""Operators that a graph holds as one node, since their work is a kernel or depends on a tensor's values.

Such an operator's fake kernel is the operator itself, run on meta tensors: it checks and allocates as usual, and stops
where `only_describes` tells it to.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves, tree_map_only

from lowland.memory import is_distributed, is_stand_in
from lowland.tracers import is_recording


def enters_graph(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
    """Whether a tracer is to record the operator whole. Autograd and `torch.func` must see its steps."""
    if not (torch.compiler.is_dynamo_compiling() or is_recording()):
        first = arguments[0] if arguments else None
        if type(first) is Tensor or not (isinstance(first, Tensor) and is_stand_in(first)) or is_distributed(first):
            return False
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return False
    tensors = _tensors(arguments, keywords)
    is_tracked = torch.is_grad_enabled() and any(each.requires_grad for each in tensors)
    return not is_tracked and not any(each.is_meta for each in tensors)


def _tensors(*values: Any) -> list[Tensor]:
    return [each for each in tree_leaves(values) if isinstance(each, Tensor)]


def _like(tensor: Tensor, device: torch.device | str) -> Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)


def described(steps: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Results of the right shapes, without values."""
    device = _tensors(arguments, keywords)[0].device
    arguments, keywords = tree_map_only(Tensor, lambda each: _like(each, "meta"), (arguments, keywords))
    return tree_map_only(Tensor, lambda each: _like(each, device), steps(*arguments, **keywords))


def register(library: torch.library.Library, name: str, steps: Callable[..., Any]) -> None:
    operator = getattr(getattr(torch.ops, library.ns), name).default

    def above_autograd(*arguments: Any, **keywords: Any) -> Any:
        if not enters_graph(arguments, keywords):
            return steps(*arguments, **keywords)
        with torch._C._AutoDispatchBelowAutograd():
            return operator(*arguments, **keywords)

    library.impl(name, steps, "CompositeExplicitAutograd")
    library.impl(name, above_autograd, "Autograd")
    torch.library.register_fake(operator, functools.partial(described, steps), lib=library)
