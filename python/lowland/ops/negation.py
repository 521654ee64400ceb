"""Tensors that PyTorch negates lazily, such as `z.conj().imag`. A kernel would see them with the wrong sign."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_map_only

from lowland.device.formats import format_of, set_format


def has_negated(values: Iterable[Any]) -> bool:
    for value in values:
        if isinstance(value, Tensor):
            if value.is_neg():
                return True
        elif isinstance(value, list | tuple) and value and isinstance(value[0], Tensor) and has_negated(value):
            return True
    return False


def _resolved(tensor: Tensor) -> Tensor:
    plain = tensor.resolve_neg()
    if plain is not tensor and tensor.device.type == "npu":
        set_format(plain, format_of(tensor))
    return plain


def call_resolved(
    function: Callable[..., Any], written: Sequence[str], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> Any:
    """Calls it on plain copies of the negated tensors, and copies back those that it writes."""
    given = inspect.signature(function).bind(*arguments, **keywords).arguments
    plain = tree_map_only(Tensor, _resolved, given)
    results = function(**plain)
    originals = {id(plain[name]): given[name].copy_(plain[name]) for name in written if given[name].is_neg()}
    return tree_map_only(Tensor, lambda result: originals.get(id(result), result), results)
