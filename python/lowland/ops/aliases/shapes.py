"""Copies in another shape or dtype, and selections. They take any dtype, and raise what PyTorch raises."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lowland.errors import ArgumentError
from lowland.ops.arguments import check_indices, check_is_writable, check_range, check_shape, not_built
from lowland.ops.declaration import operator
from lowland.ops.dtype_codes import DtypeCode, name_of


def _copied(view: Tensor, out: Tensor | None = None) -> Tensor:
    return view.clone(memory_format=torch.contiguous_format) if out is None else out.resize_(view.shape).copy_(view)


def _check_each_axis(x: Tensor, **lists: Sequence[int]) -> None:
    for name, values in lists.items():
        if len(values) != x.dim():
            raise ArgumentError(f"{name} is {list(values)}; expected a number for each of {x.dim()} axes")


@operator(schema=None)
def npu_dtype_cast(self: Tensor, dtype: int | torch.dtype, input_dtype: DtypeCode = None) -> Tensor:
    name = name_of(dtype, "dtype")
    if not isinstance(target := getattr(torch, name, None), torch.dtype) or name.startswith(("int4", "float4")):
        raise not_built(f"a cast to {name}")
    if input_dtype is not None and name_of(input_dtype, "input_dtype") != name_of(self.dtype, "self"):
        raise not_built(f"a cast from {name_of(input_dtype, 'input_dtype')}")
    return self.to(target, copy=True)


@operator(schema=None, writes="out")
def npu_transpose(
    self: Tensor, perm: Sequence[int], require_contiguous: bool = True, *, out: Tensor | None = None
) -> Tensor:
    return _copied(self.permute(*perm), out)


@operator(schema=None, writes="out")
def npu_reshape(self: Tensor, shape: Sequence[int], can_refresh: bool = False, *, out: Tensor | None = None) -> Tensor:
    return _copied(self.reshape(shape), out)


@operator(schema=None, writes="out")
def npu_broadcast(self: Tensor, size: Sequence[int], *, out: Tensor | None = None) -> Tensor:
    return _copied(self.expand(size), out)


@operator()
def npu_confusion_transpose(self: Tensor, perm: Sequence[int], shape: Sequence[int], transpose_first: bool) -> Tensor:
    """A permutation and a reshaping, in either order."""
    return _copied(self.permute(*perm)).view(shape) if transpose_first else _copied(self.reshape(shape).permute(*perm))


@operator()
def npu_confusion_transpose_backward(
    grad: Tensor, perm: Sequence[int], shape: Sequence[int], transpose_first: bool
) -> Tensor:
    """`shape` is the input's, and `transpose_first` the opposite of the forward pass's."""
    back = [list(perm).index(axis) for axis in range(len(perm))]
    return npu_confusion_transpose(
        grad, back, shape if transpose_first else [shape[at] for at in perm], transpose_first
    )


@operator(schema=None, writes="out")
def npu_slice(self: Tensor, offsets: Sequence[int], size: Sequence[int], *, out: Tensor | None = None) -> Tensor:
    """A size of -1 takes the rest of its axis."""
    _check_each_axis(self, offsets=offsets, size=size)
    for axis, (first, length) in enumerate(zip(offsets, size, strict=True)):
        self = self.narrow(axis, first, self.shape[axis] - first if length == -1 else length)
    return _copied(self, out)


@operator(
    schema=None, writes="out", unbuilt={"int?": "begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask"}
)
def npu_indexing(
    self: Tensor, begin: Sequence[int], end: Sequence[int], strides: Sequence[int], *, out: Tensor | None = None
) -> Tensor:
    _check_each_axis(self, begin=begin, end=end, strides=strides)
    return _copied(self[tuple(map(slice, begin, end, strides))], out)


@operator()
def npu_pad(input: Tensor, paddings: Sequence[int]) -> Tensor:
    """With zeros. `paddings` has a pair for each axis, from the first."""
    if len(paddings) != 2 * input.dim():
        raise ArgumentError(f"paddings is {list(paddings)}; expected a pair for each of {input.dim()} axes")
    return torch.constant_pad_nd(
        input, [paddings[2 * axis + end] for axis in range(input.dim())[::-1] for end in (0, 1)]
    )


@operator()
def npu_one_hot(
    self: Tensor, num_classes: int = -1, depth: int = 1, on_value: float = 1.0, off_value: float = 0.0
) -> Tensor:
    """In float32, with a new axis of `depth` at the place `num_classes`. Other indices give only `off_value`."""
    check_indices("self", self)
    is_on = self[..., None] == torch.arange(depth, device=self.device)
    return _copied(torch.where(is_on, float(on_value), float(off_value)).float().movedim(-1, num_classes))


@operator()
def npu_max(self: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    values, indices = self.max(dim, keepdim)
    return values, indices.int()


@operator()
def npu_min(self: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    values, indices = self.min(dim, keepdim)
    return values, indices.int()


@operator()
def npu_sort_v2(self: Tensor, dim: int = -1, descending: bool = False) -> Tensor:
    return self.sort(dim, descending).values


@operator()
def npu_gather_sparse_index(input: Tensor, index: Tensor) -> Tensor:
    """`input[index]`."""
    check_indices("index", index)
    check_range("index", index, 0, input.shape[0])
    return input[index]


@operator(writes="self", schema={"return": "Tensor(a!)"})
def scatter_update_(self: Tensor, indices: Tensor, updates: Tensor, axis: int) -> Tensor:
    """Writes each batch entry of `updates` along `axis`, from its own index on, as into a dense KV cache."""
    if not -self.dim() < axis < self.dim() or not axis or updates.dim() != self.dim() or updates.dtype != self.dtype:
        raise ArgumentError(f"axis is {axis}; expected one after the first, and updates of self's rank and dtype")
    target, source = self.movedim(axis, 1), updates.movedim(axis, 1)
    batch, length = source.shape[:2]
    check_indices("indices", indices)
    check_shape("indices", indices, batch)
    if batch > self.shape[0] or source.shape[2:] != target.shape[2:]:
        raise ArgumentError(f"updates of shape {list(updates.shape)} do not fit {list(self.shape)}")
    check_range("indices", indices, 0, target.shape[1] - length + 1)
    check_is_writable("self", self)
    rows, steps = (torch.arange(count, device=self.device) for count in (batch, length))
    target.index_put_((rows[:, None], indices[:, None] + steps), source)
    return self


@operator()
def scatter_update(self: Tensor, indices: Tensor, updates: Tensor, axis: int) -> Tensor:
    return scatter_update_(self.clone(), indices, updates, axis)


@operator(schema=None, writes="self")
def one_(self: Tensor) -> Tensor:
    return self.fill_(1)
