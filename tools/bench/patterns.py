"""Times one small kernel for each pattern that real kernels are made of, beside the same work in PyTorch.

lowland run -m tools.bench.patterns
"""

import argparse
import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

from tools.bench import pairs
from tools.bench.pairs import Pair

ELEMENTS = 1 << 20
CASES: dict[str, Callable[[], Pair]] = {}


def cases(name: str, *variants: Any) -> Callable[[Callable[..., Pair]], None]:
    def register(build: Callable[..., Pair]) -> None:
        for variant in variants:
            values = variant if isinstance(variant, tuple) else (variant,)
            words = (str(value).removeprefix("torch.") for value in values)
            CASES[" ".join([name, *words])] = functools.partial(build, *values)

    return register


def unwritten(like: torch.Tensor) -> torch.Tensor:
    """An output in which whatever a kernel leaves out fails the check."""
    return torch.full_like(like, float("nan") if like.is_floating_point() else -(1 << 30))


def launch(kernel: Any, grid: tuple[int, ...], out: torch.Tensor, *arguments: Any) -> Callable[[], torch.Tensor]:
    return lambda: (kernel[grid](out, *arguments), out)[1]


@triton.jit
def matmul(out, a, b, m, n, k, b_row, b_column, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    i = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    j = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    p = tl.arange(0, BK)
    left = a + i % m * k + p[None, :]
    right = b + p[:, None] * b_row + j % n * b_column
    total = tl.zeros((BM, BN), tl.int32 if a.dtype.element_ty == tl.int8 else tl.float32)
    for start in range(0, k, BK):
        total += tl.dot(tl.load(left, p[None, :] < k - start, 0), tl.load(right, p[:, None] < k - start, 0))
        left += BK
        right += BK * b_row
    tl.store(out + i * n + j, total, (i < m) & (j < n))


def product(dtype: torch.dtype, m: int, n: int, k: int, tile: tuple[int, int, int], turned: bool) -> Pair:
    """The peer is float32 whatever the type, since PyTorch's other products are slow on many processors."""
    a, b = (torch.randint(-9, 9, shape).to(dtype) for shape in [(m, k), (n, k) if turned else (k, n)])
    b = b.T if turned else b
    out = torch.empty(m, n, dtype=torch.int32 if dtype == torch.int8 else torch.float32)
    grid = triton.cdiv(m, tile[0]), triton.cdiv(n, tile[1])
    kernel = launch(matmul, grid, out, a, b, m, n, k, *b.stride(), *tile)
    return kernel, functools.partial(torch.mm, a.float(), b.float())


@cases("dot", torch.float32, torch.float16, torch.bfloat16, torch.int8)
def _(dtype: torch.dtype) -> Pair:
    return product(dtype, 768, 768, 768, (128, 128, 64), False)


@cases("dot transposed", torch.float32, torch.bfloat16, torch.int8)
def _(dtype: torch.dtype) -> Pair:
    return product(dtype, 768, 768, 768, (128, 128, 64), True)


@cases("dot tile", 16, 32, 64)
def _(side: int) -> Pair:
    return product(torch.float32, 500, 500, 500, (side, side, side), False)


@cases("dot rows", (1, "kn"), (1, "nk"), (16, "kn"), (16, "nk"))
def _(rows: int, layout: str) -> Pair:
    return product(torch.float32, rows, 1024, 1024, (rows, 64, 128), layout == "nk")


@triton.jit
def batched_dot(out, a, b, SIDE: tl.constexpr):
    at = (tl.program_id(0) * SIDE + tl.arange(0, SIDE)[:, None]) * SIDE + tl.arange(0, SIDE)[None, :]
    tl.store(out + at, tl.dot(tl.load(a + at), tl.load(b + at)))


@cases("dot batch", 4, 16, 23)
def _(side: int) -> Pair:
    a, b, out = torch.randn(3, 1024, side, side)
    return launch(batched_dot, (1024,), out, a, b, side), lambda: a @ b


@triton.jit
def on_rows(out, x, rows, columns, WHAT: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    i = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    j = tl.arange(0, COLUMNS)[None, :]
    at, live = i[:, None] * columns + j, (i[:, None] < rows) & (j < columns)
    tile = tl.load(x + at, live, other=0.0 if WHAT == "sum" else float("-inf"))
    if WHAT == "sum":
        tl.store(out + i, tl.sum(tile, 1), i < rows)
    elif WHAT == "argmax":
        tl.store(out + i, tl.argmax(tile, 1), i < rows)
    elif WHAT == "softmax":
        weight = tl.exp(tile - tl.max(tile, 1)[:, None])
        tl.store(out + at, weight / tl.sum(weight, 1)[:, None], live)
    elif WHAT == "cumsum":
        tl.store(out + at, tl.cumsum(tile, 1), live)
    elif WHAT == "sort":
        tl.store(out + at, tl.sort(tile, 1, descending=True), live)
    else:
        tl.store(out + at, tile * 2, live)


ROW_REFERENCES = {
    "scale": lambda x: x * 2,
    "sum": lambda x: x.sum(1),
    "argmax": lambda x: x.argmax(1),
    "softmax": lambda x: x.softmax(1),
    "cumsum": lambda x: x.cumsum(1),
    "sort": lambda x: x.sort(1, descending=True)[0],
}


@cases("rows", *((what, columns) for what in ROW_REFERENCES for columns in (3, 8, 20, 1000)))
def _(what: str, columns: int) -> Pair:
    x, width = torch.randn(ELEMENTS // 4 // columns, columns), triton.next_power_of_2(columns)
    reference, height = functools.partial(ROW_REFERENCES[what], x), 1024 // width
    return launch(
        on_rows, (triton.cdiv(len(x), height),), unwritten(reference()), x, *x.shape, what, height, width
    ), reference


@triton.jit
def down_columns(out, x, rows, columns, ATOMIC: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    j = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    block = tl.make_block_ptr(
        x, (rows, columns), (columns, 1), (tl.program_id(1) * ROWS, tl.program_id(0) * COLUMNS), (ROWS, COLUMNS), (1, 0)
    )
    total = tl.zeros((COLUMNS,), tl.float32)
    for _ in range(0, ROWS if ATOMIC else rows, ROWS):
        total += tl.sum(tl.load(block, boundary_check=(0, 1), padding_option="zero"), 0)
        block = tl.advance(block, (ROWS, 0))
    if ATOMIC:
        tl.atomic_add(out + j, total, j < columns)
    else:
        tl.store(out + j, total, j < columns)


@cases("column sums", "loop", "atomic")
def _(how: str) -> Pair:
    x, out = torch.randn(1024, 1000), torch.empty(1000)
    kernel = launch(down_columns, (8, 32 if how == "atomic" else 1), out, x, *x.shape, how == "atomic", 32, 128)
    return lambda: (out.zero_(), kernel())[1], lambda: x.sum(0)


@triton.jit
def add_rows_at(out, x, places, WIDTH: tl.constexpr):
    j = tl.arange(0, WIDTH)
    tl.atomic_add(out + tl.load(places + tl.program_id(0)) * WIDTH + j, tl.load(x + tl.program_id(0) * WIDTH + j))


@cases("atomic rows", torch.float32, torch.bfloat16)
def _(dtype: torch.dtype) -> Pair:
    x, places, out = torch.randn(2048, 512).to(dtype), torch.randint(1000, (2048,)), torch.empty(1000, 512, dtype=dtype)
    kernel = launch(add_rows_at, (2048,), out, x, places, 512)
    return lambda: (out.zero_(), kernel())[1], lambda: torch.zeros_like(out).index_add_(0, places, x)


@triton.jit
def count_bins(out, x, BLOCK: tl.constexpr):
    tl.atomic_add(out + tl.load(x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)), 1)


@cases("atomic bins", 64, 50000)
def _(bins: int) -> Pair:
    x, out = torch.randint(bins, (ELEMENTS // 4,)), torch.empty(bins, dtype=torch.int32)
    kernel = launch(count_bins, (len(x) // 1024,), out, x, 1024)
    return lambda: (out.zero_(), kernel())[1], lambda: torch.bincount(x, minlength=bins)


@triton.jit
def add_bias(out, x, bias, count, columns, stride, BLOCK: tl.constexpr):
    flat = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    row, column, live = flat // columns, flat % columns, flat < count
    tl.store(out + flat, tl.load(x + row * stride + column, live) + tl.load(bias + column, live), live)


@cases("flat index", 3, 10, 48, 1000)
def _(columns: int) -> Pair:
    x, bias = torch.randn(ELEMENTS // columns, columns + 2)[:, :columns], torch.randn(columns)
    grid = (triton.cdiv(x.numel(), 1024),)
    return launch(add_bias, grid, unwritten(x + bias), x, bias, x.numel(), columns, x.stride(0), 1024), lambda: x + bias


@triton.jit
def by_element(out, x, y, step, WHAT: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if WHAT == "gather":
        result = tl.load(x + tl.load(y + i))
    elif WHAT == "stride":
        result = tl.load(x + i * step)
    elif WHAT == "pairs":
        result = tl.load(x + 2 * i) * tl.load(x + 2 * i + 1)
    elif WHAT == "divide":
        result = tl.load(y + i).to(tl.int32) // step
    elif WHAT == "pow":
        result = tl.extra.libdevice.pow(tl.load(x + i), tl.load(x + i + 1))
    elif WHAT == "gelu":
        value = tl.load(x + i)
        result = 0.5 * value * (1 + tl.erf(value * 0.7071067811865476))
    elif WHAT == "exp64":
        result = tl.exp(tl.load(x + i).to(tl.float64))
    else:
        result = tl.load(x + i)
    tl.store(out + i, result)


ELEMENT_REFERENCES = {
    "gather": lambda x, y: x.index_select(0, y),
    "stride": lambda x, y: x[::3].clone(),
    "pairs": lambda x, y: x[: 2 * len(y) : 2] * x[1 : 2 * len(y) : 2],
    "divide": lambda x, y: y.int() // 3,
    "pow": lambda x, y: x[: len(y)].pow(x[1 : len(y) + 1]),
    "gelu": lambda x, y: F.gelu(x[: len(y)]),
    "exp64": lambda x, y: x[: len(y)].double().exp(),
    "float16": lambda x, y: x[: len(y)].half(),
    "bfloat16": lambda x, y: x[: len(y)].bfloat16(),
}


@cases("elements", *ELEMENT_REFERENCES)
def _(what: str) -> Pair:
    count = ELEMENTS // 4
    x, y = torch.rand(3 * count) * 3, torch.randint(count, (count,))
    reference = functools.partial(ELEMENT_REFERENCES[what], x, y)
    return launch(by_element, (count // 1024,), unwritten(reference()), x, y, 3, what, 1024), reference


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    pairs.add_options(parser)
    pairs.compare(CASES, parser.parse_args(), tolerance=0.01)
