"""Unrolled loops, many pointers and many axes: right results, from code that grows no faster than the kernel."""

import numpy as np
import pytest
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit
def advances(x, TRIPS: tl.constexpr):
    at, total = x + tl.arange(0, 64), tl.zeros((64,), tl.int32)
    for _ in tl.static_range(TRIPS):
        total += tl.load(at)
        at += 64
    tl.store(x + tl.arange(0, 64), total)


@triton.jit
def hashes(x, TRIPS: tl.constexpr):
    state = tl.arange(0, 64)
    for trip in tl.static_range(TRIPS):
        state = state * 3 + trip
        tl.store(x + trip * 64 + tl.arange(0, 64), state)


@triton.jit
def chains(x, TRIPS: tl.constexpr):
    value = tl.load(x + tl.arange(0, 64))
    for trip in tl.static_range(TRIPS):
        value = value * 3 ^ trip
    tl.store(x + tl.arange(0, 64), value)


def gpu_source(kernel, trips):
    source = triton.compiler.ASTSource(kernel, {"x": "*i32"}, {"TRIPS": trips})
    return triton.compile(source, GPUTarget("cuda", 90, 32)).source


@pytest.mark.parametrize("kernel", [advances, hashes])
def test_code_grows_as_the_kernel_does(kernel):
    x = np.zeros(1, np.int32)
    for source in (gpu_source, lambda kernel, trips: kernel.warmup(x, trips, grid=(1,)).source):
        assert source(kernel, 400).count("\n") < 2.5 * source(kernel, 200).count("\n")


def test_a_very_long_chain_needs_no_deep_stack():
    assert gpu_source(chains, 20_000).count(" ^ ") >= 19_999


def test_an_advancing_pointer_reads_every_row():
    x = np.arange(300 * 64, dtype=np.int32).reshape(300, 64)
    want = x.sum(0)
    assert "boundary" in advances[(1,)](x, 300).asm["lowered"]
    assert np.array_equal(x[0], want)


def test_a_long_chain_of_scalars():
    @triton.jit
    def kernel(x):
        value = tl.load(x)
        for trip in tl.static_range(500):
            value = value * 3 ^ trip
        tl.store(x, value)

    x, want = np.ones(1, np.uint32), 1
    for trip in range(500):
        want = (want * 3 ^ trip) % 2**32
    assert "opaque" in kernel[(1,)](x).asm["lowered"] and x[0] == want


def test_many_pointers_that_overlap_the_result():
    @triton.jit
    def kernel(sources, out):
        total = tl.zeros((64,), tl.int32)
        for which in tl.static_range(len(sources)):
            total = total * 3 + tl.load(sources[which] + tl.arange(0, 64))
        tl.store(out + tl.arange(0, 64), total)

    x, want = np.arange(200, dtype=np.int32), np.zeros(64, np.int32)
    for start in range(100):
        want = want * 3 + x[start : start + 64]
    kernel[(1,)](tuple(x[start:] for start in range(100)), x[50:])
    assert np.array_equal(x[50:114], want)


@pytest.mark.parametrize("lowering", ["fast", "plain"])
@pytest.mark.parametrize("shape", [(2,) * 18, (2, 1, 4, 2, 2, 1, 8, 2, 2)])
def test_a_permutation_of_many_axes(shape, lowering):
    @triton.jit
    def kernel(x, out, COUNT: tl.constexpr, SHAPE: tl.constexpr, ORDER: tl.constexpr):
        tile = tl.permute(tl.reshape(tl.load(x + tl.arange(0, COUNT)), SHAPE), ORDER)
        tl.store(out + tl.arange(0, COUNT), tl.reshape(tile + tl.sum(tile, 3, keep_dims=True), (COUNT,)))

    rng = np.random.default_rng(0)
    x, order = rng.integers(0, 1000, shape, np.int32), tuple(rng.permutation(len(shape)).tolist())
    out, want = np.zeros(x.size, np.int32), x.transpose(order)
    compiled = kernel[(1,)](x, out, x.size, shape, order, lowering=lowering)
    assert np.array_equal(out, (want + want.sum(3, keepdims=True)).ravel())
    assert max(len(line) - len(line.lstrip()) for line in compiled.asm["lowered"].splitlines()) <= 2 * 6
