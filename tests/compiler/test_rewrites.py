"""The passes for speed change no result, at the edges that random kernels seldom reach."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def power(x, out, EXPONENT: tl.constexpr, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.store(out + i, libdevice.pow(tl.load(x + i), EXPONENT))


@pytest.mark.parametrize("exponent", [0.0, 1.0, 2.0, 3.0, 4.0, -1.0, 0.5, -0.5])
def test_constant_powers_keep_the_special_values(exponent):
    special = torch.tensor([0.0, -0.0, math.inf, -math.inf, math.nan, -2.0, 1e-42, 3e38])
    x = torch.cat([special, torch.rand(248, generator=torch.Generator().manual_seed(0)) * 100])
    got, want = torch.empty_like(x), torch.empty_like(x)
    assert "pow" not in power[(1,)](x, got, exponent, len(x)).asm["lowered"]
    power[(1,)](x, want, exponent, len(x), lowering="plain")
    torch.testing.assert_close(got, want, rtol=2**-22, atol=0, equal_nan=True)
    assert torch.equal(got.signbit()[~want.isnan()], want.signbit()[~want.isnan()])


@triton.jit
def softmax(x, out, cols, BLOCK: tl.constexpr):
    j = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * cols + j, j < cols, -math.inf)
    weight = tl.exp(row - tl.max(row, 0))
    tl.store(out + tl.program_id(0) * cols + j, weight / tl.sum(weight, 0), j < cols)


@pytest.mark.parametrize(("cols", "block"), [(7, 8), (100, 256), (256, 256)])
def test_a_row_does_not_depend_on_the_rows_beside_it(cols, block):
    x = torch.randn(300, cols)
    together, alone = torch.empty_like(x), torch.empty_like(x)
    softmax[(len(x),)](x, together, cols, block)
    for row in range(len(x)):
        softmax[(1,)](x[row], alone[row], cols, block)
    torch.testing.assert_close(together, x.softmax(1))
    assert torch.equal(together, alone)


@triton.jit
def column_sums(x, out, rows, cols, WIDTH: tl.constexpr):
    x += tl.program_id(1) * WIDTH
    total = tl.zeros((8, WIDTH), tl.float32)
    for start in range(0, rows, 8):
        i = start + tl.arange(0, 8)[:, None]
        total += tl.load(x + i * cols + tl.arange(0, WIDTH)[None, :], i < rows, 0.0)
    tl.store(out + tl.program_id(1) * WIDTH + tl.arange(0, WIDTH), tl.sum(total, 0))


def test_strips_stop_at_the_last_program_and_sum_alike_in_any_group():
    x = torch.randn(50, 300 * 16)
    whole = torch.zeros(x.shape[1])
    assert column_sums[(1, 300)](x, whole, *x.shape, 16).metadata.scratch > 4096 * 4  # the sums of many strips
    torch.testing.assert_close(whole, x.sum(0))
    for programs in (1, 5, 257):
        part = torch.zeros_like(whole)
        column_sums[(1, programs)](x, part, *x.shape, 16)
        assert torch.equal(part[: 16 * programs], whole[: 16 * programs]) and not part[16 * programs :].any()


@triton.jit
def scatter(values, places, out, n):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.atomic_add(out + tl.load(places + i, i < n, -70), tl.load(values + i, i < n), i < n)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int32, torch.int64])
@pytest.mark.parametrize("order", ["random", "rising"])
def test_private_sums_reach_memory_once_and_touch_nothing_else(dtype, order):
    places = torch.randint(100, 2000, (100_001,)) * 2
    places = places.sort().values if order == "rising" else places
    values, out = torch.randint(-3, 4, places.shape).to(dtype), torch.full((4200,), -0.0).to(dtype)
    with ThreadPoolExecutor(3) as pool:
        launch = scatter[(triton.cdiv(len(places), 256),)]
        list(pool.map(lambda _: launch(values, places, out, len(places)), range(6)))
    assert torch.equal(out, torch.zeros_like(out).index_add_(0, places, 6 * values))
    assert not out.is_floating_point() or out[1::2].signbit().all()


@triton.jit
def count_and_look(counts, seen_at, out, trips):
    mine = tl.program_id(0) * 64 + tl.arange(0, 64)
    for trip in range(trips):
        tl.atomic_add(counts + mine, 1)
        if trip == 30:
            tl.store(seen_at + mine, tl.load(seen_at + mine) * 2)
    tl.store(out + mine, tl.load(seen_at + mine))


def test_a_program_sees_its_own_sums_through_another_pointer():
    counts, out = torch.zeros(4 * 64, dtype=torch.int32), torch.zeros(4 * 64, dtype=torch.int32)
    count_and_look[(4,)](counts, counts, out, 100)
    assert counts.tolist() == out.tolist() == [2 * 31 + 69] * len(out)


@triton.jit(do_not_specialize=["a", "b"])
def divide_by_product(x, out, a, b, N: tl.constexpr):
    for i in range(N):
        tl.store(out + i, tl.load(x + i) // (a * b))
        tl.store(out + N + i, tl.load(x + i) % (a * b))


def divisions(dtype):
    """Arguments of `divide_by_product`, with dividends on both sides of the multiples where a reciprocal errs first."""
    sizes = [0, 1, 2, 3, 7, 641, 65535, 65536, 2**30 + 1, 2**31 - 1]
    for a, b in [*((size, sign) for size in sizes for sign in (1, -1)), (2**30, 2), (65537, 65537)]:
        last = (2**31 - 1) // max(a, 1) * a
        edges = [0, 1, a - 1, a, last - 1, last, 2**31 - 1, 2**31, 2**40]
        x = torch.tensor(edges + [-each for each in edges]).to(dtype)
        yield x, torch.zeros(2 * len(x), dtype=dtype), a, b, len(x)


def test_reciprocals_divide_exactly():
    for x, got, *scalars in divisions(torch.int32):
        want = torch.zeros_like(got)
        assert " div " not in divide_by_product[(1,)](x, got, *scalars).asm["lowered"]
        divide_by_product[(1,)](x, want, *scalars, lowering="plain")
        assert torch.equal(got, want), scalars


@triton.jit
def add_shifted(x, source, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.atomic_add(x + i, tl.load(source + i))


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("shift", [-17, -1, 0, 1, 300])
def test_an_atomic_adds_what_was_loaded_before_it(shift, shared):
    x = torch.arange(1000.0).share_memory_() if shared else torch.arange(1000.0)
    want = x.clone()
    want[100:356] += x[100 + shift : 356 + shift]
    add_shifted[(1,)](x[100:], x[100 + shift :], 256)
    assert torch.equal(x, want)


@triton.jit
def any_power(x, y, out, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.store(out + i, libdevice.pow(tl.load(x + i), tl.load(y + i)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_powers_of_zero_and_of_negative_numbers(dtype):
    sizes = torch.tensor([0.0, 1e-42, 0.5, 1.0, 2.0, 2.5, 3.0, 2.0**24 - 1, 2.0**60, math.inf, math.nan], dtype=dtype)
    x, y = torch.cartesian_prod(*[torch.cat([sizes, -sizes])] * 2).T.contiguous()
    got, want = torch.empty_like(x), torch.empty_like(x)
    any_power[(1,)](x, y, got, len(x))
    any_power[(1,)](x, y, want, len(x), lowering="plain")
    torch.testing.assert_close(got, want, rtol=4 * torch.finfo(dtype).eps, atol=0, equal_nan=True)
    assert torch.equal(got.signbit()[~want.isnan()], want.signbit()[~want.isnan()])
