"""The inline maths functions and conversions, against float64 and PyTorch."""

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

# The bounds that docs/internals/compiler.md states, in units in the last place.
BOUNDS = {"exp": 1.5, "exp2": 1.5, "log": 1, "log2": 1.5, "sin": 2.5, "cos": 2.5, "tanh": 1.5, "erf": 1.5}
BOUNDS |= {"expm1": 2, "log1p": 2, "atan": 2, "sqrt": 0.5, "rsqrt": 1.5, "floor": 0, "ceil": 0}


def elementwise(function, x, dtype):
    @triton.jit
    def kernel(x, out, n, FUNCTION: tl.constexpr):
        i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
        tl.store(out + i, FUNCTION(tl.load(x + i, i < n)), i < n)

    out = torch.empty(x.shape, dtype=dtype)
    kernel[(triton.cdiv(len(x), 1024),)](x, out, len(x), function)
    return out


@triton.jit
def unchanged(x):
    return x


def every_kind_of_float(step):
    """A sweep of all bit patterns, with the edges where an implementation changes course."""
    edges = [0.0, np.inf, np.nan, 1e-45, 1.0, 0.625, 4.0, 88.72283, 88.72284, 103.97, 128.0, 149.5, 2.0**18, 3.4e38]
    edges += [turns * np.pi / 2 for turns in range(1, 2000)]
    swept = np.arange(0, 2**32, step, dtype=np.int64).astype(np.uint32).view(np.float32)
    return torch.from_numpy(np.concatenate([np.float32(edges), -np.float32(edges), swept]))


def worst_error(name, x):
    got, want = elementwise(getattr(tl.extra.libdevice, name), x, torch.float32), getattr(torch, name)(x.double())
    finite = want.float().isfinite()
    torch.testing.assert_close(got[~finite], want.float()[~finite], equal_nan=True)
    assert torch.equal(got[want == 0].signbit(), want[want == 0].signbit())
    last_place = 2.0 ** (torch.frexp(want[finite]).exponent - 24).clamp(min=-149).double()
    return ((got[finite] - want[finite]).abs() / last_place).max().item()


@pytest.mark.parametrize("name", BOUNDS)
def test_error_is_within_its_bound(name, isa):
    assert worst_error(name, every_kind_of_float(4099)) <= BOUNDS[name]


@pytest.mark.parametrize(
    "name, dtype",
    [("tan", torch.float32), ("asinh", torch.float32), ("exp", torch.float64), ("log", torch.float64)],
)
def test_functions_of_the_c_library(name, dtype, isa):
    x = every_kind_of_float(40009).to(dtype)
    got, want = elementwise(getattr(tl.extra.libdevice, name), x, dtype), getattr(torch, name)(x.double()).to(dtype)
    limits = torch.finfo(dtype)
    torch.testing.assert_close(got, want, rtol=5 * limits.eps, atol=limits.tiny * limits.eps, equal_nan=True)


@triton.jit
def whole_power(x):
    return tl.extra.libdevice.pow(tl.floor(x / 16), x % 16)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_whole_powers_and_their_logarithms_are_exact(dtype, isa):
    """Kernels cast these to integers, where a last place too low would lose one."""
    x = torch.tensor(
        [16 * base + power for base in range(200) for power in range(16) if base**power < 2**24], dtype=dtype
    )
    assert elementwise(whole_power, x, dtype).tolist() == [(n // 16) ** (n % 16) for n in x.long().tolist()]
    steps, functions = torch.arange(11, dtype=dtype), tl.extra.libdevice
    for function, x, want in [
        (functions.log10, 10**steps, steps),
        (functions.log2, 2**steps, steps),
        (functions.exp2, steps, 2**steps),
    ]:
        assert elementwise(function, x, dtype).tolist() == want.tolist()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_round_takes_halves_away_from_zero(dtype, isa):
    halves = torch.arange(-40, 40, dtype=dtype) + 0.5
    odd = torch.tensor([1 / torch.finfo(dtype).eps + 1, -0.0, torch.inf], dtype=dtype)
    x = torch.cat([halves, torch.nextafter(halves, torch.zeros_like(halves)), odd])
    want = (x.trunc() + (x.frac().abs() >= 0.5) * x.sign()).copysign(x)
    assert_same_numbers(elementwise(tl.extra.libdevice.round, x, dtype), want)


def assert_same_numbers(got, want):
    torch.testing.assert_close(got.double(), want.double(), rtol=0, atol=0, equal_nan=True)
    numbers = ~want.float().isnan()
    assert torch.equal(got.float().signbit()[numbers], want.float().signbit()[numbers])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2])
def test_narrow_floats_convert_as_pytorch_does(dtype, isa):
    bits = torch.int16 if dtype.itemsize == 2 else torch.int8
    every_value = torch.arange(256**dtype.itemsize).to(bits).view(dtype)
    assert_same_numbers(elementwise(unchanged, every_value, torch.float32), every_value)

    exact = every_value.float()
    wide = torch.cat([every_kind_of_float(8191), exact, (exact[1:] + exact[:-1]) / 2])
    limit = torch.finfo(dtype).max if dtype.itemsize == 1 else torch.inf  # fp8 saturates
    assert_same_numbers(elementwise(unchanged, wide, dtype), wide.clamp(-limit, limit).to(dtype))


def test_float64_rounds_once_on_its_way_to_float16(isa):
    halves = np.arange(0x7BFF, dtype=np.uint16).view(np.float16).astype(np.float64)
    middles = (halves[1:] + halves[:-1]) / 2
    x = np.concatenate([middles, np.nextafter(middles, 0), np.nextafter(middles, np.inf), [1e300, -1e-300]])
    with np.errstate(over="ignore"):
        want = torch.from_numpy(x.astype(np.float16))
    assert_same_numbers(elementwise(unchanged, torch.from_numpy(x), torch.float16), want)
