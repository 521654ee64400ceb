"""The helpers that Triton-Ascend's test files import as `test_common`. To run such a file away from its suite:

PYTHONPATH=examples lowland run -m pytest test_something.py
"""

from collections.abc import Sequence

import torch

# Relative and absolute alike. Other types must match exactly.
TOLERANCES = {"float64": 1e-7, "float32": 1e-4, "float16": 1e-3, "bfloat16": 1e-3}


def _torch_dtype(name: str) -> torch.dtype:
    dtype = getattr(torch, name, None)
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"{name!r} is not the name of a dtype, such as 'float32' or 'int8'")
    return dtype


def generate_tensor(shape: Sequence[int], dtype: str) -> torch.Tensor:
    """A random CPU tensor: floats are standard normal, and integers are small and not negative."""
    kind = _torch_dtype(dtype)
    if kind.is_floating_point:
        return torch.randn(tuple(shape)).to(kind)
    limit = 2 if kind == torch.bool else min(torch.iinfo(kind).max, 2000)
    return torch.randint(limit, tuple(shape)).to(kind)


def validate_cmp(dtype: str, actual: torch.Tensor, expected: torch.Tensor) -> None:
    """Raise AssertionError unless the tensors, on any devices, agree as closely as `dtype` should. NaN equals NaN."""
    if _torch_dtype(dtype).is_floating_point:
        actual, expected = actual.cpu().double(), expected.cpu().double()
    tolerance = TOLERANCES.get(dtype, 0)
    torch.testing.assert_close(
        actual.cpu(), expected.cpu(), rtol=tolerance, atol=tolerance, equal_nan=True, check_dtype=False
    )
