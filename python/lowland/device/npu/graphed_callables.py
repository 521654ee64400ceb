"""Functions and modules whose forward and backward passes are replays of graphs."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from lowland.device import shim
from lowland.device.npu.graphs import NPUGraph, PoolHandle, graph, graph_pool_handle


class _Graphed:
    def __init__(self, function: Callable[..., Any], samples: Sequence[Any], allow_unused_input: bool) -> None:
        self.function, self.samples, self.allow_unused_input = function, samples, allow_unused_input
        self.arguments, parameters = tree_leaves(samples), []
        if not all(isinstance(each, Tensor) for each in self.arguments):
            raise TypeError("the sample arguments of a graphed callable must all be tensors")
        if isinstance(function, torch.nn.Module):
            if function._forward_hooks or function._forward_pre_hooks or function._backward_hooks:
                raise RuntimeError(
                    "a module must get its hooks after make_graphed_callables, which would run them once"
                )
            if any(buffer.requires_grad for buffer in function.buffers()):
                raise RuntimeError("a graphed module's buffers must not require gradients")
            parameters = list(function.parameters())
        self.parameters = parameters
        self.forward, self.backward = NPUGraph(), NPUGraph()

    def _gradients(self, outputs: Sequence[Any], incoming: Sequence[Tensor | None]) -> list[Tensor | None]:
        """Of the arguments and then the parameters."""
        inputs = [*self.arguments, *self.parameters]
        pairs = [pair for pair in zip(outputs, incoming, strict=True) if pair[1] is not None]
        if not pairs:
            return [None] * len(inputs)
        tracked = [each for each in inputs if each.requires_grad]
        ends, seeds = zip(*pairs, strict=True)
        found = iter(torch.autograd.grad(ends, tracked, seeds, allow_unused=self.allow_unused_input))
        return [next(found) if each.requires_grad else None for each in inputs]

    @staticmethod
    def _like(outputs: Sequence[Any]) -> list[Tensor | None]:
        return [torch.zeros_like(each) if isinstance(each, Tensor) and each.requires_grad else None for each in outputs]

    def warm_up(self) -> None:
        outputs = tree_leaves(self.function(*self.samples))
        self._gradients(outputs, self._like(outputs))

    def capture_forward(self, pool: PoolHandle) -> None:
        with graph(self.forward, pool):
            self.outputs, self.structure = tree_flatten(self.function(*self.samples))

    def capture_backward(self, pool: PoolHandle) -> None:
        self.incoming = self._like(self.outputs)
        with graph(self.backward, pool):
            self.gradients = self._gradients(self.outputs, self.incoming)

    def __call__(self, *arguments: Any) -> Any:
        given = tree_leaves(arguments)
        if [(each.shape, each.dtype) for each in given] != [(each.shape, each.dtype) for each in self.arguments]:
            raise RuntimeError("a graphed callable takes tensors of the same shapes and dtypes as its samples")
        return tree_unflatten(list(_Replay.apply(self, *given, *self.parameters)), self.structure)


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, graphed: _Graphed, *inputs: Tensor) -> tuple[Any, ...]:
        context.graphed = graphed
        for place, given in zip(graphed.arguments, inputs, strict=False):
            if place.data_ptr() != given.data_ptr():
                place.copy_(given)
        graphed.forward.replay()
        return tuple(each.detach() if isinstance(each, Tensor) else each for each in graphed.outputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, *incoming: Tensor) -> tuple[Tensor | None, ...]:
        graphed = context.graphed
        for place, given in zip(graphed.incoming, incoming, strict=True):
            if place is not None:
                place.copy_(given)
        graphed.backward.replay()
        # Copies, since autograd may keep one as a parameter's `grad` and add the next replay's to it.
        return None, *(None if each is None else each.clone() for each in graphed.gradients)


def _in_place_of(graphed: _Graphed) -> Any:
    if not isinstance(module := graphed.function, torch.nn.Module):
        return graphed
    was_training, forward = module.training, module.forward
    module.forward = lambda *arguments: (graphed if module.training == was_training else forward)(*arguments)
    return module


def make_graphed_callables(
    callables: Any,
    sample_args: Any,
    num_warmup_iters: int = 3,
    allow_unused_input: bool = False,
    pool: PoolHandle | None = None,
) -> Any:
    """Takes a callable and a tuple of its arguments, or a tuple of each, in the order in which they will run."""
    if torch.is_autocast_enabled(shim.label) and torch.is_autocast_cache_enabled():
        raise RuntimeError("make_graphed_callables under autocast needs cache_enabled=False")
    is_single = not isinstance(callables, tuple)
    pairs = [(callables, sample_args)] if is_single else zip(callables, sample_args, strict=True)
    every = [_Graphed(function, samples, allow_unused_input) for function, samples in pairs]
    for each in every:
        for _ in range(num_warmup_iters):
            each.warm_up()
    pool = graph_pool_handle() if pool is None else pool
    for each in every:
        each.capture_forward(pool)
    for each in reversed(every):  # the order of a backward pass, in which they may then reuse each other's memory
        each.capture_backward(pool)
    results = tuple(map(_in_place_of, every))
    return results[0] if is_single else results
