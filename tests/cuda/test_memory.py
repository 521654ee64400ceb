"""Loads, stores and layouts, against the CPU's plain lowering."""

import pytest
import torch
import triton
import triton.language as tl


def numbers(count, dtype, skip=0):
    """`skip` elements into its storage, with more behind it, so that stray writes show."""
    return torch.randint(-100, 100, (skip + count + 24,)).to(dtype)[skip : skip + count]


@triton.jit
def add(a, b, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(a + i, mask=i < n) + tl.load(b + i, mask=i < n - 3, other=7), mask=i < n)


@pytest.mark.parametrize(
    ("dtype", "block", "n", "skips"),
    [
        (torch.bfloat16, 1024, 4096, (0, 0, 0)),
        (torch.bfloat16, 1024, 3001, (0, 0, 0)),
        (torch.float16, 1024, 3001, (1, 2, 3)),
        (torch.int16, 256, 999, (3, 0, 1)),
        (torch.int8, 4096, 9000, (0, 5, 0)),
        (torch.float32, 1, 3, (0, 0, 0)),
        (torch.float32, 37, 100, (0, 1, 0)),
        (torch.float64, 3000, 7001, (0, 0, 1)),
        (torch.int64, 12288, 20000, (0, 0, 0)),
        (torch.float32, 50000, 99999, (0, 0, 0)),
        (torch.int16, 1 << 20, (1 << 20) + 5, (1, 0, 0)),
    ],
)
def test_any_length_and_alignment(gpu, dtype, block, n, skips):
    gpu.agree(add, (triton.cdiv(n, block),), *(numbers(n, dtype, skip) for skip in skips), n, BLOCK=block)


