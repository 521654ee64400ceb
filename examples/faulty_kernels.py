"""One bug of each kind, for `lowland check --nan --soc Ascend910B3 faulty_kernels.py`. See docs/reference/check.md.

Run it only under `lowland check`: some of these kernels write outside their tensors.
"""

import torch
import triton
import triton.language as tl


@triton.jit
def double(x, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at, mask=at < n)
    tl.store(x + at, 2 * values, mask=at <= n)


@triton.jit
def row_sums(x, out, WIDTH: tl.constexpr):
    row = tl.load(x + tl.program_id(0) * WIDTH + tl.arange(0, WIDTH))
    tl.store(out + tl.program_id(0), tl.sum(row))


@triton.jit
def first_of_each(addresses, out):
    layer = tl.load(addresses + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tl.store(out + tl.program_id(0), tl.load(layer))


@triton.jit
def total(x, out, BLOCK: tl.constexpr):
    part = tl.sum(tl.load(x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)))
    so_far = tl.load(out)
    tl.store(out, so_far + part)


@triton.jit
def read_page(cache, out, page, page_size):
    at = tl.arange(0, 16)
    tl.store(out + at, tl.load(cache + page * page_size + at))


@triton.jit
def mean_lengths(sums, counts, out, n):
    at = tl.arange(0, 8)
    means = tl.load(sums + at, mask=at < n) // tl.load(counts + at, mask=at < n)
    tl.store(out + at, means, mask=at < n)


@triton.jit
def softmax(x, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    weights = tl.exp(tl.load(x + at, mask=at < n, other=float("-inf")))
    tl.store(x + at, weights / tl.sum(weights), mask=at < n)


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    left = tl.load(x + at, mask=at < n)
    right = tl.load(y + at, mask=at < n)
    tl.store(out + at, left + right, mask=at < n)


def ones(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.ones(shape, dtype=dtype, device="npu")


double[(4,)](ones(1000), 1000, BLOCK=256)
row_sums[(8,)](ones(8, 48)[:, :16], ones(8), WIDTH=16)
first_of_each[(1,)](torch.tensor([ones(1 << 24).data_ptr()], device="npu"), ones(1))
total[(2,)](torch.arange(512.0, device="npu"), ones(1), BLOCK=256)
read_page[(1,)](torch.empty(33_000, 65_536, dtype=torch.int8, device="npu"), ones(16), 32_999, 65_536)
mean_lengths[(1,)](ones(3, dtype=torch.int32), torch.tensor([4, 0, 2], dtype=torch.int32, device="npu"), ones(3), 3)
softmax[(1,)](100 * ones(5), 5, BLOCK=8)
add[(3,)](ones(70_000), ones(70_000), ones(70_000), 70_000, BLOCK=32_768)
add[(70_000,)](ones(70_000), ones(70_000), ones(70_000, dtype=torch.float64), 70_000, BLOCK=1, maxnreg=128)
