"""What a program may pass in the place of a tensor."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from lowland.jit.dialect_choice import strict_gpu
from lowland.jit.host.helpers import is_power_of_two


class TensorWrapper:
    """A tensor whose elements the kernel sees as another dtype."""

    def __init__(self, base: Any, dtype: Any) -> None:
        self.base, self.dtype = base, dtype

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "base"), name)

    def cpu(self) -> "TensorWrapper":
        return TensorWrapper(self.base.cpu(), self.dtype)

    def clone(self) -> "TensorWrapper":
        return TensorWrapper(self.base.clone(), self.dtype)

    def to(self, device: Any) -> "TensorWrapper":
        return TensorWrapper(self.base.to(device), self.dtype)

    def new_empty(self, sizes: Any) -> "TensorWrapper":
        return TensorWrapper(self.base.new_empty(sizes), self.dtype)

    def copy_(self, other: Any) -> None:
        self.base.copy_(other.base if isinstance(other, TensorWrapper) else other)


def reinterpret(tensor: Any, dtype: Any) -> Any:
    base = tensor.base if isinstance(tensor, TensorWrapper) else tensor
    if not hasattr(base, "data_ptr"):
        raise TypeError(f"Cannot reinterpret a {type(tensor).__name__}: it has no data_ptr()")
    return base if dtype == base.dtype else TensorWrapper(base, dtype)


class MockTensor:
    """Stands for a tensor of this dtype in `warmup`."""

    def __init__(self, dtype: Any, shape: Sequence[int] = (1,)) -> None:
        self.dtype, self.shape = dtype, shape

    @staticmethod
    def wrap_dtype(argument: Any) -> Any:
        is_torch_dtype = type(argument).__name__ == "dtype" and type(argument).__module__ == "torch"
        return MockTensor(argument) if is_torch_dtype else argument

    def stride(self) -> tuple[int, ...]:
        return tuple(math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))

    def element_size(self) -> int:
        return self.dtype.itemsize

    @staticmethod
    def data_ptr() -> int:
        return 0

    ptr_range = data_ptr


@dataclasses.dataclass
class TensorDescriptor:
    """Made on the host; the kernel gets a tl.tensor_descriptor."""

    base: Any
    shape: Sequence[int]
    strides: Sequence[int]
    block_shape: Sequence[int]
    padding: str = "zero"
    round_f32_to_tf32: bool = False

    def __post_init__(self) -> None:
        if strict_gpu() and (cause := self._why_cuda_refuses()):
            raise AssertionError(f"a TensorDescriptor's {cause}")

    def _why_cuda_refuses(self) -> str | None:
        if not 0 < len(self.shape) == len(self.strides) == len(self.block_shape) <= 5:
            return "shape, strides and block_shape must have one rank, of 1 to 5"
        if type(self.base).__name__ not in ("FakeTensor", "FunctionalTensor") and self.base.data_ptr() % 16:
            return "base must be 16-byte aligned"
        if any(stride * self.base.element_size() % 16 for stride in self.strides[:-1]):
            return f"strides must be 16-byte aligned, and are {list(self.strides)} elements"
        if self.strides[-1] != 1:
            return "last dimension must be contiguous"
        if not all(map(is_power_of_two, self.block_shape)):
            return f"block_shape must be powers of 2, and is {list(self.block_shape)}"
        return None if all(length > 0 for length in self.shape) else "shape must be positive"

    @staticmethod
    def from_tensor(
        tensor: Any, block_shape: Sequence[int], padding: str = "zero", round_f32_to_tf32: bool = False
    ) -> "TensorDescriptor":
        return TensorDescriptor(tensor, tensor.shape, tensor.stride(), block_shape, padding, round_f32_to_tf32)
