"""Special functions that C's maths library lacks. They take fp32 or fp64."""

import math

from lowland.language.dtypes import float64
from lowland.language.elementwise import maximum, where
from lowland.language.math import exp, log, maths_function, rsqrt, sqrt
from lowland.language.values import tensor

erf, erfc = maths_function("erf"), maths_function("erfc")
_HALF_ROOT_PI = math.sqrt(math.pi) / 2


def _polynomial(x: tensor, coefficients: list[float]) -> tensor:
    """The constant term comes first."""
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


def _solve_erf(value: tensor, complement: tensor) -> tensor:
    """The x >= 0 whose erf is `value` and whose erfc is `complement`. Each is used where it is the more exact."""
    # Winitzki's approximation is good to two digits, and each of Newton's steps doubles that.
    logarithm = log(complement * (1 + value))
    middle = 2 / (math.pi * 0.147) + logarithm / 2
    x = sqrt(maximum(sqrt(middle * middle - logarithm / 0.147) - middle, 0))
    for _ in range(3 if value.dtype is float64 else 2):
        log_tail = log(erfc(x))
        far = (log_tail - log(complement)) * exp(log_tail + x * x)
        near = (value - erf(x)) * exp(x * x)
        x = x + _HALF_ROOT_PI * where(value < 0.5, near, far)
    return where(complement > 0, x, where(complement == 0, math.inf, math.nan))


def erfinv(y: tensor) -> tensor:
    x = _solve_erf(abs(y), 1 - abs(y))
    return where(y == 0, y, where(y < 0, -x, x))


def erfcinv(q: tensor) -> tensor:
    x = _solve_erf(abs(1 - q), where(q > 1, 2 - q, q))
    return where(q > 1, -x, x)


def normcdf(x: tensor) -> tensor:
    return (erfc(x.to(float64) * -math.sqrt(0.5)) / 2).to(x.dtype)


def normcdfinv(p: tensor) -> tensor:
    return erfcinv(2 * p) * -math.sqrt(2)


def erfcx(x: tensor) -> tensor:
    wide = x.to(float64)
    series = [math.prod(range(1, 2 * k, 2)) / (-2) ** k for k in range(12)]
    far = _polynomial(1 / (wide * wide), series) / (wide * math.sqrt(math.pi))
    return where(wide > 12, far, exp(wide * wide) * erfc(wide)).to(x.dtype)


def _modified_bessel(order: int, x: tensor) -> tensor:
    """At |x|: the power series near zero, and the asymptotic one beyond."""
    size = abs(x)
    limit, power_terms, asymptotic_terms = (20, 38, 24) if x.dtype is float64 else (10, 20, 10)
    powers = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(power_terms)]
    near = _polynomial(size * size / 4, powers) * (size / 2 if order else 1)
    terms = [1.0]
    for k in range(1, asymptotic_terms):
        terms.append(terms[-1] * ((2 * k - 1) ** 2 - 4 * order**2) / (8 * k))
    root = exp(size / 2)  # exp(size) would overflow before the result does
    far = _polynomial(1 / size, terms) * rsqrt(2 * math.pi * size) * root * root
    return where(size <= limit, near, where(size == math.inf, size, far))


def cyl_bessel_i0(x: tensor) -> tensor:
    return _modified_bessel(0, x)


def cyl_bessel_i1(x: tensor) -> tensor:
    value = _modified_bessel(1, x)
    return where(x < 0, -value, value)
