"""Matrix products. The factors are small integers, so every path must give exactly the same sums."""

import random
import re

import pytest
import torch
import triton
import triton.language as tl

from .conftest import seeds


@triton.jit
def matmul(
    a,
    b,
    out,
    m,
    n,
    k,
    a_row,
    a_step,
    b_step,
    b_column,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    PRECISION: tl.constexpr,
):
    i = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    j = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    p = tl.arange(0, BK)
    left, right = a + i * a_row + p[None, :] * a_step, b + p[:, None] * b_step + j * b_column
    total = tl.zeros((BM, BN), out.dtype.element_ty)
    for done in range(0, k, BK):
        x = tl.load(left, mask=(i < m) & (p[None, :] < k - done), other=0)
        y = tl.load(right, mask=(p[:, None] < k - done) & (j < n), other=0)
        total = tl.dot(x, y, total, input_precision=PRECISION, out_dtype=total.dtype)
        left += BK * a_step
        right += BK * b_step
    tl.store(out + i * n + j, total, mask=(i < m) & (j < n))


def factor(rows, columns, dtype, transposed):
    values = torch.randint(-3, 4, (columns, rows) if transposed else (rows, columns)).to(dtype)
    return values.T if transposed else values


@pytest.mark.parametrize(
    ("dtype", "precision", "sizes", "tile", "transposed"),
    [
        (torch.bfloat16, "ieee", (128, 256, 336), (128, 256, 64), ""),
        (torch.bfloat16, "ieee", (128, 256, 592), (128, 256, 256), "b"),
        (torch.float16, "ieee", (60, 64, 1000), (64, 64, 384), "a"),
        (torch.float16, "ieee", (80, 192, 176), (64, 192, 32), "a"),
        (torch.float16, "ieee", (130, 45, 75), (128, 64, 16), "b"),
        (torch.bfloat16, "ieee", (48, 40, 288), (48, 40, 128), "ab"),
        (torch.bfloat16, "ieee", (16, 128, 160), (16, 128, 32), ""),
        (torch.float16, "ieee", (32, 32, 96), (32, 16, 32), "ab"),
        (torch.float16, "ieee", (5, 3, 20), (5, 3, 7), ""),
        (torch.bfloat16, "ieee", (64, 384, 40), (64, 384, 24), ""),
        (torch.int8, "ieee", (64, 64, 320), (64, 64, 64), "b"),
        (torch.int8, "ieee", (20, 24, 100), (20, 24, 48), ""),
        (torch.float8_e4m3fn, "ieee", (64, 32, 64), (64, 32, 32), ""),
        (torch.float8_e4m3fn, "tf32", (128, 96, 320), (128, 96, 64), "b"),
        (torch.float16, "ieee", (128, 32, 80), (128, 32, 16), ""),
        (torch.float32, "tf32", (64, 64, 80), (64, 64, 16), ""),
        (torch.float32, "tf32", (16, 32, 48), (16, 32, 16), "b"),
        (torch.float32, "ieee", (70, 64, 40), (64, 64, 16), ""),
        (torch.float64, "ieee", (3, 5, 7), (3, 5, 1), "a"),
        (torch.float16, "ieee", (256, 256, 8), (256, 256, 4), ""),
        (torch.bfloat16, "ieee", (144, 80, 32), (128, 96, 4), "a"),
        (torch.bfloat16, "ieee", (208, 48, 32), (192, 64, 16), "a"),
    ],
)
def test_matmul(gpu, dtype, precision, sizes, tile, transposed):
    m, n, k = sizes
    a, b = factor(m, k, dtype, "a" in transposed), factor(k, n, dtype, "b" in transposed)
    out = torch.zeros(m, n, dtype={torch.int8: torch.int32, torch.float64: torch.float64}.get(dtype, torch.float32))
    grid = triton.cdiv(m, tile[0]), triton.cdiv(n, tile[1])
    gpu.launch(matmul, grid, a, b, out, m, n, k, *a.stride(), *b.stride(), *tile, precision)
    assert torch.equal(out.double(), a.double() @ b.double())