@triton.jit
def shift_in_place(x, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    for turn in range(3):
        tl.store(x + 1 + i, tl.load(x + i) + turn)
        tl.store(x, tl.load(x + BLOCK))
        tl.store(x + BLOCK - i, tl.load(x + i) * 3)


@pytest.mark.parametrize("block", [100, 4096, 70000])
def test_a_tile_is_loaded_before_it_is_stored_and_later_loads_see_it(gpu, block):
    gpu.agree(shift_in_place, (1,), numbers(block + 1, torch.int32), BLOCK=block)


@triton.jit
def transpose(x, out, rows, columns, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    i = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    j = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    live = (i < rows) & (j < columns)
    tl.store(out + j * rows + i, tl.load(x + i * columns + j, mask=live) + 1, mask=live)


@pytest.mark.parametrize(
    ("dtype", "shape", "tile"),
    [
        (torch.bfloat16, (128, 80), (64, 64)),
        (torch.float32, (50, 70), (24, 40)),
        (torch.int8, (33, 65), (7, 13)),
        (torch.float64, (300, 200), (256, 160)),
    ],
)
def test_transpose(gpu, dtype, shape, tile):
    count, grid = shape[0] * shape[1], tuple(map(triton.cdiv, shape, tile))
    gpu.agree(transpose, grid, numbers(count, dtype), numbers(count, dtype), *shape, *tile)


@triton.jit
def gather_rows(x, rows, scale, out, count, WIDTH: tl.constexpr, ROWS: tl.constexpr):
    r = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    j = tl.arange(0, WIDTH)
    at = tl.load(rows + r, mask=r < count)[:, None] * WIDTH + j[None, :]
    value = tl.load(x + at, mask=(r < count)[:, None]) * tl.load(scale + j)[None, :]
    tl.store(out + r[:, None] * WIDTH + j[None, :], value, mask=(r < count)[:, None])


@pytest.mark.parametrize(("width", "rows"), [(1024, 4), (96, 40), (5, 3), (640, 100)])
def test_rows_chosen_by_data(gpu, width, rows):
    count = 2 * rows - 1
    x, scale, out = (numbers(size, torch.float16) for size in (count * width, width, count * width))
    gpu.agree(gather_rows, (2,), x, torch.randperm(count), scale, out, count, width, rows)


@triton.jit
def scrambled(x, out, start, width, pitch, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    flat = start + i
    total = tl.load(x + 4096 + flat // width * pitch + flat % width) + tl.load(x + BLOCK - i) * tl.load(x + 2 * i)
    total += tl.load(x + 200 + (flat + 100).to(tl.int8)) + tl.load(x + (flat & 63) + (i >> 6) * pitch, mask=i >= width)
    tl.store(out + i, total, mask=i % 5 != 3)


def test_addresses_that_are_consecutive_only_in_places(gpu):
    for start, width, pitch in [(0, 64, 80), (-48, 16, 32), (3, 37, 40), (-501, 37, 37)]:
        gpu.agree(scrambled, (1,), numbers(9000, torch.int16), numbers(1024, torch.int16), start, width, pitch, 1024)


@triton.jit
def views(x, picks, out, A: tl.constexpr, B: tl.constexpr, C: tl.constexpr):
    flat = tl.arange(0, A * B * C)
    cube = tl.reshape(tl.load(x + flat), (A, B, C))
    turned = tl.reshape(tl.permute(cube, (2, 0, 1)), (A * B, C))
    left, right = tl.split(tl.reshape(turned, (A * B * C // 2, 2)))
    mixed = tl.reshape(tl.join(right, left - right), (A * B * C,))
    tl.store(out + flat, tl.gather(mixed, tl.load(picks + flat), 0) + mixed)


@pytest.mark.parametrize("shape", [(2, 3, 5), (8, 16, 16), (40, 50, 30)])
def test_views(gpu, shape):
    count = shape[0] * shape[1] * shape[2]
    picks = torch.randint(count, (count,), dtype=torch.int32)
    gpu.agree(views, (1,), numbers(count, torch.int32), picks, numbers(count, torch.int32), *shape)


@triton.jit
def carried(x, out, trips, N: tl.constexpr):
    at = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    tile, other = tl.load(x + at), tl.zeros((N, N), tl.int32)
    turn = 0
    while turn < trips:
        if tl.sum(tile) % 2 == 0:
            tile, other = tl.trans(tile) + other, tile
        else:
            tile += tl.max(other, 0)[:, None] + 1
        turn += 1
    if tl.program_id(0) == 1:
        return
    tl.store(out + at, tile - other)


@pytest.mark.parametrize("n", [3, 32, 200])
def test_tiles_carried_through_control_flow(gpu, n):
    gpu.agree(carried, (2,), numbers(n * n, torch.int32), numbers(n * n, torch.int32), 5, N=n)


@triton.jit
def arithmetic(x, y, out, narrow, N: tl.constexpr):
    i = tl.arange(0, N)
    a, b = tl.load(x + i), tl.load(y + i)
    tl.store(out + i, a * b + (a // b) - (a % b) + (a << b) + (a >> b) - tl.abs(a) + tl.maximum(a, b))
    tl.store(narrow + i, (a.to(tl.float32) / 7).to(narrow.dtype.element_ty))


@pytest.mark.parametrize(
    ("dtype", "narrow"),
    [(torch.int8, torch.float8_e4m3fn), (torch.int32, torch.bfloat16), (torch.int64, torch.float16)],
)
def test_integers_wrap(gpu, dtype, narrow):
    limits = torch.iinfo(dtype)
    edges = torch.tensor([limits.min, limits.min + 1, -65, -1, 0, 1, 7, 31, 64, limits.max], dtype=dtype)
    x, y = (each.contiguous() for each in torch.cartesian_prod(edges, edges).T)
    gpu.agree(arithmetic, (1,), x, y, torch.zeros_like(x), torch.zeros(100).to(narrow), N=100)


@triton.jit
def flat_lookup(table, ids, scales, out, sums, n, width, N: tl.constexpr):
    i = tl.program_id(0) * N + tl.arange(0, N)
    row = tl.load(ids + i // width, i < n, 0)
    at = tl.where(row < 0, row + 9, row) * width + i % width
    value = tl.load(table + at, i < n) * tl.load(scales + i // width % 5, i < n)
    tl.store(out + i, value, i < n)
    tl.atomic_add(sums + at, value, (i < n) & (row != 2))


@pytest.mark.parametrize("width", [3, 20, 48, 50])
def test_rows_picked_by_a_flat_index_move_by_vectors(gpu, width):
    table, scales, ids = torch.randint(9, (9, width)).float(), torch.arange(5.0), torch.randint(-9, 9, (70,))
    arguments = table, ids, scales, torch.zeros(70, width), torch.zeros(9, width), 70 * width - 1, width, 1024
    assert "load_x4(v" in gpu.agree(flat_lookup, (triton.cdiv(70 * width, 1024),), *arguments).source


@triton.jit
def running_product(x, out, stride, trips, N: tl.constexpr):
    at, state = tl.program_id(0) * N + tl.arange(0, N), tl.zeros((N,), tl.float32)
    for trip in range(trips):
        state = (state + tl.load(x + trip * stride + at)) % 7
        tl.store(out + trip * stride + at, state)


@pytest.mark.parametrize("rows_ahead", [-1, 0, 1, 5, 45])
def test_a_loop_that_copies_ahead_sees_its_own_stores(gpu, rows_ahead):
    memory = torch.randint(7, (100, 128)).float()
    compiled = gpu.agree(running_product, (2,), memory[1:], memory[1 + rows_ahead :], 128, 40, 64)
    assert "commit_copies" in compiled.source
