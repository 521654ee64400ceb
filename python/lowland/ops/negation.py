"""Tensors that PyTorch negates lazily, such as `z.conj().imag`. A kernel would see them with the wrong sign."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from lowland.device.formats import format_of, set_format


def is_negated(tensor: Tensor) -> bool:
    if torch.compiler.is_dynamo_compiling():  # which cannot trace the quicker `is_neg`
        return torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Negative)
    return tensor.is_neg()


def _resolved(tensor: Tensor) -> Tensor:
    if not is_negated(tensor):
        return tensor
    plain = tensor.resolve_neg()
    if tensor.device.type == "npu" and not torch.compiler.is_dynamo_compiling():  # which cannot read a storage's tag
        set_format(plain, format_of(tensor))
    return plain


def call_resolved(
    function: Callable[..., Any], written: Sequence[str], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> Any:
    """Calls it on plain copies of the negated tensors, and copies back those that it writes."""
    given = inspect.signature(function).bind(*arguments, **keywords).arguments
    plain = tree_map_only(Tensor, _resolved, given)
    results = function(**plain)
    for name in written:
        if is_negated(given[name]):
            results = _replaced(results, plain[name], given[name].copy_(plain[name]))
    return results


def _replaced(results: Any, copy: Tensor, original: Tensor) -> Any:
    return tree_map_only(Tensor, lambda result: original if result is copy else result, results)
