"""Ascend's storage formats. Memory always keeps PyTorch's layout here, so a format is only a tag on the storage."""

import enum

from torch import Tensor


class Format(enum.IntEnum):
    UNDEFINED = -1
    NCHW = 0
    NHWC = 1
    ND = 2
    NC1HWC0 = 3
    FRACTAL_Z = 4
    NC1HWC0_C04 = 12
    HWCN = 16
    NDHWC = 27
    FRACTAL_NZ = 29
    NCDHW = 30
    NDC1HWC0 = 32
    FRACTAL_Z_3D = 33
    NC = 35
    NCL = 47
    FRACTAL_NZ_C0_16 = 50
    FRACTAL_NZ_C0_32 = 51

    def __str__(self) -> str:
        return self.name


_BASE_FORMATS = (Format.NCHW, Format.NHWC, Format.ND, Format.NCDHW)
_TAG = "_lowland_npu_format"
_any_internal = False


def format_of(tensor: Tensor) -> Format:
    _check_on_npu(tensor)
    default = {4: Format.NCHW, 5: Format.NCDHW}.get(tensor.dim(), Format.ND)
    return getattr(tensor.untyped_storage(), _TAG, default)


def set_format(tensor: Tensor, target: Format) -> None:
    global _any_internal
    _check_on_npu(tensor)
    setattr(tensor.untyped_storage(), _TAG, target)
    _any_internal |= target not in _BASE_FORMATS


def is_offset_internal(tensor: Tensor) -> bool:
    """Whether this is a slice that Ascend's collectives refuse: one that starts inside a tiled storage."""
    return (
        _any_internal
        and tensor.storage_offset() > 0
        and getattr(tensor.untyped_storage(), _TAG, Format.ND) not in _BASE_FORMATS
    )


def _check_on_npu(tensor: Tensor) -> None:
    if tensor.device.type != "npu":
        raise RuntimeError(f"only npu tensors have a storage format, and this one is on {tensor.device}")
