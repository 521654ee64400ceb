"""Reductions, scans, sorts and histograms, against the CPU's plain lowering."""

import random

import pytest
import torch
import triton
import triton.language as tl

from .conftest import seeds


@triton.jit
def reductions(x, by_row, by_column, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    i, j = tl.arange(0, ROWS), tl.arange(0, COLUMNS)
    tile = tl.load(x + i[:, None] * COLUMNS + j[None, :])
    tile -= tl.max(tile, 1)[:, None].to(tile.dtype)
    tl.store(by_row + i, tl.sum(tile, 1) + tl.min(tile))
    tl.store(by_column + j, tl.sum(tile, 0) + tl.argmax(tile, 0))


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [
        (torch.float32, (1, 1)),
        (torch.float32, (1, 16384)),
        (torch.int8, (5, 7)),
        (torch.float16, (16, 256)),
        (torch.int64, (300, 3)),
        (torch.float64, (6, 1000)),
        (torch.int32, (260, 300)),
    ],
)
def test_reductions(gpu, dtype, shape):
    x = torch.randint(-9, 9, shape).to(dtype)
    gpu.agree(reductions, (1,), x, torch.zeros(shape[0]).double(), torch.zeros(shape[1]).double(), *shape)


@triton.jit
def softmax(x, out, columns, BLOCK: tl.constexpr):
    j = tl.arange(0, BLOCK)
    at = tl.program_id(0) * columns + j
    row = tl.load(x + at, mask=j < columns, other=float("-inf")).to(tl.float32)
    weight = tl.exp(row - tl.max(row, 0))
    tl.store(out + at, weight / tl.sum(weight, 0), mask=j < columns)


@pytest.mark.parametrize(("dtype", "columns"), [(torch.float32, 4000), (torch.bfloat16, 3001)])
def test_softmax(gpu, dtype, columns):
    x = torch.randn(5, columns).to(dtype)
    out = torch.empty(5, columns)
    gpu.launch(softmax, (5,), x, out, columns, BLOCK=4096)
    torch.testing.assert_close(out, torch.softmax(x.float(), 1), rtol=1e-5, atol=0)


@triton.jit
def compose(scale, offset, next_scale, next_offset):
    if next_scale == 0:
        return next_scale, next_offset
    return scale * next_scale, offset * next_scale + next_offset


@triton.jit
def recurrences(x, out, totals, ROWS: tl.constexpr, COLUMNS: tl.constexpr, AXIS: tl.constexpr):
    at = tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    offset = tl.load(x + at)
    _, forward = tl.associative_scan((offset | 1, offset), AXIS, compose)
    _, backward = tl.associative_scan((offset | 1, offset), AXIS, compose, reverse=True)
    _, total = tl.reduce((offset | 1, offset), AXIS, compose)
    tl.store(out + at, forward ^ backward)
    tl.store(totals + tl.arange(0, total.shape[0]), total)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((1, 1000), 1),
        ((77, 9), 0),
        ((2, 500), 0),
        ((3, 30000), 1),
        ((1, 2048), 1),
        ((64, 64), 0),
        ((8, 32), 1),
        ((4, 2), 0),
    ],
)
def test_a_function_that_does_not_commute(gpu, shape, axis):
    x = torch.randint(-99, 99, shape, dtype=torch.int32)
    gpu.agree(recurrences, (1,), x, torch.zeros_like(x), torch.zeros(shape[1 - axis], dtype=x.dtype), *shape, axis)


@triton.jit
def sort_rows(x, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DESCENDING: tl.constexpr):
    at = tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    tl.store(x + at, tl.sort(tl.load(x + at), 1, DESCENDING))


@pytest.mark.parametrize(
    ("shape", "descending"),
    [((3, 2), False), ((5, 37), True), ((1, 1500), False), ((1, 1024), True), ((16, 8), False), ((512, 4), False)],
)
def test_sort(gpu, shape, descending):
    x = torch.randn(shape)
    x[0, 0] = torch.nan
    want = x.sort(1, descending=descending).values
    gpu.launch(sort_rows, (1,), x, *shape, descending)
    torch.testing.assert_close(x, want, rtol=0, atol=0, equal_nan=True)


@triton.jit
def in_order(x, out, totals, SHAPE: tl.constexpr, STRIDES: tl.constexpr, AXIS: tl.constexpr, BACK: tl.constexpr):
    at = tl.arange(0, SHAPE[0])[:, None, None] * STRIDES[0] + tl.arange(0, SHAPE[1])[None, :, None] * STRIDES[1]
    at += tl.arange(0, SHAPE[2])[None, None, :] * STRIDES[2]
    tile = tl.load(x + at)
    _, scanned = tl.associative_scan((tile | 1, tile), AXIS, compose, reverse=BACK)
    _, total = tl.reduce((tile | 1, tile), AXIS, compose)
    tl.store(out + at, scanned)
    tl.store(totals + at, tl.expand_dims(total + tl.sum(tile, AXIS), AXIS))
    tl.store(x + at, tl.sort(tile, AXIS, BACK))


@seeds("0:3")
def test_tiles_of_powers_of_two_in_any_layout(gpu, seed):
    pick = random.Random(seed).choice
    bits = [pick([0, 1, 2, 3, 5, 7]), pick([0, 0, 1, 3, 4])]
    bits.append(pick(range(14 - sum(bits) - 2 * gpu.emulated)))
    x = torch.randint(-99, 99, [1 << each for each in bits], dtype=pick([torch.int8, torch.int32, torch.int64]))
    x = x.permute(pick([(0, 1, 2), (2, 0, 1), (1, 2, 0), (2, 1, 0)]))
    options = tuple(x.shape), x.stride(), pick([0, 1, 2]), pick([False, True])
    gpu.agree(in_order, (1,), x, x.clone(), x.clone(), *options, num_warps=pick([1, 32, None]))


@triton.jit
def count_values(x, out, N: tl.constexpr, BINS: tl.constexpr):
    i = tl.arange(0, N)
    tl.store(out + tl.arange(0, BINS), tl.histogram(tl.load(x + i), BINS, mask=i % 7 != 0))


@pytest.mark.parametrize(("n", "bins"), [(9, 300), (5000, 12)])
def test_histogram(gpu, n, bins):
    x = torch.randint(-2, 15, (n,), dtype=torch.int32)
    gpu.agree(count_values, (1,), x, torch.zeros(bins, dtype=torch.int32), n, bins)
