"""Shapes, slices, reductions, scans and products, against PyTorch."""

import math
import random

import pytest
import torch
import triton
import triton.language as tl
import triton.language.extra.cann.extension as al


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (lambda x: x[:, None, :, :] + x[None], lambda x: x[:, None] + x[None]),
        (lambda x: x.permute(2, 0, 1).reshape(6, 5), lambda x: x.permute(2, 0, 1).reshape(6, 5)),
        (lambda x: x.T, lambda x: x.mT),
        (lambda x: tl.expand_dims(x, (0, -1)), lambda x: x[None, ..., None]),
        (lambda x: tl.flip(x, 1), lambda x: x.flip(1)),
        (lambda x: tl.join(x, 0.5), lambda x: torch.stack([x, torch.full_like(x, 0.5)], -1)),
        (lambda x: tl.sub(*x.split()), lambda x: x[..., 0] - x[..., 1]),
        (lambda x: tl.interleave(x, -x), lambda x: torch.stack([x, -x], -1).flatten(-2)),
        (lambda x: tl.cat(x, x * 2, dim=1), lambda x: torch.cat([x, x * 2], 1)),
        (lambda x: tl.sort(x, 1, descending=True), lambda x: x.sort(1, descending=True).values),
        (lambda x: tl.topk(x, 2, dim=1), lambda x: x.topk(2, 1).values),
        (lambda x: tl.softmax(x, 1), lambda x: x.softmax(1)),
        (lambda x: x.sum(-2, keep_dims=True), lambda x: x.sum(-2, keepdim=True)),
        (lambda x: tl.min(x), lambda x: x.min()),
        (lambda x: tl.argmax(x, 1), lambda x: x.argmax(1).int()),
        (lambda x: tl.min(x, 0, return_indices=True)[1], lambda x: x.argmin(0).int()),
        (lambda x: tl.cumsum(x, 1, reverse=True), lambda x: x.flip(1).cumsum(1).flip(1)),
        (lambda x: tl.cumprod(x, 0), lambda x: x.cumprod(0)),
        (lambda x: al.get_element(x, (tl.num_programs(0), 4, 0)), lambda x: x[1, 4, 0]),
    ],
)
def test_on_a_tile_of_odd_shape(check, function, reference):
    x = torch.randn(3, 5, 2)
    check(function, x, want=reference(x))


