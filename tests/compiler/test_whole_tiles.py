"""Sorts, scans, atomics and sums across loops, whose fast forms differ most from their definitions."""

import threading

import numpy as np
import pytest
import torch
import triton
import triton.language as tl


def draw(shape, dtype, seed=0):
    random = np.random.default_rng(seed)
    if np.issubdtype(dtype, np.integer):
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return random.choice([np.nan, -np.nan, np.inf, -np.inf, *random.normal(0, 9, 60)], shape).astype(dtype)


@pytest.mark.parametrize(
    "shape, dtype",
    [((1, 1000), np.float32), ((37, 3), np.uint32), ((3, 64), np.int8), ((2, 21), np.float64), ((5, 8), np.uint64)],
)
def test_sort(shape, dtype, isa):
    @triton.jit
    def sort_both_ways(x, out, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
        at = tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]
        tl.store(out + at, tl.sort(tl.load(x + at)))
        tl.store(out + ROWS * COLUMNS + at, tl.sort(tl.load(x + at), descending=True))

    x, out = draw(shape, dtype), np.zeros((2, *shape), dtype)
    sort_both_ways[(1,)](x, out, *shape)
    np.testing.assert_array_equal(out, [np.sort(x), np.sort(x)[:, ::-1]])


@triton.jit
def larger(a, b):
    return tl.maximum(a, b)


@pytest.mark.parametrize("length, dtype", [(5, np.int32), (67, np.int64), (300, np.float32), (40, np.int8)])
def test_scans_along_rows(length, dtype, isa):
    @triton.jit
    def scan(x, out, live, LENGTH: tl.constexpr):
        j = tl.arange(0, LENGTH)[None, :]
        at = tl.arange(0, 3)[:, None] * LENGTH + j
        tile = tl.load(x + at, j < live, 1)
        tl.store(out + at, tl.cumsum(tile, 1))
        tl.store(out + 3 * LENGTH + at, tl.cumsum(tile, 1, reverse=True))
        tl.store(out + 6 * LENGTH + at, tl.associative_scan(tile, 1, larger))

    x, out = np.random.default_rng(0).integers(-90, 90, (3, length)).astype(dtype), np.zeros((3, 3, length), dtype)
    scan[(1,)](x, out, length - 2, length)
    x[:, -2:] = 1
    expected = [x.cumsum(1, dtype), x[:, ::-1].cumsum(1, dtype)[:, ::-1], np.maximum.accumulate(x, 1)]
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_variable_that_is_only_added_to_and_summed_is_not_kept_whole(axis):
    @triton.jit
    def totals(x, out, trips, AXIS: tl.constexpr):
        at = tl.arange(0, 128)[:, None] * 128 + tl.arange(0, 128)[None, :]
        total, top = tl.full((128, 128), 1, tl.float32), tl.full((128, 128), -5, tl.float32)
        for trip in range(trips):
            total += tl.load(x + trip + at)
            top = tl.maximum(tl.load(x + at) - trip, top)
        tl.store(out + tl.arange(0, 128), tl.sum(total, AXIS) + tl.max(top, AXIS))

    x, out = torch.randint(-9, 9, (128 * 128 + 3,)).float(), torch.zeros(128)
    assert totals[(1,)](x, out, 3, axis).metadata.scratch < 4096
    tiles = x.unfold(0, 128 * 128, 1)[:3].view(3, 128, 128)
    assert torch.equal(out, (tiles.sum(0) + 1).sum(axis) + tiles[0].amax(axis))


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
def test_every_form_of_atomic_is_atomic_to_the_others(dtype):
    """Different kernels, from different threads, on rows that cross pages."""

    @triton.jit
    def add(x, step, LENGTH: tl.constexpr, SCOPE: tl.constexpr):
        i = tl.arange(0, LENGTH)
        tl.atomic_add(x + tl.program_id(0) % 2 + i * step, 1, i < 1500, scope=SCOPE)

    x, programs = torch.zeros(3100, dtype=dtype), 400
    expected, forms = x.clone(), [(1, 2048, None), (2, 2048, None), (0, 64, None), (1, 1, None), (1, 64, "sys")]
    for step, length, scope in forms:
        add[(0,)](x, step, length, scope)
        for first in (0, 1):
            places = first + torch.arange(min(length, 1500)) * step
            expected.index_add_(0, places, torch.full(places.shape, 5 * programs // 2, dtype=dtype))

    def repeat(form):
        for _ in range(5):
            add[(programs,)](x, *form)

    threads = [threading.Thread(target=repeat, args=(form,)) for form in forms]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert torch.equal(x, expected)
