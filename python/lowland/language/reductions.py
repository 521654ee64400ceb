"""Operations along an axis."""

from collections.abc import Callable
from typing import Any

from lowland.language import dtypes, math
from lowland.language.elementwise import nan_suffix
from lowland.language.session import current
from lowland.language.shapes import checked_axis, expand_dims, ravel, reshape, slice_along
from lowland.language.values import as_tuple, build, builtin, emit, method, static_int, tensor, to_tensor


def _kept(result: tensor, input: tensor, axis: int | None, keep_dims: bool) -> tensor:
    if not keep_dims:
        return result
    return reshape(result, (1,) * len(input.shape)) if axis is None else expand_dims(result, axis)


def _reduced(operation: str, input: Any, axis: int | None, keep_dims: bool, *more: Any) -> tensor:
    input = to_tensor(input)
    if axis is None:
        return _kept(build(operation, ravel(input), 0, *more), input, None, keep_dims)
    if not input.shape:
        raise ValueError("a scalar has no axis to reduce (0d block_type is forbidden)")
    return _kept(build(operation, input, static_int(axis, "an axis"), *more), input, axis, keep_dims)


@method
@builtin
def sum(input: Any, axis: int | None = None, keep_dims: bool = False, dtype: dtypes.dtype | None = None) -> tensor:
    return _reduced("sum", input, axis, keep_dims, dtype)


@method
@builtin
def xor_sum(input: Any, axis: int | None = None, keep_dims: bool = False) -> tensor:
    return _reduced("xor_sum", input, axis, keep_dims)


@method
@builtin
def reduce_or(input: Any, axis: int | None = None, keep_dims: bool = False) -> tensor:
    return _reduced("or_sum", input, axis, keep_dims)


def _extreme_functions(name: str) -> tuple[Callable[..., Any], Callable[..., tensor]]:
    def position(input: Any, axis: int | None, tie_break_left: bool = True, keep_dims: bool = False) -> tensor:
        """Ties always go to the first."""
        return _reduced("arg" + name, input, axis, keep_dims)

    def extreme(
        input: Any,
        axis: int | None = None,
        return_indices: bool = False,
        return_indices_tie_break_left: bool = True,
        keep_dims: bool = False,
        propagate_nan: Any = False,
    ) -> Any:
        value = _reduced(name + nan_suffix(propagate_nan), input, axis, keep_dims)
        if not return_indices:
            return value
        stays_wide = input.dtype.is_bf16() and current().dialect.widens_bf16
        return value if stays_wide else value.to(input.dtype), position(input, axis, keep_dims=keep_dims)

    extreme.__name__ = extreme.__qualname__ = name
    position.__name__ = position.__qualname__ = "arg" + name
    return method(builtin(extreme)), method(builtin(position))


max, argmax = _extreme_functions("max")
min, argmin = _extreme_functions("min")


def combined(
    operation: str, inputs: tuple[Any, ...], function: Callable[..., Any], *settings: int
) -> tuple[tensor, ...]:
    region = emit(operation, inputs, *settings)
    results = function(*(build("argument", region, index) for index in range(2 * len(inputs))))
    emit("yield", region, as_tuple(results))
    emit("end")
    return tuple(build("result", region, index) for index in range(len(inputs)))


@method
@builtin
def reduce(input: Any, axis: int | None, combine_fn: Callable[..., Any], keep_dims: bool = False) -> Any:
    inputs = as_tuple(input)
    if axis is None:
        results = combined("fold", tuple(map(ravel, inputs)), combine_fn, 0)
    else:
        results = combined("fold", inputs, combine_fn, static_int(axis, "an axis"))
    results = tuple(_kept(result, inputs[0], axis, keep_dims) for result in results)
    return results if isinstance(input, tuple) else results[0]


@method
@builtin
def associative_scan(input: Any, axis: int, combine_fn: Callable[..., Any], reverse: bool = False) -> Any:
    results = combined("scan", as_tuple(input), combine_fn, static_int(axis, "an axis"), bool(reverse))
    return results if isinstance(input, tuple) else results[0]


@method
@builtin
def cumsum(input: Any, axis: int = 0, reverse: bool = False, dtype: dtypes.dtype | None = None) -> tensor:
    return build("cumsum", input, static_int(axis, "an axis"), bool(reverse), dtype)


@method
@builtin
def cumprod(input: Any, axis: int = 0, reverse: bool = False, dtype: dtypes.dtype | None = None) -> tensor:
    factors = input if dtype is None else to_tensor(input).to(dtype)
    products = build("cumprod", factors, static_int(axis, "an axis"), bool(reverse))
    return products if dtype is None else products.to(dtype)


@method
@builtin
def softmax(x: Any, dim: int | None = None, keep_dims: bool = False, ieee_rounding: bool = False) -> tensor:
    axis = 0 if dim is None else dim
    weights = math.exp(x - max(x, axis, keep_dims=True))
    return weights / sum(weights, axis, keep_dims=True)


@method
@builtin
def sort(x: Any, dim: int | None = None, descending: bool = False) -> tensor:
    return build("sort", x, -1 if dim is None else static_int(dim, "an axis"), bool(descending))


@builtin
def bitonic_merge(x: Any, dim: int | None = None, descending: bool = False) -> tensor:
    return sort(x, dim, descending)


@method
@builtin
def topk(x: tensor, k: int, dim: int | None = None, descending: bool = True) -> tensor:
    axis = checked_axis(-1 if dim is None else dim, len(x.shape))
    count = static_int(k, "topk's k")
    best = slice_along(sort(x, axis, descending), axis, 0, count)
    if count == x.shape[axis] > 1 or x.dtype.primitive_bitwidth >= 32:
        return best
    return best.to(dtypes.float32 if x.dtype.is_floating() else dtypes.int32)  # as `max` does


@method
@builtin
def histogram(input: Any, num_bins: int, mask: Any = None) -> tensor:
    return build("histogram", input, static_int(num_bins, "num_bins"), mask)
