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
    label: str

    def __call__(cls, *arguments: Any, device: Any = None) -> torch.Tensor:
        return torch.empty(0, dtype=cls.dtype, device=cls.label if device is None else device).new(*arguments)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch.Tensor) and value.device.type == cls.label and value.dtype is cls.dtype


def tensor_types(label: str) -> dict[str, type]:
    """`Tensor.type` reads the device and dtype from the class's name."""
    return {
        f"{name}Tensor": _TensorType(f"torch.{label}.{name}Tensor", (), {"dtype": dtype, "label": label})
        for name, dtype in _DTYPES.items()
    }