@seeds("0:4")
def test_random_matmul(gpu, seed):
    pick = random.Random(seed).choice
    tile = [
        pick([1, 9, 16, 32, 40, 64, 100, 128, 192]),
        pick([1, 8, 16, 20, 32, 48, 64, 64, 96, 128, 136]),
        pick([4, 8, 16, 24, 32, 64, 96, 128]),
    ]
    unit = pick([1, 16, 16])
    sizes = [
        triton.cdiv(int(length * pick(scales)) + 1, unit) * unit
        for length, scales in zip(tile, [(0.7, 1), (0.7, 1), (0, 1, 4.5)], strict=True)
    ]
    dtype = pick([torch.float16, torch.bfloat16, torch.bfloat16, torch.int8, torch.float32, torch.float8_e5m2])
    test_matmul(gpu, dtype, "tf32", sizes, tile, pick(["", "a", "b", "ab"]))


@triton.jit
def linear(x, weight, out, first, k, BK: tl.constexpr):
    i, total = tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
    for start in range(first, k, BK):
        at = i[:, None] * k + (start + tl.arange(0, BK))[None, :]
        total += tl.dot(tl.load(x + at), tl.trans(tl.load(weight + at)))
    tl.store(out + i[:, None] * 64 + i[None, :], total)


@pytest.mark.parametrize("first", [16, 1040, 2048])
def test_deep_factors_are_taken_in_parts(gpu, first):
    x, weight = (factor(64, 1040, torch.float16, False) for _ in range(2))
    gpu.agree(linear, (1,), x, weight, torch.ones(64, 64), first, 1040, BK=512)


@triton.jit
def widened(x, weight, out, k):
    i, total = tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
    for start in range(0, k, 64):
        at = i[:, None] * k + start + i[None, :]
        left, right = tl.load(x + at).to(tl.float32), tl.load(weight + at).to(tl.float32)
        total += tl.dot(left, tl.trans(right), input_precision="ieee") + left
    tl.store(out + i[:, None] * 64 + i[None, :], total)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_widened_factors_of_one_type_go_to_tensor_cores(gpu, dtype):
    x, weight = torch.randn(64, 256).bfloat16(), torch.randn(64, 256).to(dtype)
    compiled = gpu.agree(widened, (1,), x, weight, torch.zeros(64, 64), 256, tolerance=1e-4)
    assert ("mma(" in compiled.source) == (dtype == x.dtype)


@triton.jit
def paged_attention(q, k, v, pages, out, count, ROWS: tl.constexpr, PAGE: tl.constexpr, DIM: tl.constexpr):
    i, j, d = tl.arange(0, ROWS), tl.arange(0, PAGE), tl.arange(0, DIM)
    query = tl.load(q + i[:, None] * DIM + d[None, :])
    top = tl.full((ROWS,), float("-inf"), tl.float32)
    total = tl.zeros((ROWS,), tl.float32)
    mixed = tl.zeros((ROWS, DIM), tl.float32)
    for page in range(count - 1, -1, -1):
        at = (tl.load(pages + page) * PAGE + j[:, None]) * DIM + d[None, :]
        score = tl.dot(query, tl.trans(tl.load(k + at))) * 0.125
        new_top = tl.maximum(top, tl.max(score, 1))
        weight, fade = tl.exp(score - new_top[:, None]), tl.exp(top - new_top)
        total = total * fade + tl.sum(weight, 1)
        mixed = tl.dot(weight.to(query.dtype), tl.load(v + at), mixed * fade[:, None])
        top = new_top
    tl.store(out + i[:, None] * DIM + d[None, :], mixed / total[:, None])


@pytest.mark.parametrize(
    ("rows", "page", "dim", "warps"), [(128, 128, 128, 8), (128, 64, 64, 4), (16, 32, 64, 4), (50, 24, 40, 4)]
)
def test_attention(gpu, rows, page, dim, warps):
    q, k, v = (torch.randn(shape).half() for shape in [(rows, dim), (7, page, dim), (7, page, dim)])
    pages, out = torch.tensor([5, 0, 6, 2, 3]), torch.zeros(rows, dim)
    gpu.launch(paged_attention, (1,), q, k, v, pages, out, len(pages), rows, page, dim, num_warps=warps)
    keys, values = (each[pages].reshape(-1, dim).float() for each in (k, v))
    torch.testing.assert_close(out, torch.softmax(q.float() @ keys.T / 8, 1) @ values, rtol=0, atol=1e-3)


