"""Inductor's library reduces with combining functions, which run an element at a time. These take their place, and are
made of the reductions that the compiler vectorises. All propagate NaN, as PyTorch does."""

from typing import Any

from lowland import language as tl
from lowland.jit import jit


@jit
def max2(values: Any, axis: Any) -> Any:
    return tl.max(values, axis, propagate_nan=tl.PropagateNan.ALL).to(values.dtype)


@jit
def min2(values: Any, axis: Any) -> Any:
    return tl.min(values, axis, propagate_nan=tl.PropagateNan.ALL).to(values.dtype)


@jit
def _with_least_index(best: Any, values: Any, indices: Any, axis: Any) -> Any:
    attains = (values == tl.expand_dims(best, axis)) | (values != values)
    return best, tl.min(tl.where(attains, indices, indices.dtype.get_int_max_value()), axis).to(indices.dtype)


@jit
def max_with_index(values: Any, indices: Any, axis: Any) -> Any:
    return _with_least_index(max2(values, axis), values, indices, axis)


@jit
def min_with_index(values: Any, indices: Any, axis: Any) -> Any:
    return _with_least_index(min2(values, axis), values, indices, axis)


@jit
def welford(means: Any, squares: Any, counts: Any, axis: Any) -> Any:
    """Joins the lanes' means and sums of squared deviations. Working from the greatest mean keeps equal ones exact."""
    is_used, count = counts > 0, tl.sum(counts, axis, keep_dims=True)
    origin = tl.max(tl.where(is_used, means, float("-inf")), axis, keep_dims=True)
    origin = tl.where(tl.abs(origin) < float("inf"), origin, 0)
    mean = origin + tl.sum(tl.where(is_used, (means - origin) * (counts / count), 0), axis, keep_dims=True)
    deviations = tl.where(is_used, squares + counts * (means - mean) * (means - mean), 0)
    return tl.sum(mean, axis), tl.sum(deviations, axis), tl.sum(count, axis)


def replace_reductions(helpers: Any) -> None:
    for function in (max2, min2, max_with_index, min_with_index, welford):
        setattr(helpers, function.__name__, function)
