"""Reads the address, type and device of a DLPack tensor."""

import ctypes
import math
from typing import Any

from lowland.language.dtypes import named_dtype

_DEVICES = {1: "cpu", 2: "cuda", 3: "cpu", 12: "npu", 13: "cuda"}
_KINDS = {0: "int{}", 1: "uint{}", 2: "fp{}", 4: "bf{}", 6: "bool", 10: "fp8e4nv", 12: "fp8e5"}


class _Tensor(ctypes.Structure):
    """DLTensor, which starts a DLManagedTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def read(array: Any) -> tuple[int, Any, str, object]:
    """The last item is the capsule, which keeps the memory alive and, being unconsumed, releases it when dropped."""
    capsule = array.__dlpack__()
    tensor = _Tensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    element = named_dtype(_KINDS.get(tensor.code, "?").format(tensor.bits))
    if element is None or tensor.lanes != 1 or tensor.device_type not in _DEVICES:
        raise TypeError(
            f"kernels cannot take a DLPack tensor of type code {tensor.code}, {tensor.bits} bits, "
            f"on device type {tensor.device_type}"
        )
    return (
        (tensor.data or 0) + tensor.byte_offset,
        element,
        f"{_DEVICES[tensor.device_type]}:{tensor.device_id}",
        capsule,
    )


def layout(capsule: object) -> tuple[int, list[int], list[int]]:
    """The bytes of an element, the shape, and the strides in elements."""
    tensor = _Tensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    shape = tensor.shape[: tensor.ndim]
    dense = [math.prod(shape[axis + 1 :]) for axis in range(tensor.ndim)]
    return tensor.bits // 8, shape, tensor.strides[: tensor.ndim] if tensor.strides else dense