@triton.jit
def chained(x, out, rounds, N: tl.constexpr):
    at = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    for turn in range(rounds):
        first, second = tl.zeros((N, N), tl.float32), tl.zeros((N, N), tl.float32)
        for part in range(turn):
            first = tl.dot(tl.load(x + part * N * N + at), tl.load(x + (part + 1) * N * N + at), first)
            shared = tl.load(x + part * N * N + at + N * N)
            second += tl.dot(shared, tl.trans(shared))
        tl.store(out + turn * N * N + at, first - tl.trans(second))


def test_loops_of_every_length_inside_a_loop(gpu):
    gpu.agree(chained, (1,), factor(6 * 64, 64, torch.float16, False), torch.ones(6, 64, 64), 6, N=64)


@triton.jit
def two_loops(x, out, rounds, N: tl.constexpr):
    at = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    fixed, total = tl.load(x + at), tl.zeros((N, N), tl.float32)
    for turn in range(rounds):
        total = tl.dot(fixed, tl.load(x + turn * N * N + at), total)
    for turn in range(1, rounds):
        total = tl.dot(fixed, tl.trans(tl.load(x + turn * N * N + at)), total)
    tl.store(out + at, total)


def test_a_factor_that_two_loops_share(gpu):
    gpu.agree(two_loops, (1,), factor(5 * 64, 64, torch.float16, False), torch.ones(64, 64), 5, N=64)


@triton.jit
def times_a_column(a, b, out, N: tl.constexpr):
    i = tl.arange(0, N)
    at = i[:, None] * N + i[None, :]
    column = tl.dot(tl.load(a + at), tl.load(b + i[:, None]))
    tl.store(out + at, tl.load(out + at) + tl.abs(column))


def test_a_product_with_one_column_is_broadcast(gpu):
    a, b = factor(9, 9, torch.float16, False), factor(9, 1, torch.float16, False)
    gpu.agree(times_a_column, (1,), a, b, torch.ones(9, 9), N=9)


