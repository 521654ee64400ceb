"""Putting the device's own Python kernels in PyTorch's dispatcher."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from lowland.device import shim

_own = torch.library.Library("aten", "IMPL")
_substitutes = torch.library.Library("lowland", "FRAGMENT")

_Kernels = dict[torch.dtype, Callable[..., Any]]
_diverted: dict[str, _Kernels] = {}


def overload(name: str) -> torch._ops.OpOverload:
    """The ATen operator called `name` or `name.overload`."""
    packet, _, form = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), form or "default")


def names_with_kernel(*keys: str) -> set[str]:
    names = (name for key in keys for name in torch._C._dispatch_get_registrations_for_dispatch_key(key))
    return {name.removeprefix("aten::") for name in names if name.startswith("aten::")}


def device_key() -> str:
    return "CUDA" if shim.label == "cuda" else "PrivateUse1"


def implement(name: str, kernel: Callable[..., Any], key: str | None = None) -> None:
    """Registers a kernel of the device's own. `Library.impl` would take it for an override, and allow no other."""
    _own.m.impl(name, key or device_key(), kernel, False)  # type: ignore[union-attr]


def implement_composite(name: str, kernel: Callable[..., Any]) -> None:
    """Above autograd, which follows the kernel's own operators, and below it, for inference mode."""
    implement(name, kernel, f"Autograd{device_key()}")
    implement(name, kernel)


class Diversion(NamedTuple):
    """`kernel` gets the operator and the backing tensors if the first is of `dtypes`. Others never enter Python."""

    operators: str
    dtypes: list[torch.dtype]
    kernel: Callable[..., Any]
    backend: str | None = None  # the only one that needs it


def dtype_set(dtypes: list[torch.dtype]) -> int:
    return sum(1 << shim.number_of(dtype) for dtype in dtypes)


def _call_substitute(
    operator: torch._ops.OpOverload, kernels: _Kernels, first: torch.Tensor, *arguments: Any, **keywords: Any
) -> Any:
    return kernels[first.dtype](operator, first, *arguments, **keywords)


def divert(diversion: Diversion) -> None:
    for name in diversion.operators.split() if diversion.dtypes else ():
        if name not in _diverted:
            _substitutes.define(str(overload(name)._schema).removeprefix("aten::"))
            substitute = functools.partial(_call_substitute, overload(name), _diverted.setdefault(name, {}))
            _substitutes.impl(name, substitute, "CompositeExplicitAutograd")
        _diverted[name] |= dict.fromkeys(diversion.dtypes, diversion.kernel)
        shim.divert(f"aten::{name}", f"lowland::{name}", dtype_set(list(_diverted[name])))
