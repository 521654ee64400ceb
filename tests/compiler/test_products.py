"""Random products give exact sums on every engine. LOWLAND_TEST_SEEDS=FIRST:END runs others."""

import os
import random
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl

from lowland._core import cpu

SEEDS = range(*map(int, os.environ.get("LOWLAND_TEST_SEEDS", "0:12").split(":")))
LEVELS = ["", "avx512-vnni", "avx512-bf16", "amx"]
PACKED = [torch.bfloat16, torch.bfloat16, torch.int8, torch.uint8, torch.float8_e5m2]
DTYPES = [torch.float32, torch.float32, torch.float16, torch.float64, *PACKED]


def product(out, a, b, m, n, k, a_row, a_step, b_step, b_column, TILE: tl.constexpr, FORM: tl.constexpr):
    BM: tl.constexpr = TILE[0]
    BN: tl.constexpr = TILE[1]
    BK: tl.constexpr = TILE[2]
    i = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    j = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), out.dtype.element_ty)
    for start in range(0, k, BK):
        p = start + tl.arange(0, BK)
        if FORM == "wrapped":
            left = tl.load(a + i % m * a_row + p[None, :] * a_step, p[None, :] < k, 0.0)
            right = tl.load(b + p[:, None] * b_step + tl.minimum(j, n - 1) * b_column, p[:, None] < k, 0.0)
        else:
            left = tl.load(a + i * a_row + p[None, :] * a_step, (i < m) & (p[None, :] < k), 0.0)
            right = tl.load(b + p[None, :] * b_step + j.T * b_column, (j.T < n) & (p[None, :] < k), 0.0).T
        if FORM == "scaled":
            total = total + 2 * tl.dot(left, right, out_dtype=total.dtype)
        else:
            total = tl.dot(left, right, total, out_dtype=total.dtype)
    tl.store(out + i * n + j, total, (i < m) & (j < n))


def random_matrix(draw, rows, columns, dtype):
    """Whole numbers, so that every order of summing gives the same result."""
    low, high = (-8, 8) if dtype.is_floating_point else (torch.iinfo(dtype).min, torch.iinfo(dtype).max + 1)
    turned, step = draw.random() < 0.4, 2 if draw.random() < 0.1 else 1
    rows, columns = (columns, rows) if turned else (rows, columns)
    values = torch.randint(low, high, (rows, columns * step + draw.choice([0, 3]))).to(dtype)
    values = values[:, : columns * step : step]
    return values.T if turned else values


def random_product(seed, dtypes, sides):
    """The grid, the arguments and the expected result."""
    draw = random.Random(seed)
    torch.manual_seed(seed)
    dtype, form = draw.choice(dtypes), draw.choice(["masked", "masked", "wrapped", "scaled"])
    tile = draw.choice([1, 3, 8, *sides]), draw.choice(sides), draw.choice(sides)
    m, n, k = (
        max(1, side * draw.randint(1, most) - draw.choice([0, 0, 1]))
        for side, most in zip(tile, (3, 2, min(90, 2600 // tile[2])), strict=True)
    )
    a, b = random_matrix(draw, m, k, dtype), random_matrix(draw, k, n, dtype)
    wide = dtype if dtype == torch.float64 else torch.float32 if dtype.is_floating_point else torch.int32
    expected = (a.double() @ b.double() * (2 if form == "scaled" else 1)).to(wide)
    arguments = torch.empty_like(expected), a, b, m, n, k, *a.stride(), *b.stride(), tile, form
    return (triton.cdiv(m, tile[0]), triton.cdiv(n, tile[1])), arguments, expected


def check(seed, dtypes, sides):
    grid, arguments, expected = random_product(seed, dtypes, sides)
    kernel = triton.jit(product)
    right = arguments[2].clone()
    arguments[2].zero_()
    kernel[grid](*arguments)  # what it packs must not serve the next launch
    arguments[2].copy_(right)
    compiled = kernel[grid](*arguments)
    assert torch.equal(arguments[0], expected)
    return compiled.source


@pytest.mark.parametrize("seed", SEEDS)
def test_any_shape(seed, isa):
    check(seed, DTYPES, [1, 2, 5, 16, 23, 32, 40, 64])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("level", [*LEVELS[1 : LEVELS.index(cpu.products()) + 1], "emulated amx"])
def test_packed_factors(seed, level, monkeypatch):
    if level == "emulated amx":
        if cpu.isa() == "portable":
            pytest.skip("needs x86's vectors")
        monkeypatch.setenv("LOWLAND_ISA", "avx2")
        monkeypatch.setattr(cpu, "products", lambda: "amx")
        monkeypatch.setenv("LOWLAND_CC", f"cc -include {Path(__file__).with_name('emulated_amx.h')}")
    else:
        monkeypatch.setenv("LOWLAND_ISA", level)
    source = check(seed, PACKED, [16, 32, 48, 64, 128])
    rows = random_product(seed, PACKED, [16, 32, 48, 64, 128])[1][-2][0]
    assert ("TILE_DOT" in source) == (level.endswith("amx") and rows >= 8)


def test_a_program_sees_its_own_stores_in_a_factor_that_it_loads_again():
    @triton.jit
    def double_and_multiply(x, out, trips):
        at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
        total = tl.zeros((64, 64), tl.float32)
        for _ in range(trips):
            for _ in range(trips):
                total += tl.dot(tl.full((64, 64), 1, tl.float32), tl.load(x + at))
            tl.store(x + at, 2 * tl.load(x + at))
        tl.store(out + at, total)

    x, out = torch.ones(2, 64, 64)
    double_and_multiply[(1,)](x, out, 3)
    assert (out == 64 * 3 * (1 + 2 + 4)).all()


def test_a_sum_may_be_its_own_factor():
    @triton.jit
    def power(x, SIDE: tl.constexpr):
        at = x + tl.arange(0, SIDE)[:, None] * SIDE + tl.arange(0, SIDE)[None, :]
        total = tl.load(at)
        for _ in range(2):
            total = tl.dot(total, total.T, total)
        tl.store(at, total)

    x = torch.randint(-1, 2, (16, 16)).float()
    expected = x + x @ x.T
    power[(1,)](x, 16)
    assert torch.equal(x, expected + expected @ expected.T)
