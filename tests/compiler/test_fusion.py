"""Fusion keeps Triton's order, and costs neither code nor memory in proportion to the block."""

import itertools

import numpy as np
import pytest
import torch
import triton
import triton.language as tl


@triton.jit
def shift(source, target, n, STEP: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(target + i * STEP, tl.load(source + i, i < n) + 1, i < n)


@pytest.mark.parametrize("step", [1, -1, 2])
def test_a_tile_is_loaded_whole_before_it_is_stored(step):
    for distance in (-201, -100, -99, -8, -1, 0, 1, 7, 98, 99, 100, 199):
        memory = np.arange(1000, dtype=np.int32)
        want = memory.copy()
        want[400 + distance + step * np.arange(100)] = memory[400:500] + 1
        shift[(1,)](memory[400:], memory[400 + distance :], 100, step, 100)
        np.testing.assert_array_equal(memory, want)


def test_overlap_is_seen_through_loaded_rows_and_across_element_sizes():
    @triton.jit
    def widen_rows(addresses, rows, WIDTH: tl.constexpr):
        source = tl.load(addresses).to(tl.pointer_type(tl.int8))
        target = tl.load(addresses + 1).to(tl.pointer_type(tl.int32))
        order, j = tl.arange(0, 4)[:, None], tl.arange(0, WIDTH)[None, :]
        tl.store(target + order * WIDTH + j, tl.load(source + tl.load(rows + order) * WIDTH + j))

    memory, rows = (np.arange(1024) % 101).astype(np.int8), np.int32([9, 2, 15, 0])
    want = memory[:640].reshape(16, 40)[rows].astype(np.int32)
    widen_rows[(1,)](np.uint64([memory.ctypes.data] * 2), rows, 40)
    np.testing.assert_array_equal(memory.view(np.int32)[:160].reshape(4, 40), want)


@pytest.mark.parametrize("rows", [1, 5])
def test_stores_that_share_their_loops_still_happen_in_order(rows, isa):
    @triton.jit
    def rotate(x, high, first, second, stride, live, ROWS: tl.constexpr, WIDTH: tl.constexpr):
        j = tl.arange(0, WIDTH)[None, :]
        at = x + tl.arange(0, ROWS)[:, None] * stride + j
        a, b = tl.load(at, j < live, 3), tl.load(at + high)
        tl.store(at + first, a - 2 * b, j < live)
        tl.store(at + second, a + 3 * b)

    draw, width = np.random.default_rng(0), 70
    for _ in range(400):
        stride, live = draw.choice([70, 71, 139, 140, 141, 300, -140]), draw.choice([70, 61])
        high, first, second = draw.choice([0, 0, 0, 70, 70, -70, 1, -1, 69, 71, 140, 2000, -2000], 3)
        memory = draw.integers(100, size=8000).astype(np.int32)
        want, at = memory.copy(), 4000 + np.arange(rows)[:, None] * stride + np.arange(width)
        a, b = np.where(np.arange(width) < live, memory[at], 3), memory[at + high]
        want[(at + first)[:, :live]] = (a - 2 * b)[:, :live]
        want[at + second] = a + 3 * b
        rotate[(1,)](memory[4000:], *map(int, (high, first, second, stride, live)), rows, width)
        np.testing.assert_array_equal(memory, want)


def test_a_comparison_for_equality_picks_one_lane_of_a_long_row(isa):
    @triton.jit
    def mark(out, chosen, STEP: tl.constexpr):
        i = tl.arange(0, 300)
        tl.store(out + i, (i.to(tl.int64) * STEP == chosen) + 2 * (chosen != i).to(tl.int32))

    for step, chosen in [(1, 0), (1, 299), (1, 300), (1, -1), (1, 77), (-3, -6), (-3, -7), (-3, 5)]:
        out, i = np.zeros(300, np.int32), np.arange(300)
        mark[(1,)](out, chosen, step)
        np.testing.assert_array_equal(out, (i * step == chosen) + 2 * (chosen != i))


def test_an_offset_that_wraps_inside_a_row_goes_where_it_wraps_to(isa):
    @triton.jit
    def pick(x, out, start, BLOCK: tl.constexpr):
        wrapped = (start + tl.arange(0, BLOCK)).to(tl.int64)
        tl.store(out + tl.arange(0, BLOCK), tl.load(x + 2**31 + wrapped, wrapped < 0, -1))

    x, out = np.arange(64, dtype=np.float32), np.zeros(64, np.float32)
    pick[(1,)](x, out, 2**31 - 13, 64)
    np.testing.assert_array_equal(out, np.concatenate([np.full(13, -1), x[:51]]))


def test_code_does_not_grow_with_the_block():
    x = torch.zeros(8)
    small, large = (shift[(1,)](x, x, 8, 1, block).source for block in (1024, 2**20))
    assert small.count("\n") == large.count("\n")


def test_scratch_memory_is_reused_along_a_kernel():
    @triton.jit
    def normalise_again_and_again(x, TIMES: tl.constexpr):
        row = tl.load(x + tl.arange(0, 1024))
        for _ in tl.static_range(TIMES):
            row = row / tl.sum(row)
        tl.store(x + tl.arange(0, 1024), row)

    x = torch.ones(1024)
    few, many = (normalise_again_and_again[(1,)](x, times).metadata.scratch for times in (3, 20))
    assert few == many
    assert torch.equal(x, torch.full((1024,), 1 / 1024))


def test_a_very_long_expression_compiles():
    @triton.jit
    def count_up(x):
        row = tl.load(x + tl.arange(0, 8))
        for _ in tl.static_range(1500):
            row += 1.0
        tl.store(x + tl.arange(0, 8), row)

    x = torch.zeros(8)
    count_up[(1,)](x)
    assert x.tolist() == [1500] * 8


@pytest.mark.parametrize("dtype", [torch.int8, torch.float16, torch.float32, torch.int64])
def test_transposes_whose_sides_are_no_multiple_of_a_vector(dtype, isa):
    @triton.jit
    def turn(x, out, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
        i, j = tl.arange(0, ROWS)[None, :, None], tl.arange(0, COLUMNS)[None, None, :]
        first = tl.arange(0, 2)[:, None, None] * ROWS * COLUMNS
        tl.store(out + first + j * ROWS + i, tl.load(x + first + i * COLUMNS + j))

    x = torch.randint(100, (2, 19, 37), generator=torch.Generator().manual_seed(0)).to(dtype)
    out = torch.empty(2, 37, 19, dtype=dtype)
    assert "transpose" in turn[(1,)](x, out, 19, 37).source
    assert torch.equal(out, x.transpose(1, 2))


@pytest.mark.parametrize("shape", [(1, 1, 1), (8, 127, 5), (14, 70, 33), (5, 16, 64)])
def test_products_of_every_size_of_register_tile(shape, isa):
    @triton.jit
    def thrice(a, b, out, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
        i, j, k = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :], tl.arange(0, K)
        total = tl.zeros((M, N), tl.float32)
        for _ in range(3):
            total += tl.dot(tl.load(a + i * K + k[None, :]), tl.load(b + k[:, None] * N + j))
        tl.store(out + i * N + j, total)

    (m, n, k), draw = shape, np.random.default_rng(0)
    a, b = (draw.integers(-9, 9, size).astype(np.float32) for size in ((m, k), (k, n)))
    out = np.zeros((m, n), np.float32)
    thrice[(1,)](a, b, out, m, n, k)
    np.testing.assert_array_equal(out, 3 * a @ b)


@triton.jit
def turn_tile(source, target, source_pitch, target_pitch, rows, SHAPE: tl.constexpr, BY_TRANS: tl.constexpr):
    i, j = tl.arange(0, SHAPE[0]), tl.arange(0, SHAPE[1])
    tile = tl.load(source + i[:, None] * source_pitch + j[None, :], i[:, None] < rows, -1)
    if BY_TRANS:
        tl.store(target + j[:, None] * target_pitch + i[None, :], tl.trans(tile))
    else:
        tl.store(target + j[None, :] * target_pitch + i[:, None], tile, j[None, :] <= rows)


@pytest.mark.parametrize(("dtype", "shape", "by_trans"), [(torch.int32, (32, 20), False), (torch.int64, (17, 8), True)])
def test_a_stored_transpose_may_overlap_its_source(dtype, shape, by_trans):
    for distance, pitch, rows in itertools.product([0, 5, -40, 4000], [32, 50, -33], [9, 25, 32]):
        results = []
        for lowering in ("plain", "fast"):
            results.append(memory := torch.arange(9000, dtype=dtype))
            places = memory[2000:], memory[2000 + distance :]
            turn_tile[(1,)](*places, 32, pitch, rows, shape, by_trans, lowering=lowering)
        assert torch.equal(*results)


@triton.jit
def stages_of_pairs(x, STAGES: tl.constexpr):
    i = tl.arange(0, 32)
    values = tl.load(x + i)
    for stage in tl.static_range(STAGES):
        pairs = tl.reshape(values, (1 << stage % 5, 2, 16 >> stage % 5))
        spread = tl.broadcast_to(tl.sum(pairs, 1)[:, None, :], pairs.shape)
        i ^= tl.reshape(spread, (32,)) & tl.sum(i)
    tl.store(x + tl.arange(0, 32), i)


def test_a_chain_of_integer_stages_is_not_computed_again_by_each():
    x = torch.arange(32, dtype=torch.int32) ** 2
    lines = [stages_of_pairs[(1,)](result := x.clone(), stages).source.count("\n") for stages in (5, 20)]
    assert lines[1] < 4 * lines[0]
    stages_of_pairs[(1,)](x, 20, lowering="plain")
    assert torch.equal(result, x)
