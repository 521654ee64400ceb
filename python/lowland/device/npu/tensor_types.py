"""The legacy classes such as `torch.npu.FloatTensor`, which serve as constructors and in `Tensor.type`."""

from typing import Any

import torch

_DTYPES = {
    "BFloat16": torch.bfloat16,
    "Bool": torch.bool,
    "Byte": torch.uint8,
    "Char": torch.int8,
    "Double": torch.float64,
    "Float": torch.float32,
    "Half": torch.float16,
    "Int": torch.int32,
    "Long": torch.int64,
    "Short": torch.int16,
}


class _TensorType(type):
    dtype: torch.dtype

    def __call__(cls, *arguments: Any, device: Any = "npu") -> torch.Tensor:
        return torch.empty(0, dtype=cls.dtype, device=device).new(*arguments)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch.Tensor) and value.device.type == "npu" and value.dtype is cls.dtype


# Tensor.type reads the device and dtype from the class's name.
TENSOR_TYPES = {
    f"{name}Tensor": _TensorType(f"torch.npu.{name}Tensor", (), {"dtype": dtype}) for name, dtype in _DTYPES.items()
}
