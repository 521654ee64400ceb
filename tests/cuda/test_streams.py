"""Loads that a loop of products copies ahead of time give what they would have given where they stand."""

import random

import pytest
import torch
import triton
import triton.language as tl

from .conftest import seeds
from .test_products import factor


@triton.jit
def scaled_product(x, codes, scales, signs, out, rows, trips, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    i, j, p = tl.arange(0, M) % rows, tl.arange(0, N), tl.arange(0, K)
    total = tl.zeros((M, N), tl.float32)
    for trip in range(trips):
        left = tl.load(x + (i[:, None] * trips + trip) * K + p[None, :])
        right = tl.load(codes + (trip * K + p[:, None]) * N + j[None, :], p[:, None] < K - trip, 0)
        product = tl.dot(left, right.to(left.dtype)) * tl.load(scales + i * trips + trip)[:, None]
        total += product * tl.load(signs + trip) + tl.load(scales + trip * N + j)[None, :] + tl.sum(left, 1)[:, None]
    tl.store(out + tl.arange(0, M)[:, None] * N + j[None, :], total)


@seeds("0:3")
def test_loads_of_every_kind_beside_a_product(gpu, seed):
    pick = random.Random(seed).choice
    m, n, k, trips = pick([5, 16, 64, 128]), pick([8, 24, 32, 64]), pick([8, 16, 32, 48]), pick([3, 2, 6])
    x = factor(m, trips * k, pick([torch.float16, torch.bfloat16, torch.float32]), False)
    codes = factor(trips * k, n, pick([torch.int8, torch.float8_e4m3fn, torch.int32, x.dtype]), False)
    scales, signs = factor(trips, m + n, torch.float32, False), factor(1, trips, torch.int64, False)
    compiled = gpu.agree(scaled_product, (1,), x, codes, scales, signs, torch.zeros(m, n), m - 2, trips, m, n, k)
    assert "copy_element<8>" in compiled.source


@triton.jit
def recurrence(source, target, counts, stride, trips, N: tl.constexpr):
    at = tl.arange(0, N)[:, None] * stride + tl.arange(0, N)[None, :]
    state = tl.full((N, N), 1, tl.float16)
    for trip in range(trips):
        tl.store(target + trip * N * stride + at, state)
        sums = tl.dot(tl.load(source + trip * N * stride + at), state) + tl.load(counts + trip // 2)
        tl.atomic_add(counts + trip, 1.0)
        state = (sums % 3 - 1).to(tl.float16)


@pytest.mark.parametrize(
    ("distance", "stride"),
    [(8192, 32), (0, 32), (1024, 32), (2048 + 8, 32), (-1024 + 8, 32), (4096, 32), (32, 64), (1024, -32)],
)
def test_a_loop_that_writes_what_it_has_copied(gpu, distance, stride):
    memory = factor(1, 1 << 15, torch.float16, False)[0]
    source, target = memory[1 << 13 :], memory[(1 << 13) + distance :]
    assert "copy_async" in gpu.agree(recurrence, (1,), source, target, torch.zeros(6), stride, 6, N=32).source


@triton.jit
def both_ways(x, y, out, step, trips, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, STORES: tl.constexpr):
    """As in attention's gradient, one load is a factor along each of its axes."""
    i, j, p = tl.arange(0, M)[:, None], tl.arange(0, N), tl.arange(0, K)[None, :]
    fixed, total = tl.load(x + i * K + p), tl.zeros((M, K), tl.float32)
    for trip in range(trips):
        tile = tl.load(y + trip * step + j[:, None] * K + p)
        signs = tl.clamp(tl.dot(fixed, tl.trans(tile)), -1, 1).to(tile.dtype)
        total = tl.dot(signs, tile, total)
        if STORES:
            tl.store(y + (trip + 1) * M * N + i * N + j[None, :], signs)
    tl.store(out + i * K + p, total)


@seeds("0:2")
def test_a_load_that_two_products_share(gpu, seed):
    pick = random.Random(seed).choice
    m, n, k = pick([7, 16, 64, 100, 128]), pick([4, 8, 16, 24, 32, 64]), pick([8, 16, 32, 40, 64, 128])
    dtype, step = pick([torch.float16, torch.bfloat16, torch.float32]), pick([0, 16, 36, n * k])
    x, y = factor(m, k, dtype, False), factor(8, max(m, k) * n + 64, dtype, False)
    gpu.agree(both_ways, (1,), x, y, torch.zeros(m, k), step, pick([1, 3, 6]), m, n, k, pick([False, True]))


@triton.jit
def follow_links(x, links, out, trips):
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    total, page = tl.zeros((16, 16), tl.float32), 0
    for _ in range(trips):
        tile = tl.load(x + page * 256 + at)
        total = tl.dot(tile, tile, total)
        page = tl.load(links + page)
    tl.store(out + at, total + page)


def test_a_load_that_the_next_trip_takes_its_address_from(gpu):
    links = torch.tensor([3, 0, 4, 2, 1], dtype=torch.int32)
    gpu.agree(follow_links, (1,), factor(5, 256, torch.float16, False), links, torch.zeros(16, 16), 7)
