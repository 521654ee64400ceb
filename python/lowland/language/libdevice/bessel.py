"""Bessel functions of a whole order, by their recurrence. A negative order gives NaN, as in CUDA."""

import math
from collections.abc import Callable
from typing import Any

from lowland.language import reductions
from lowland.language.dtypes import float64, int32
from lowland.language.elementwise import maximum, minimum, where
from lowland.language.libdevice.bits import floats
from lowland.language.math import sqrt
from lowland.language.shapes import broadcast, zeros_like
from lowland.language.values import build, builtin, emit, tensor

Pair = tuple[tensor, tensor]


def _repeat(bounds: tuple[Any, Any, int], step: Callable[[tensor, tensor, tensor], Pair], *start: tensor) -> Pair:
    variables = [emit("var", each) for each in start]
    for variable, value in zip(variables, start, strict=True):
        emit("set", variable, value)
    counter = tensor(emit("for", *bounds).handle)
    for variable, value in zip(variables, step(counter, *(build("get", each) for each in variables)), strict=True):
        emit("set", variable, value)
    emit("end")
    return build("get", variables[0]), build("get", variables[1])


def _upwards(kind: str, order: tensor, x: tensor) -> tensor:
    """From the orders 0 and 1. It is stable for Y, and for J while the order is at most x."""

    def step(k: tensor, value: tensor, following: tensor) -> Pair:
        next_one = where(abs(following) == math.inf, following, 2 * (k + 1).to(float64) / x * following - value)
        return where(k < order, following, value), where(k < order, next_one, following)

    return _repeat((0, reductions.max(order), 1), step, *(build("math", kind + first, (x,)) for first in "01"))[0]


def _operands(name: str, order: Any, x: Any) -> Pair:
    order, x = broadcast(order, *floats(name, x))
    return order.to(int32), x


@builtin
def yn(order: Any, x: Any) -> tensor:
    order, x = _operands("yn", order, x)
    return where(order < 0, math.nan, _upwards("y", order, x.to(float64))).to(x.dtype)


@builtin
def jn(order: Any, x: Any) -> tensor:
    order, x = _operands("jn", order, x)
    size = abs(x).to(float64)
    stable = minimum(order.to(float64), size).to(int32)

    # Above x, each order's ratio to the one below comes from a continued fraction that starts well above.
    def step(k: tensor, ratio: tensor, product: tensor) -> Pair:
        ratio = size / (2 * k.to(float64) - size * ratio)
        return ratio, where((k > stable) & (k <= order), product * ratio, product)

    highest = maximum(reductions.max(order), 0)
    start = highest + 20 + sqrt(160 * highest.to(float64)).to(int32)
    product = _repeat((start, 0, -1), step, zeros_like(size), zeros_like(size) + 1)[1]
    value = _upwards("j", stable, size) * product
    return where((order < 0) | (x != x), math.nan, where((x < 0) & (order % 2 == 1), -value, value)).to(x.dtype)
