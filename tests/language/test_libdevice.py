"""libdevice against PyTorch's fp64."""

import math
from fractions import Fraction

import pytest
import torch
import triton.language as tl
from triton.language.extra import libdevice

EDGES = [0.0, -0.0, 1.0, -1.0, 2.0, math.inf, -math.inf, math.nan]


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 4e-6), (torch.float64, 1e-12)])
@pytest.mark.parametrize(
    ("name", "reference", "low", "high"),
    [
        ("erfinv", torch.erfinv, -0.9999, 0.9999),
        ("normcdfinv", torch.special.ndtri, 1e-6, 0.499),
        ("erfcx", torch.special.erfcx, -5, 40),
        ("cyl_bessel_i0", lambda x: torch.special.i0(x).where(~x.isinf(), math.inf), -40, 40),
        ("cyl_bessel_i1", lambda x: torch.special.i1(x).where(~x.isinf(), x), -40, 40),
    ],
)
def test_special_functions(check, name, reference, low, high, dtype, tolerance):
    x = torch.cat([torch.linspace(low, high, 500, dtype=dtype), torch.tensor(EDGES, dtype=dtype)])
    check(getattr(libdevice, name), x, want=reference(x.double()).to(dtype), rtol=tolerance, atol=1e-30)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
@pytest.mark.parametrize("name", ["nextafter", "copysign", "atan2", "hypot"])
def test_every_pair_of_edges(check, name, dtype):
    x = torch.tensor(EDGES, dtype=dtype)
    exact = {"rtol": 0, "atol": 0} if name in ("nextafter", "copysign") else {}
    check(getattr(libdevice, name), x[:, None], x, want=getattr(torch, name)(x[:, None], x), **exact)


def test_ldexp_reaches_past_the_exponent_range(check):
    x, n = [1.5, 1e300, 5e-324, 3.0], [10, -2000, 2090, -1075]
    want = torch.tensor(list(map(math.ldexp, x, n)), dtype=torch.float64)
    check(libdevice.ldexp, torch.tensor(x, dtype=torch.float64), torch.tensor(n), want=want, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_bit_counts(check, dtype):
    width = 8 * dtype.itemsize
    x = torch.cat([torch.tensor([0, -1, 1]), torch.randint(-(1 << 31), 1 << 31, (20,)) << torch.arange(20)]).to(dtype)
    texts = [format(value % (1 << width), f"0{width}b") for value in x.tolist()]
    want = [[[t.count("1"), (t + "1").index("1")], [t[::-1].find("1") + 1, t[::-1][-8:].count("1")]] for t in texts]

    def counts(x):
        popc, clz, ffs, brev = libdevice.popc, libdevice.clz, libdevice.ffs, libdevice.brev
        return tl.join(tl.join(popc(x), ffs(x)), tl.join(clz(x), popc(brev(x) & 255)))

    check(counts, x, want=torch.tensor(want, dtype=torch.int32))


def test_directed_division_brackets_the_quotient(check):
    def gap_is_one_step(x):
        down, up = libdevice.div_rd(x, 3.0), libdevice.div_ru(x, 3.0)
        return (libdevice.nextafter(down, math.inf) == up) & (libdevice.div_rz(x, 3.0) == tl.where(x < 0, up, down))

    check(gap_is_one_step, torch.tensor([1.0, -1.0, 10.0, -7.0]), want=torch.ones(4, dtype=torch.bool))


def test_a_librarys_own_wrapper_of_a_libdevice_symbol(check):
    @tl.core.extern
    def tangent(x, _semantic=None):
        symbols = {(tl.float32,): ("__nv_tanf", tl.float32)}
        return tl.core.extern_elementwise("", "", [_semantic.to_tensor(x)], symbols, is_pure=True, _semantic=_semantic)

    x = torch.randn(5)
    check(tangent, x, want=x.tan())


def rounded(exact, mode):
    """A Fraction as fp32."""
    nearest = torch.tensor(float(exact))
    around = [nearest.nextafter(torch.tensor(end)).item() for end in (-math.inf, math.inf)] + [nearest.item()]
    if mode == "rd" or (mode == "rz" and exact > 0):
        return max(each for each in around if each <= exact)
    return min(each for each in around if each >= exact)


@pytest.mark.parametrize("mode", ["rz", "rd", "ru"])
def test_directed_sums_round_the_exact_value(check, mode):
    add, sub, fma, convert = (getattr(libdevice, f"{name}_{mode}") for name in ("add", "sub", "fma", "ll2float"))
    a, b, c = torch.randn(3, 200) * 2.0 ** torch.randint(-60, 60, (3, 200))
    n = torch.tensor([sign * (1 << bit) + step for bit in range(13, 63) for sign in (1, -1) for step in (1, -1)])
    rows = [[*map(Fraction, row)] for row in zip(a.tolist(), b.tolist(), c.tolist(), n.tolist(), strict=True)]
    want = [[rounded(each, mode) for each in (a + b, a * b + c, a - b, n)] for a, b, c, n in rows]

    def function(a, b, c, n):
        return tl.join(tl.join(add(a, b), sub(a, b)), tl.join(fma(a, b, c), convert(n))).reshape(200, 4)

    check(function, a, b, c, n, want=torch.tensor(want), rtol=0, atol=0)
    x = torch.tensor([1.0, 0.0])
    check(lambda x: 1 / sub(x, x), x, want=[-math.inf if mode == "rd" else math.inf] * 2)
    check(lambda n: 1 / convert(n), torch.tensor([0]), want=[math.inf])


def test_ascends_unsigned_functions(check):
    x = torch.tensor([-1, 6], dtype=torch.int32)
    check(lambda x: libdevice.uhadd(x, 1).to(tl.int64), x, want=[2**31, 3])


@pytest.mark.parametrize("name", ["jn", "yn"])
def test_bessel_functions_of_any_order(name, check):
    import mpmath

    order = torch.tensor([0, 1, 2, 5, 30, 30, 7, 100], dtype=torch.int32)
    x = torch.tensor([0.5, 3, 0.01, 5, 2, 80, 7.5, 90], dtype=torch.float64)
    exact = mpmath.besselj if name == "jn" else mpmath.bessely
    want = torch.tensor([float(exact(n, at)) for n, at in zip(order.tolist(), x.tolist(), strict=True)], dtype=x.dtype)
    check(getattr(libdevice, name), order, x, want=want, rtol=1e-11, atol=0)


@pytest.mark.parametrize(("mode", "steps"), [("rz", [0, 0, 0]), ("rd", [0, -2, 0]), ("ru", [2, 0, 0])])
def test_large_integers_round_to_fp64_in_any_direction(mode, steps, check):
    x = torch.tensor([2**53 + 1, -(2**53) - 1, 5])
    want = torch.tensor([2**53, -(2**53), 5], dtype=torch.float64) + torch.tensor(steps)
    check(getattr(libdevice, f"ll2double_{mode}"), x, want=want, rtol=0, atol=0)