@triton.jit
def batched(a, b, out, B: tl.constexpr, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    left = tl.reshape(tl.load(a + tl.arange(0, B * M * K)), (B, M, K))
    right = tl.reshape(tl.load(b + tl.arange(0, B * K * N)), (B, K, N))
    tl.store(out + tl.arange(0, B * M * N), tl.reshape(tl.dot(left, right), (B * M * N,)))


@pytest.mark.parametrize(
    ("dtype", "sizes"), [(torch.float16, (3, 9, 17, 20)), (torch.int8, (8, 16, 8, 32)), (torch.float64, (2, 3, 5, 4))]
)
def test_batches(gpu, dtype, sizes):
    count, m, n, k = sizes
    a, b = factor(count * m, k, dtype, False), factor(count * k, n, dtype, False)
    compiled = gpu.agree(batched, (1,), a, b, torch.zeros(count, m, n), *sizes)
    assert ("mma(" in compiled.source) == (dtype != torch.float64)


@triton.jit
def turned_batches(a, b, out, trips, B: tl.constexpr, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    batch, p = tl.arange(0, B)[:, None, None], tl.arange(0, K)[None, None, :]
    i, j = tl.arange(0, M)[None, :, None], tl.arange(0, N)
    left, total = tl.load(a + (batch * M + i) * K + p), tl.zeros((B, M, N), tl.float32)
    for trip in range(trips):
        right = tl.load(b + ((trip * B + batch) * N + j[None, :, None]) * K + p)
        total += tl.dot(left, tl.permute(right, (0, 2, 1)))
    tl.store(out + (batch * M + i) * N + j[None, None, :], total)


@seeds("0:2")
def test_random_batches(gpu, seed):
    pick = random.Random(seed).choice
    count, m, n, k = pick([1, 2, 3, 8]), pick([1, 9, 16, 40, 64]), pick([1, 8, 20, 32]), pick([4, 16, 24, 64])
    dtype = pick([torch.float16, torch.bfloat16, torch.int8, torch.float32, torch.float8_e4m3fn])
    a, b = factor(count * m, k, dtype, False), factor(3 * count * n, k, dtype, False)
    gpu.agree(turned_batches, (1,), a, b, torch.zeros(count, m, n), 3, count, m, n, k)


@triton.jit
def causal_attention(q, k, v, out, length, ROWS: tl.constexpr, KEYS: tl.constexpr, DIM: tl.constexpr):
    head = (tl.program_id(1) * tl.num_programs(2) + tl.program_id(2)) * length * DIM
    i, d = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, DIM)[None, :]
    query = tl.load(q + head + i * DIM + d, mask=i < length, other=0)
    top = tl.full((ROWS,), float("-inf"), tl.float32)
    total = tl.zeros((ROWS,), tl.float32)
    mixed = tl.zeros((ROWS, DIM), tl.float32)
    for start in range(0, tl.minimum((tl.program_id(0) + 1) * ROWS, length), KEYS):
        j = start + tl.arange(0, KEYS)
        at, live = head + j[:, None] * DIM + d, j[:, None] < length
        score = tl.dot(query, tl.trans(tl.load(k + at, mask=live, other=0))) * 0.125
        score += tl.where((i >= j[None, :]) & (j[None, :] < length), 0, -1e30)
        new_top = tl.maximum(top, tl.max(score, 1))
        weight, fade = tl.exp(score - new_top[:, None]), tl.exp(top - new_top)
        total = total * fade + tl.sum(weight, 1)
        mixed = tl.dot(weight.to(query.dtype), tl.load(v + at, mask=live, other=0), mixed * fade[:, None])
        top = new_top
    tl.store(out + head + i * DIM + d, mixed / total[:, None], mask=i < length)


@pytest.mark.parametrize(("heads", "length", "rows"), [((1, 1), 300, 128), ((2, 1), 129, 64)])
def test_causal_attention(gpu, heads, length, rows):
    q, k, v = (torch.randn(*heads, length, 64).half() for _ in range(3))
    out = torch.zeros(q.shape)
    gpu.launch(causal_attention, (triton.cdiv(length, rows), *heads), q, k, v, out, length, rows, 64, 64)
    want = torch.nn.functional.scaled_dot_product_attention(q.float(), k.float(), v.float(), is_causal=True)
    torch.testing.assert_close(out, want, rtol=0, atol=2e-3)


@triton.jit
def visit(x, seen, SHAPE: tl.constexpr):
    i, j, k = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    total = tl.zeros((16, 16), tl.float32)
    for _ in range(j // 4 if SHAPE == "falling" else 0, (k + 4) // 4 if SHAPE == "rising" else 1 + (SHAPE == "square")):
        total = tl.dot(tl.load(x + at + i % 2), tl.load(x + at + j % 2), total)
    place = seen + (k * tl.num_programs(1) + j) * tl.num_programs(0) + i
    tl.store(place, tl.load(place) + 1 + tl.max(total).to(tl.int32))


@pytest.mark.parametrize(("shape", "grid"), [("rising", (47, 3, 4)), ("falling", (5, 130, 1)), ("square", (19, 3, 2))])
def test_reordered_programs_each_run_once(gpu, shape, grid):
    seen = torch.zeros(grid, dtype=torch.int32)
    assert "place_in_bands" in gpu.launch(visit, grid, torch.zeros(257).half(), seen, shape).source
    assert torch.equal(seen, torch.ones_like(seen))


@triton.jit
def windows(x, out, first, stride, jump, limit, period, rounds):
    i, j, p = tl.arange(0, 128)[:, None], tl.arange(0, 64)[None, :], tl.arange(0, 64)[:, None]
    total = tl.zeros((128, 64), tl.float32)
    for turn in range(rounds):
        for step in range(turn + 2):
            rows = (first + step * jump + i) % period
            left = tl.load(x + rows * stride + j, mask=rows <= limit, other=0)
            total = tl.dot(left, tl.load(x + (step - 1) * 72 + p * 64 + j), total)
        tl.store(x + p * 64 + j, tl.load(x + p * 64 + j) * -1)
    tl.store(out + i * 64 + j, total)


@pytest.mark.parametrize(
    ("first", "stride", "jump", "limit", "period"),
    [
        (0, 64, 16, 1008, 1008),
        (0, 80, 16, 160, 1008),  # masked in the last trips
        (16, 16, 32, 1008, 176),  # rows that overlap, then wrap round
        (0, -64, 16, 1008, 1008),
        (0, 0, 16, 1008, 1008),
        (2**31 - 144, 64, 16, 1008, 128),  # the index overflows
        (0, 68, 17, 144, 1008),
    ],
)
def test_tiles_that_are_plain_rectangles_in_some_trips(gpu, first, stride, jump, limit, period):
    x = factor(1, 1 << 16, torch.float16, False)[0, 1 << 15 :]
    compiled = gpu.agree(windows, (1,), x, torch.ones(128, 64), first, stride, jump, limit, period, 3)
    assert ("copy_tile" in compiled.source) == ("wgmma" in compiled.source)


@triton.jit
def edges(a, b, out, m, n, k, first, HOW: tl.constexpr):
    i, j, p = first + tl.arange(0, 128), first + tl.arange(0, 128), tl.arange(0, 64)
    if HOW == "where":
        rows, columns = tl.where(i < m, i, 0), tl.where(j >= n, 3, j)
    elif HOW == "minimum":
        rows, columns = tl.minimum(i, m - 1), tl.minimum(n - 1, tl.maximum(j, 0))
    else:
        rows, columns = i % m, j % n
    total = tl.zeros((128, 128), tl.float32)
    for start in range(0, k, 64):
        left = tl.load(a + rows[:, None] * k + (start + p)[None, :])
        total = tl.dot(left, tl.load(b + (start + p)[:, None] * n + columns[None, :]), total)
    tl.store(out + (i - first)[:, None] * 128 + (j - first)[None, :], total)


@pytest.mark.parametrize(("how", "warps"), [("where", 8), ("minimum", 4), ("remainder", 4)])
def test_indices_kept_in_range_at_an_edge(gpu, how, warps):
    for m, n, first in [(256, 256, 128), (208, 256, 128), (256, 208, 128), (48, 80, 0), (176, 144, 16)]:
        a, b = factor(m, 320, torch.float16, False), factor(320, n, torch.float16, False)
        compiled = gpu.agree(edges, (1,), a, b, torch.ones(128, 128), m, n, 320, first, how, num_warps=warps)
        assert len(set(re.findall(r"copy_tile\((v\d+)", compiled.source))) == (2 if "wgmma" in compiled.source else 0)


@triton.jit
def masked_products(x, terms, out, rounds):
    i, j = tl.arange(0, 16)[:, None], tl.arange(0, 16)[None, :]
    square = tl.load(x + i * 16 + j)
    for turn in range(rounds):
        at = terms + 6 * turn
        left = tl.load(at) + i * tl.load(at + 1) - j * tl.load(at + 2)
        right = (tl.load(at + 3) + j * tl.load(at + 4)) % tl.load(at + 5)
        kept = tl.where((left < right) | (left.to(tl.int64) > 2**30), tl.dot(square, square), 0.5)
        tl.store(out + turn * 256 + i * 16 + j, kept)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.int64])
def test_masks_are_skipped_only_where_they_hold(gpu, dtype):
    pick, top = random.Random(0).choice, torch.iinfo(dtype).max
    starts = [0, 1, -1, 15, 16, 40, -40, -100, top, top - 15, top - 14, -top, 14 - top]
    steps = [0, 0, 1, 1, -1, 2, top // 15, top // 7, -top]
    terms = [[pick(each) for each in (starts, steps, steps, starts, steps, starts)] for _ in range(600)]
    x, out = factor(16, 16, torch.float16, False), torch.zeros(len(terms), 16, 16)
    gpu.agree(masked_products, (1,), x, torch.tensor(terms, dtype=dtype), out, len(terms))
