"""Making tiles, and moving their elements about."""

from typing import Any

from lowland.language import dtypes
from lowland.language.values import (
    Alternatives,
    as_tuple,
    build,
    builtin,
    method,
    static_int,
    static_ints,
    tensor,
    to_tensor,
)


def _listed(values: tuple[Any, ...], role: str) -> tuple[int, ...]:
    """Reads f(x, 2, 3) and f(x, (2, 3)) alike."""
    return static_ints(values[0] if len(values) == 1 else values, role)


def checked_axis(axis: Any, rank: int) -> int:
    axis = static_int(axis, "an axis")
    if not -rank <= axis < rank:
        raise ValueError(f"invalid axis {axis}. Expected {-rank} <= axis < {rank}")
    return axis % rank


@builtin
def program_id(axis: int) -> tensor:
    return build("program_id", static_int(axis, "program_id's axis"))


@builtin
def num_programs(axis: int) -> tensor:
    return build("num_programs", static_int(axis, "num_programs' axis"))


@builtin
def arange(start: int, end: int) -> tensor:
    return build("arange", *static_ints((start, end), "each of arange's arguments"))


@builtin
def full(shape: Any, value: Any, dtype: dtypes.dtype) -> tensor:
    return build("full", static_ints(shape, "each length of a shape"), value, dtype)


@builtin
def zeros(shape: Any, dtype: dtypes.dtype) -> tensor:
    return full(shape, 0, dtype)


@builtin
def zeros_like(input: Any) -> tensor:
    input = to_tensor(input)
    return zeros(input.shape, input.dtype)


@builtin
def broadcast(input: Any, other: Any) -> tuple[tensor, tensor]:
    return Alternatives((build("broadcast", input, other), build("broadcast", other, input)))


@method
@builtin
def broadcast_to(input: Any, *shape: Any) -> tensor:
    return build("broadcast_to", input, _listed(shape, "each length of a shape"))


@method
@builtin
def reshape(input: Any, *shape: Any, can_reorder: bool = False) -> tensor:
    return build("reshape", input, _listed(shape, "each length of a shape"))


@method
@builtin
def view(input: Any, *shape: Any) -> tensor:
    return reshape(input, *shape)


@method
@builtin
def ravel(x: Any, can_reorder: bool = False) -> tensor:
    return reshape(x, to_tensor(x).numel)


@method
@builtin
def item(input: Any) -> tensor:
    return reshape(input, ())


@method
@builtin
def expand_dims(input: Any, axis: Any) -> tensor:
    shape = list(to_tensor(input).shape)
    axes = sorted(checked_axis(each, len(shape) + len(as_tuple(axis))) for each in as_tuple(axis))
    if len(set(axes)) != len(axes):
        raise ValueError(f"expand_dims received duplicate axes, normalized axes = {axes}")
    for each in axes:
        shape.insert(each, 1)
    return reshape(input, shape)


@method
@builtin
def unsqueeze(x: Any, dim: int) -> tensor:
    return expand_dims(x, dim)


@method
@builtin
def squeeze(x: tensor, dim: int) -> tensor:
    dim = checked_axis(dim, len(x.shape))
    return reshape(x, x.shape[:dim] + x.shape[dim + 1 :])


@method
@builtin
def permute(input: Any, *dims: Any) -> tensor:
    return build("permute", input, _listed(dims, "an axis"))


@method
@builtin
def trans(input: Any, *dims: Any) -> tensor:
    """With no axes given, swaps the last two."""
    rank = len(to_tensor(input).shape)
    if not dims and rank < 2:
        raise ValueError(f"cannot transpose a tensor of rank {rank}")
    return permute(input, *(dims or (*range(rank - 2), rank - 1, rank - 2)))


@builtin
def cat(input: Any, other: Any, can_reorder: bool = False, dim: int = 0) -> tensor:
    return build("cat", input, other, static_int(dim, "an axis"))


@builtin
def join(a: Any, b: Any) -> tensor:
    a, b = broadcast(a, b)
    return cat(expand_dims(a, -1), expand_dims(b, -1), dim=-1)


def slice_along(x: tensor, axis: int, start: int, count: int, stride: int = 1) -> tensor:
    def on_axis(value: int, others: Any) -> tuple[int, ...]:
        return (*others[:axis], value, *others[axis + 1 :])

    rank = len(x.shape)
    return build("slice", x, on_axis(start, [0] * rank), on_axis(count, x.shape), on_axis(stride, [1] * rank))


@method
@builtin
def split(a: tensor) -> tuple[tensor, tensor]:
    if a.shape[-1:] != (2,):
        raise ValueError(f"split needs a last axis of length 2, but got shape {list(a.shape)}")
    first, second = (squeeze(slice_along(a, len(a.shape) - 1, half, 1), -1) for half in (0, 1))
    return first, second


@builtin
def interleave(a: Any, b: Any) -> tensor:
    pairs = join(a, b)
    return pairs if len(pairs.shape) == 1 else reshape(pairs, *pairs.shape[:-2], 2 * pairs.shape[-2])


@method
@builtin
def flip(x: Any, dim: int | None = None) -> tensor:
    return build("flip", x, -1 if dim is None else static_int(dim, "an axis"))


@method
@builtin
def gather(src: Any, index: Any, axis: int) -> tensor:
    return build("gather", src, index, static_int(axis, "an axis"))
