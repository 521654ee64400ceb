"""Arithmetic on floats. An approximation gives the function at its usual accuracy."""

import operator
from collections.abc import Callable

from lowland.language import libdevice, math
from lowland.language.dtypes import float32, float64
from lowland.language.elementwise import PropagateNan, maximum, minimum, where
from lowland.language.libdevice.bits import copysign, signbit
from lowland.language.ptx.registers import FLOATS, PAIRS, TYPES, packed, unpacked
from lowland.language.ptx.step import Meaning, Step
from lowland.language.values import tensor


def flushed(x: tensor) -> tensor:
    """.ftz: a subnormal becomes a zero of its sign."""
    return where(abs(x) < 2.0 ** (1 - x.dtype.exponent_bias), x * 0, x)


def saturated(x: tensor) -> tensor:
    """.sat: within [0, 1], and 0 for NaN."""
    return where(x > 0, minimum(x, 1).to(x.dtype), 0)


def rectified(x: tensor) -> tensor:
    return where(x <= 0, 0, x)


def _negated(x: tensor) -> tensor:
    return x * -1  # in Ascend's dialect -x is 0 - x


def _fused(a: tensor, b: tensor, c: tensor) -> tensor:
    if a.dtype.primitive_bitwidth >= 32:
        return math.fma(a, b, c)
    return math.fma(a.to(float64), b.to(float64), c.to(float64))  # fp32 would round a second time


def _extreme(step: Step) -> Callable[[tensor, tensor], tensor]:
    nans = PropagateNan.ALL if step.take("NaN") else PropagateNan.NONE
    mixes_signs = step.take("xorsign") and step.need(["abs"])
    is_max = step.name == "max"

    def choose(a: tensor, b: tensor) -> tensor:
        pick = maximum if is_max else minimum
        if mixes_signs:
            size = pick(abs(a), abs(b), nans)
            return where(signbit(a) ^ signbit(b), _negated(size), size)
        return where(a == b, where(signbit(a) == is_max, b, a), pick(a, b, nans))  # -0 is less than +0

    return choose


# The number of sources, and the function.
_FUNCTIONS: dict[str, tuple[int, Callable[..., tensor]]] = {
    "add": (2, operator.add),
    "sub": (2, operator.sub),
    "mul": (2, operator.mul),
    "div": (2, operator.truediv),
    "fma": (3, _fused),
    "mad": (3, _fused),
    "abs": (1, abs),
    "neg": (1, _negated),
    "copysign": (2, lambda sign, size: copysign(size, sign)),
    "rcp": (1, lambda x: 1 / x),
    "sqrt": (1, math.sqrt),
    "rsqrt": (1, math.rsqrt),
    "sin": (1, math.sin),
    "cos": (1, math.cos),
    "tanh": (1, math.tanh),
    "ex2": (1, math.exp2),
    "lg2": (1, math.log2),
}
DIRECTIONS = {"rz": "rz", "rm": "rd", "rp": "ru"}  # as libdevice spells them


def _arithmetic(step: Step) -> tensor:
    name = step.need(FLOATS | PAIRS)
    kind = (FLOATS | PAIRS)[name]
    count, function = _FUNCTIONS.get(step.name) or (2, _extreme(step))
    base = "fma" if step.name == "mad" else step.name
    if kind is float32 and f"{base}_rz" in libdevice.FUNCTIONS and (mode := step.take(*DIRECTIONS)):
        function = libdevice.FUNCTIONS[f"{base}_{DIRECTIONS[mode]}"]
    else:
        step.take("rn", "approx", "full")
    flushes, saturates, rectifies = step.take("ftz"), step.take("sat"), step.take("relu")

    def apply(*operands: tensor) -> tensor:
        result = function(*map(flushed, operands) if flushes else operands).to(kind)
        result = flushed(result) if flushes else result
        return saturated(result) if saturates else rectified(result) if rectifies else result

    lanes = [unpacked(word, kind, 2 if name in PAIRS else 1) for word in step.sources(*[TYPES[name]] * count)]
    return packed([apply(*operands) for operands in zip(*lanes, strict=True)])


MEANINGS: dict[str, Meaning] = dict.fromkeys([*_FUNCTIONS, "min", "max"], _arithmetic)
