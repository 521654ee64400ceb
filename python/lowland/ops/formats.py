"""Ascend's storage formats. Memory always keeps PyTorch's layout here, so a format is only a tag on the storage."""

import enum

import torch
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


def get_npu_format(tensor: Tensor) -> Format:
    _check_on_npu(tensor)
    default = {4: Format.NCHW, 5: Format.NCDHW}.get(tensor.dim(), Format.ND)
    return getattr(tensor.untyped_storage(), _TAG, default)


def npu_format_cast(
    self: Tensor, acl_format: int | Tensor, customize_dtype: object = None, *, input_dtype: object = None
) -> Tensor:
    """The same values in `acl_format`, or in another tensor's format: a copy, unless `self` has it already."""
    if _format_of(acl_format) == get_npu_format(self):
        return self
    return npu_format_cast_(self.clone(memory_format=torch.contiguous_format), acl_format)


def npu_format_cast_(
    self: Tensor, acl_format: int | Tensor, customize_dtype: object = None, *, input_dtype: object = None
) -> Tensor:
    global _any_internal
    _check_on_npu(self)
    target = _format_of(acl_format)
    setattr(self.untyped_storage(), _TAG, target)
    _any_internal |= target not in _BASE_FORMATS
    return self


def is_offset_internal(tensor: Tensor) -> bool:
    """Whether this is a slice that Ascend's collectives refuse: one that starts inside a tiled storage."""
    return (
        _any_internal
        and tensor.storage_offset() > 0
        and getattr(tensor.untyped_storage(), _TAG, Format.ND) not in _BASE_FORMATS
    )


def _format_of(acl_format: int | Tensor) -> Format:
    if isinstance(acl_format, Tensor):
        return get_npu_format(acl_format)
    if acl_format == Format.UNDEFINED or acl_format not in list(Format):
        raise RuntimeError(f"{acl_format!r} is not a storage format; see torch_npu.Format")
    return Format(acl_format)


def _check_on_npu(tensor: Tensor) -> None:
    if tensor.device.type != "npu":
        raise RuntimeError(f"only npu tensors have a storage format, and this one is on {tensor.device}")
