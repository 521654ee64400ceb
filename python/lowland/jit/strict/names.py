"""Takes away the names that Triton 3.9 does not have, since programs also test for them on the host."""

from collections.abc import Container
from typing import Any

from lowland.jit.dialect_choice import strict_gpu
from lowland.jit.strict.libdevice import SIGNATURES
from lowland.language import libdevice, math


def _keep(namespace: dict[str, Any], kept: Container[str]) -> None:
    for name in libdevice.FUNCTIONS if strict_gpu() else ():
        if name not in kept:
            del namespace[name]


def keep_cuda_libdevice(namespace: dict[str, Any]) -> None:
    _keep(namespace, SIGNATURES)


def keep_upstream_math(namespace: dict[str, Any]) -> None:
    _keep(namespace, set(math.__all__) - {"cdiv", "sigmoid", "tanh"})


def refuse_ascend_module(name: str) -> None:
    if strict_gpu():
        raise ModuleNotFoundError(f"No module named {name!r}: it is Triton-Ascend's, and --cuda is on", name=name)
