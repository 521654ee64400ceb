"""Counter-based random numbers: Philox 4x32 and 4x64 (Salmon et al., 2011), with Triton's bits."""

from typing import Any

from lowland.language import math
from lowland.language.dtypes import get_int_dtype, uint32, uint64
from lowland.language.elementwise import maximum, where
from lowland.language.shapes import full, zeros_like
from lowland.language.values import Alternatives, builtin, static_int, tensor, to_tensor

N_ROUNDS_DEFAULT = 10
Four = tuple[tensor, ...]

# By word size: the two multipliers, then what each round adds to the two keys.
_PHILOX = {
    uint32: (0xD2511F53, 0xCD9E8D57, 0x9E3779B9, 0xBB67AE85),
    uint64: (0xD2E7470EE14C6C93, 0xCA5A826395121157, 0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B),
}
# The largest fp32 that keeps the largest signed word below 1.
_TO_UNIT = {32: 4.6566127342e-10, 64: 1.0842020432385337e-19}


@builtin
def philox_impl(
    c0: tensor, c1: tensor, c2: tensor, c3: tensor, k0: Any, k1: Any, n_rounds: int = N_ROUNDS_DEFAULT
) -> Four:
    if c0.dtype not in _PHILOX:
        raise TypeError(f"Philox counters are uint32 or uint64, not {c0.dtype}")
    first, second, bump0, bump1 = (full((), number, c0.dtype) for number in _PHILOX[c0.dtype])
    for _ in range(static_int(n_rounds, "n_rounds")):
        c0, c1, c2, c3 = math.umulhi(second, c2) ^ c1 ^ k0, second * c2, math.umulhi(first, c0) ^ c3 ^ k1, first * c0
        k0, k1 = k0 + bump0, k1 + bump1
    return c0, c1, c2, c3


@builtin
def philox(seed: Any, c0: Any, c1: Any, c2: Any, c3: Any, n_rounds: int = N_ROUNDS_DEFAULT) -> Four:
    seed = to_tensor(seed)
    if not seed.dtype.is_int():
        raise TypeError(f"a seed must be an integer, not {seed.dtype}")
    seed = seed.to(uint64)
    word = get_int_dtype(to_tensor(c0).dtype.primitive_bitwidth, signed=False)
    c0, c1, c2, c3 = (to_tensor(counter).to(word, bitcast=True) for counter in (c0, c1, c2, c3))
    upper = (seed >> 32).to(word) if word is uint32 else zeros_like(seed)
    return philox_impl(c0, c1, c2, c3, seed.to(word), upper, n_rounds)


@builtin
def randint4x(seed: Any, offset: Any, n_rounds: int = N_ROUNDS_DEFAULT) -> Four:
    offset = to_tensor(offset)
    lower = offset.to(uint32)
    zero = zeros_like(lower)
    upper = (offset >> 32).to(uint32) if offset.dtype.primitive_bitwidth > 32 else zero
    return Alternatives(philox(seed, lower, upper, zero, zero, n_rounds))


@builtin
def randint(seed: Any, offset: Any, n_rounds: int = N_ROUNDS_DEFAULT) -> tensor:
    return randint4x(seed, offset, n_rounds)[0]


@builtin
def uint_to_uniform_float(x: tensor) -> tensor:
    """From random bits to fp32 in [0, 1)."""
    if not x.dtype.is_int() or x.dtype.int_bitwidth not in _TO_UNIT:
        raise TypeError(f"expected integers of 32 or 64 bits, not {x.dtype}")
    signed = x.to(get_int_dtype(x.dtype.int_bitwidth, signed=True), bitcast=True)
    return where(signed < 0, ~signed, signed) * _TO_UNIT[x.dtype.int_bitwidth]


@builtin
def rand4x(seed: Any, offsets: Any, n_rounds: int = N_ROUNDS_DEFAULT) -> Four:
    return Alternatives(map(uint_to_uniform_float, randint4x(seed, offsets, n_rounds)))


@builtin
def rand(seed: Any, offset: Any, n_rounds: int = N_ROUNDS_DEFAULT) -> tensor:
    return uint_to_uniform_float(randint(seed, offset, n_rounds))


@builtin
def pair_uniform_to_normal(u1: tensor, u2: tensor) -> tuple[tensor, tensor]:
    """The Box-Muller transform."""
    radius = math.sqrt(-2.0 * math.log(maximum(1.0e-7, u1)))
    angle = 6.283185307179586 * u2
    return radius * math.cos(angle), radius * math.sin(angle)


@builtin
def randn4x(seed: Any, offset: Any, n_rounds: int = N_ROUNDS_DEFAULT) -> Four:
    uniform = rand4x(seed, offset, n_rounds)
    return Alternatives(pair_uniform_to_normal(*uniform[:2]) + pair_uniform_to_normal(*uniform[2:]))


@builtin
def randn(seed: Any, offset: Any, n_rounds: int = N_ROUNDS_DEFAULT) -> tensor:
    return randn4x(seed, offset, n_rounds)[0]
