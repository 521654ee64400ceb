"""triton.backends: one entry for each kind of device, of which exactly one is active."""

import hashlib
import types
from collections.abc import Callable
from typing import Any, NamedTuple

from lowland.jit.ahead import GPUTarget
from lowland.jit.host.driver import Driver
from lowland.jit.host.helpers import triton_key
from lowland.jit.options import option_names


class BaseBackend:
    """What `make_backend` gives. Libraries key their caches by its hash."""

    def __init__(self, target: GPUTarget) -> None:
        self.target = target

    def hash(self) -> str:
        return hashlib.sha256(f"{triton_key()} {self.target}".encode()).hexdigest()

    @staticmethod
    def parse_attr(text: str) -> list[list[Any]]:
        return [["tt.divisibility", 16]] if "D" in text else []

    def parse_options(self, options: dict[str, Any]) -> types.SimpleNamespace:
        """An option that is not given is None, since lowland chooses it for each kernel."""
        return types.SimpleNamespace(**{name: options.get(name) for name in option_names()})


def make_backend(target: GPUTarget) -> BaseBackend:
    return BaseBackend(target)


def min_dot_size(target: GPUTarget) -> Callable[[Any, Any], tuple[int, int, int]]:
    """triton.backends.nvidia.compiler's: from two operands' types, the least M, N and K. K takes 32 bytes."""
    return lambda left, right: (1, 1, 256 // left.scalar.primitive_bitwidth)


def _accelerator() -> str:
    import torch

    if hasattr(torch, "npu") and torch.npu.is_available():
        return "npu"
    return "cuda" if torch.cuda.is_available() else "cpu"


class _Kind(type):
    """One driver serves every device, so PyTorch has no need to swap it for another."""

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Driver)


class Backend(NamedTuple):
    compiler: type[BaseBackend]
    driver: type


def _backend(kind: str) -> Backend:
    members = {"is_active": staticmethod(lambda: _accelerator() == kind)}
    return Backend(BaseBackend, _Kind(f"{kind.upper()}Driver", (Driver,), members))


backends = {"ascend": _backend("npu"), "nvidia": _backend("cuda"), "cpu": _backend("cpu")}
