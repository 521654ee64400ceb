"""What the operators share in looking at their arguments."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from lowland.device import shim
from lowland.device.tensors import backing
from lowland.errors import ArgumentError
from lowland.tracers import is_traced

Lengths = Sequence[int] | Tensor | None

FLOATS = frozenset((torch.float16, torch.bfloat16, torch.float32))


def not_built(what: str) -> NotImplementedError:
    return NotImplementedError(f"{what} is not supported")


def check_floats(**tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        if tensor.dtype not in FLOATS:
            raise ArgumentError(f"{name} is {tensor.dtype}; expected float16, bfloat16 or float32")


def check_shape(name: str, tensor: Tensor | None, *shape: int) -> None:
    if tensor is not None and tensor.shape != shape:
        raise ArgumentError(f"{name} has shape {list(tensor.shape)}; expected {list(shape)}")


def check_like(name: str, tensor: Tensor | None, model: Tensor) -> None:
    """That it is a float of the model's shape."""
    if tensor is not None:
        check_floats(**{name: tensor})
        check_shape(name, tensor, *model.shape)


def check_axes(name: str, tensor: Tensor, *counts: int) -> None:
    if tensor.dim() not in counts:
        raise ArgumentError(f"{name} has shape {list(tensor.shape)}; expected {' or '.join(map(str, counts))} axes")


def check_indices(name: str, tensor: Tensor, *counts: int) -> None:
    """Of its dtype and, if `counts` are given, its number of axes."""
    if tensor.dtype not in (torch.int32, torch.int64):
        raise ArgumentError(f"{name} is {tensor.dtype}; expected int32 or int64")
    if counts:
        check_axes(name, tensor, *counts)


def check_range(name: str, indices: Tensor, first: int, stop: int) -> None:
    """PyTorch would count a negative index from the end, and on a GPU lose its context over a large one."""
    if is_traced(indices):
        return _check_traced_range(name, indices, first, stop)

    def refuse(stray: int, _: Tensor) -> None:
        raise ArgumentError(f"{name} holds {stray}; expected {first} to {stop - 1}")

    if_outside(indices, first, stop, refuse)


def if_outside(
    indices: Tensor, first: int, stop: int, report: Callable[[int, Tensor], None], is_fatal: bool = True
) -> None:
    """Reports a value that is not in the range, with the indices. On a GPU this waits for the tensor.

    In a graph each replay does so. A GPU then fails an assertion instead, if the value `is_fatal`.
    """
    if not indices.numel():
        return
    if shim.is_capturing() and shim.is_npu(indices):
        kept = shim.weak_tensor(indices)
        explain = functools.partial(if_outside, kept, first, stop, report)
        return shim.capture_range_check(indices, first, min(stop - 1, 2**63 - 1), explain, not is_fatal)
    values = backing(indices)
    if values.is_cuda and torch.cuda.is_current_stream_capturing():
        return torch._assert_async(_is_within(values, first, stop))
    least, most = torch.stack(values.aminmax()).tolist() if values.is_cuda else map(int, values.aminmax())
    if least < first or most >= stop:
        report(least if least < first else most, indices)


def _is_within(indices: Tensor, first: int, stop: int) -> Tensor:
    wide = indices.long()
    return ((wide >= first) & (wide <= stop - 1)).all()


def _check_traced_range(name: str, indices: Tensor, first: int, stop: int) -> None:
    """The check becomes part of the graph."""
    while not torch.compiler.is_dynamo_compiling() and torch._C._functorch.is_batchedtensor(indices):
        indices = torch._C._functorch.get_unwrapped(indices)
    torch._assert_async(_is_within(indices, first, stop), f"{name} holds a value that is out of range")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in choices:
        raise ArgumentError(f"{name} is {value!r}; expected one of {', '.join(map(str, choices))}")


def check_is_writable(name: str, tensor: Tensor) -> None:
    if 0 in (strides := tensor.stride()) and tensor.numel():
        if any(length > 1 and not stride for length, stride in zip(tensor.shape, strides, strict=True)):
            raise ArgumentError(f"{name} is written to, but several of its elements share a single memory location")


def prepare_to_write(name: str, tensor: Tensor) -> None:
    """What PyTorch does for its own operators in place, and cannot for a kernel."""
    check_is_writable(name, tensor)
    torch.autograd.graph.increment_version(tensor)  # another operator may have saved it for a backward pass


def listed(lengths: Lengths) -> list[int]:
    return lengths.tolist() if isinstance(lengths, Tensor) else list(lengths or ())


def with_dense_rows(tensor: Tensor) -> Tensor:
    """Kernels take any strides but the last."""
    return tensor if tensor.stride(-1) == 1 else tensor.contiguous()


def dense(tensor: Tensor) -> Tensor:
    """For a kernel. The gradients that autograd hands on may be broadcast, or lazily negated."""
    return tensor.resolve_neg().contiguous()


def padded(length: int) -> int:
    """A tile's length. Powers of two let nearby lengths share a compiled kernel."""
    return 1 << max(length - 1, 1).bit_length()
