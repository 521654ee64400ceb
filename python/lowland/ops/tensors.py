"""Operators on tensors of any dtype: their storage formats, and updates by index."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lowland.device.formats import Format, format_of, set_format
from lowland.errors import ArgumentError
from lowland.ops.arguments import check_indices, check_is_writable, check_range, check_shape
from lowland.ops.declaration import operator
from lowland.ops.dtype_codes import DtypeCode


def _named_format(acl_format: int | Tensor) -> Format:
    if isinstance(acl_format, Tensor):
        return format_of(acl_format)
    if acl_format == Format.UNDEFINED or acl_format not in list(Format):
        raise ArgumentError(f"{acl_format!r} is not a storage format; see torch_npu.Format")
    return Format(acl_format)


@operator(schema={"tensor": "Tensor self", "return": "int"})
def get_npu_format(tensor: Tensor) -> Format:
    return format_of(tensor)


@operator(schema={"acl_format": "int acl_format"})
def npu_format_cast(
    self: Tensor, acl_format: int | Tensor, customize_dtype: DtypeCode = None, *, input_dtype: DtypeCode = None
) -> Tensor:
    """The same values in `acl_format`, or in another tensor's format: a copy, unless `self` has it already.

    The two dtypes size the tiles of Ascend's layouts, and there are no tiles here.
    """
    if _named_format(acl_format) == format_of(self):
        return self
    return npu_format_cast_(self.clone(memory_format=torch.contiguous_format), acl_format)


@operator(schema=None)
def npu_format_cast_(
    self: Tensor, acl_format: int | Tensor, customize_dtype: DtypeCode = None, *, input_dtype: DtypeCode = None
) -> Tensor:
    set_format(self, _named_format(acl_format))
    return self


@operator(schema=None)
def empty_with_format(
    size: Sequence[int], *, acl_format: int = Format.ND, device: Any = None, **options: Any
) -> Tensor:
    """`torch.empty`, on npu by default."""
    return npu_format_cast_(torch.empty(size, device="npu" if device is None else device, **options), acl_format)


@operator(schema=None)
def get_storage_size(self: Tensor) -> int:
    """In elements."""
    return self.untyped_storage().nbytes() // self.element_size()


@operator(schema=None)
def npu_change_data_ptr(dst: Tensor, src: Tensor, index: int) -> int:
    """Gives `dst` the memory that starts `index` elements into the storage of `src`. Its other views stay behind."""
    if dst.dtype is not src.dtype or dst.device != src.device:
        raise ArgumentError(f"dst is {dst.dtype} on {dst.device}, and src is {src.dtype} on {src.device}")
    if not dst.is_contiguous():
        raise ArgumentError("dst must be contiguous")
    if not 0 <= index <= get_storage_size(src) - dst.numel():
        raise ArgumentError(f"{dst.numel()} elements from index {index} do not lie in {get_storage_size(src)}")
    start = index * src.element_size()
    dst.data = src.new_empty(0).set_(src.untyped_storage()[start : start + dst.nbytes], 0, dst.shape, dst.stride())
    return 0


@operator(writes="self", schema={"return": "Tensor(a!)"})
def npu_scatter_nd_update_(self: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """`self[tuple(indices[i])] = updates[i]`, for every i of the leading axes."""
    check_indices("indices", indices)
    if indices.dim() < 2 or not 1 <= indices.shape[-1] <= self.dim():
        raise ArgumentError(f"indices of shape {list(indices.shape)} are not rows of indices into {list(self.shape)}")
    if updates.dtype is not self.dtype:
        raise ArgumentError(f"updates are {updates.dtype}; expected {self.dtype}")
    check_shape("updates", updates, *indices.shape[:-1], *self.shape[indices.shape[-1] :])
    columns = indices.unbind(-1)
    for axis, column in enumerate(columns):
        check_range(f"indices[..., {axis}]", column, 0, self.shape[axis])
    check_is_writable("self", self)
    self.index_put_(columns, updates)
    return self


@operator()
def npu_scatter_nd_update(self: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return npu_scatter_nd_update_(self.clone(), indices, updates)
