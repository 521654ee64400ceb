"""A kernel with its data, beside the same work in PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch


class WrongResult(Exception):
    pass


@dataclass
class Data:
    device: str
    dtype: torch.dtype
    on_gpu: bool = False  # sizes are then large enough to fill one
    scale: int = 1

    @property
    def size(self) -> int:
        return (16 if self.on_gpu else 1) * self.scale

    @property
    def rows(self) -> int:
        return (16384 if self.on_gpu else 512) * self.scale

    @property
    def tolerance(self) -> float:
        """A GPU multiplies float32 matrices as tf32."""
        return 2e-2 if self.dtype != torch.float32 else 2e-3 if self.on_gpu else 1e-4

    def random(self, *shape: int, dtype: torch.dtype | None = None) -> torch.Tensor:
        return torch.randn(shape, device=self.device).to(dtype or self.dtype)


@dataclass
class Case:
    launch: Callable[[], torch.Tensor]
    reference: Callable[..., torch.Tensor]
    inputs: tuple[torch.Tensor, ...]  # of the reference
    tolerance: float  # on the norm of the error, over that of the result
    traffic_bytes: int = 0  # of a kernel that only streams through memory

    def check(self, name: str) -> None:
        expected = self.reference(*(each.float() if each.is_floating_point() else each for each in self.inputs))
        self.launch().fill_(float("nan"))
        error = ((self.launch().float() - expected).norm() / expected.norm()).item()
        if not error <= self.tolerance:
            raise WrongResult(f"{name} has a relative error of {error:.3g}, so it was not timed")


def launch(
    kernel: Any, grid: tuple[int, ...], output: torch.Tensor, *arguments: Any, **options: Any
) -> Callable[[], torch.Tensor]:
    def run() -> torch.Tensor:
        kernel[grid](*arguments, **options)
        return output

    return run
