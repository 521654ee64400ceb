"""What a program may pass in the place of a tensor."""

import dataclasses
from collections.abc import Sequence
from typing import Any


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

    @staticmethod
    def data_ptr() -> int:
        return 0


@dataclasses.dataclass
class TensorDescriptor:
    """Made on the host; the kernel gets a tl.tensor_descriptor."""

    base: Any
    shape: Sequence[int]
    strides: Sequence[int]
    block_shape: Sequence[int]
    padding: str = "zero"

    @staticmethod
    def from_tensor(tensor: Any, block_shape: Sequence[int], padding: str = "zero") -> "TensorDescriptor":
        return TensorDescriptor(tensor, tensor.shape, tensor.stride(), block_shape, padding)
