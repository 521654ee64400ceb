"""The two rules by which Ascend's tests compare results. `difference` says what is wrong, or gives None."""

import cmath
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence, Set
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor


def _first(differences: Iterable[tuple[object, str | None]]) -> str | None:
    return next((f"at [{key!r}]: {difference}" for key, difference in differences if difference), None)


def _is_number(value: object) -> bool:
    return isinstance(value, Number | np.bool_) or (isinstance(value, np.ndarray) and value.ndim == 0)


def _on_cpu(tensor: Tensor) -> Tensor:
    tensor = tensor.detach().cpu()
    return tensor.dequantize() if tensor.is_quantized else tensor.to_dense()


def _errors(x: Tensor, y: Tensor) -> Tensor:
    """Absolute differences that neither wrap nor round to zero. Equal values differ by 0, and so do two NaNs."""
    wide = torch.complex128 if x.is_complex() else torch.float64
    first, second = x.to(wide), y.to(wide)
    errors = (first - second).abs()
    if x.is_floating_point() or x.is_complex():
        return errors.nan_to_num(torch.inf, torch.inf).masked_fill(
            (first == second) | (first.isnan() & second.isnan()), 0
        )
    return errors.clamp(min=1) * (x != y)


class Absolute(NamedTuple):
    limit: float
    allow_inf: bool
    exact_dtype: bool

    def difference(self, x: Any, y: Any) -> str | None:
        if _is_number(x) or _is_number(y):
            return self._between_numbers(*(value.item() if hasattr(value, "item") else value for value in (x, y)))
        if isinstance(x, Tensor) and isinstance(y, Tensor):
            return self._between_tensors(x, y)
        if isinstance(x, OrderedDict) and isinstance(y, OrderedDict):
            return self.difference(list(x.items()), list(y.items()))
        if isinstance(x, Mapping) and isinstance(y, Mapping):
            return self.difference(set(x), set(y)) or _first((key, self.difference(x[key], y[key])) for key in x)
        if all(isinstance(value, Iterable) and not isinstance(value, str | bytes | Set) for value in (x, y)):
            x, y = list(x), list(y)
            if len(x) != len(y):
                return f"lengths {len(x)} != {len(y)}"
            return _first((index, self.difference(x[index], y[index])) for index in range(len(x)))
        return None if x == y else f"{x!r} != {y!r}"

    def _between_numbers(self, x: Any, y: Any) -> str | None:
        if not (isinstance(x, Number) and isinstance(y, Number)):
            return f"{x!r} != {y!r}"
        first: Any = x
        second: Any = y
        if (cmath.isinf(first) or cmath.isinf(second)) and not self.allow_inf:
            return f"{x} and {y} are not both finite (allow_inf is off)"
        return None if x == y or abs(first - second) <= self.limit else f"{x} and {y} differ by more than {self.limit}"

    def _between_tensors(self, x: Tensor, y: Tensor) -> str | None:
        if x.shape != y.shape:
            return f"sizes {list(x.shape)} != {list(y.shape)}"
        if x.layout != y.layout or (self.exact_dtype and x.dtype != y.dtype):
            return f"a {x.layout} tensor of {x.dtype} != a {y.layout} tensor of {y.dtype}"
        if x.numel() == 0:
            return None
        first = _on_cpu(x)
        if x.is_cpu and x.dtype in (torch.float16, torch.bfloat16):
            first = first.float()
        if not self.allow_inf and first.is_floating_point() and first.double().isinf().any():
            return "a tensor holds an infinity (allow_inf is off)"
        worst = _errors(first, _on_cpu(y).to(first.dtype)).max().item()
        return None if worst <= self.limit else f"tensors differ by up to {worst}, more than {self.limit}"


class Fractional(NamedTuple):
    limit: float
    half_limit: float
    converts: bool

    def difference(self, x: Any, y: Any) -> str | None:
        if isinstance(x, Sequence) and isinstance(y, Sequence):
            if isinstance(x, str) or len(x) != len(y):
                return None if x is y or (isinstance(x, str) and x == y) else f"{x!r} != {y!r}"
            return _first((index, self.difference(x[index], y[index])) for index in range(len(x)))
        first, second = self._as_tensor(x, y), self._as_tensor(y, x)
        if type(x) in (int, float) and type(y) in (int, float):  # which have no dtype to differ in
            first, second = first.double(), second.double()
        elif self.converts:
            first = first.to(second.dtype)
        if first.shape != second.shape:
            return f"shape error: {list(first.shape)} != {list(second.shape)}"
        if first.dtype != second.dtype:
            return f"dtype error: {first.dtype} != {second.dtype}"
        return self._between_tensors(first, second)

    @staticmethod
    def _as_tensor(value: Any, other: Any) -> Tensor:
        if isinstance(value, Tensor):
            return _on_cpu(value)
        if isinstance(value, Sequence) and isinstance(other, Tensor):
            return torch.tensor(value, dtype=other.dtype, device="cpu")
        return torch.from_numpy(np.array(value))

    def _between_tensors(self, x: Tensor, y: Tensor) -> str | None:
        if x.dtype == torch.bool:
            return None if torch.equal(x, y) else "result error: the tensors differ"
        if x.dtype == torch.bfloat16:
            close = torch.allclose(x, y, rtol=self.half_limit, atol=self.half_limit)
            return None if close else f"result error: the tensors differ by more than {self.half_limit}"
        limit, floor = (self.half_limit, 6e-8) if x.dtype == torch.float16 else (self.limit, 1e-9)
        sizes = [value.abs() if value.is_complex() else value.double().abs() for value in (x, y)]
        if not torch.equal(sizes[0].isnan(), sizes[1].isnan()):
            return "result error: NaNs are in different places"
        errors = _errors(x, y)
        relative = (errors / (torch.maximum(sizes[0], sizes[1]) + floor)).nan_to_num(torch.inf) * (errors > 0)
        wrong = min(int((errors > limit).sum()), int((relative > limit).sum()))
        return (
            f"result error: {wrong} of {x.numel()} elements differ by more than {limit}"
            if wrong > x.numel() * limit
            else None
        )