@pytest.mark.parametrize("seed", range(6))
def test_random_slices(check, seed):
    draw = random.Random(seed)
    shape = [draw.randint(1, 9) for _ in range(draw.randint(1, 3))]
    strides = [draw.randint(1, 3) for _ in shape]
    sizes = [draw.randint(1, (length - 1) // stride + 1) for length, stride in zip(shape, strides, strict=True)]
    spans = [(size - 1) * stride + 1 for size, stride in zip(sizes, strides, strict=True)]
    starts = [draw.randint(0, length - span) for length, span in zip(shape, spans, strict=True)]
    window = tuple(map(slice, starts, map(sum, zip(starts, spans, strict=True)), strides))

    def double_the_window(x):
        offsets = [start + tl.program_id(0) * (seed % 2) for start in starts]
        return al.insert_slice(x, 2 * al.extract_slice(x, offsets, sizes, strides), offsets, sizes, strides)

    x = torch.randn(shape)
    want = x.clone()
    want[window] *= 2
    check(double_the_window, x, want=want, device="npu")


def test_gather_stays_inside_its_tile(check):
    x, index = torch.randn(2, 5), torch.tensor([[4, 0, -1], [99, -99, 2]])
    check(lambda x, i: tl.gather(x, i, 1), x, index, want=x.gather(1, torch.tensor([[4, 0, 4], [4, 0, 2]])))


def test_argmax_takes_the_first_of_equals_and_skips_nan(check):
    x = torch.tensor([[1, 3, 3], [math.nan, 2, 1], [math.nan] * 3, [-math.inf] * 3])
    check(lambda x: tl.argmax(x, 1), x, want=torch.tensor([1, 1, 0, 0], dtype=torch.int32))


def test_a_long_half_scan_keeps_its_digits(check):
    check(tl.cumsum, torch.ones(4096).half(), want=torch.arange(1, 4097).half())


def test_histogram_drops_what_is_masked_or_out_of_range(check):
    x = torch.tensor([0, 2, 2, 1, 7, -1, 1 << 32])
    check(lambda x: tl.histogram(x, 3, mask=x != 1), x, want=torch.tensor([1, 0, 2], dtype=torch.int32))


@triton.jit
def compose(scale_a, shift_a, scale_b, shift_b):
    return scale_a * scale_b, shift_a * scale_b + shift_b


@triton.jit
def larger_magnitude(a, b):
    tl.static_assert((a + tl.zeros((1,), tl.int1)).dtype.is_floating())
    if tl.abs(a) > tl.abs(b):
        return a
    return b


@triton.jit
def collatz_steps(n):
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def test_a_scan_keeps_the_order_of_its_operands(check):
    scale, shift = torch.rand(2, 7), torch.randn(2, 7)
    want = shift.clone()
    for step in range(1, 7):
        want[:, step] += want[:, step - 1] * scale[:, step]
    check(lambda a, b: tl.associative_scan((a, b), 1, compose)[1], scale, shift, want=want)


def test_a_reduction_whose_function_branches(check):
    x = torch.randn(5, 3)
    check(lambda x: tl.reduce(x, 0, larger_magnitude), x, want=x.gather(0, x.abs().argmax(0)[None])[0])


@triton.jit
def keep_larger(a, a_index, b, b_index):
    keep = (a > b) | ((a == b) & (a_index < b_index))
    return tl.where(keep, a, b), tl.where(keep, a_index, b_index)


@pytest.mark.parametrize("device", ["cpu", "npu"])
def test_an_argmax_gives_one_of_its_indices(check, device):
    def label_of_largest(x, labels):
        return tl.reduce((x, labels), 1, keep_larger)[1]

    x, labels = torch.randn(3, 5), torch.randint(100, 200, (3, 5))
    check(label_of_largest, x, labels, want=labels.gather(1, x.argmax(1, keepdim=True))[:, 0], device=device)


def test_map_elementwise_loops_in_each_element(check):
    x = torch.tensor([[1, 6], [7, 27]])
    check(lambda x: tl.map_elementwise(collatz_steps, x), x, want=torch.tensor([[0, 8], [16, 111]], dtype=torch.int32))


@pytest.mark.parametrize(
    ("dtype", "wide"),
    [
        (torch.int8, torch.int32),
        (torch.bfloat16, torch.float32),
        (torch.float8_e5m2, torch.float32),
        (torch.float64,) * 2,
    ],
)
def test_batched_dot(check, dtype, wide):
    a, b = (torch.randint(-4, 5, shape).to(dtype) for shape in [(2, 3, 5), (2, 5, 7)])
    start = torch.ones(2, 3, 7, dtype=wide)
    check(tl.dot, a, b, start, want=a.to(wide) @ b.to(wide) + start)


def test_dot_scaled_unpacks_fp4(check):
    packed, scale = torch.randint(256, (3, 32), dtype=torch.uint8), torch.randint(125, 130, (3, 2), dtype=torch.uint8)
    b = torch.randint(-3, 4, (64, 5)).bfloat16()
    magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    a = torch.cat([magnitudes, -magnitudes])[torch.stack([packed & 15, packed >> 4], -1).flatten(1).long()]
    want = (a * (2.0 ** (scale - 127.0)).repeat_interleave(32, 1)) @ b.float()
    check(lambda a, s, b: tl.dot_scaled(a, s, "e2m1", b, None, "bf16"), packed, scale, b, want=want)


# Known answers from Random123's kat_vectors.
@pytest.mark.parametrize(
    ("word", "want"),
    [
        (0, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        (0xFFFFFFFF, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    ],
)
def test_philox(check, word, want):
    def words(c):
        a, b, c, d = tl.philox(word << 32 | word, c, c, c, c)
        return tl.cat(tl.cat(a, b), tl.cat(c, d)).to(tl.int64)

    check(words, torch.tensor([word], dtype=torch.uint32), want=torch.tensor(want))


def test_random_floats_have_the_right_moments(check):
    def moments():
        at = tl.arange(0, 1 << 16)
        uniform, normal = tl.rand(5, at), tl.randn(5, at)
        return tl.join(tl.join(tl.sum(uniform), tl.sum(normal)), tl.sum(normal * normal)) / at.numel

    check(moments, want=torch.tensor([[0.5, 1], [0, 1]]), atol=0.02, rtol=0)
