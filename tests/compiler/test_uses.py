"""Which arguments the compiler says that a kernel reads and writes."""

import pytest
import torch
import triton
import triton.language as tl


@triton.jit
def copies(a, b, c, n):
    tl.load(c)
    tl.store(b + tl.arange(0, 8), tl.load(a + tl.arange(0, 8)))


@triton.jit
def rotates_pointers(a, b, c, n):
    first, second, third = a + tl.arange(0, 8), b + tl.arange(0, 8), c + tl.arange(0, 8)
    for _ in range(n):
        tl.store(first, 1)
        first, second, third = second, third, first


@triton.jit
def selects(a, b, c, n):
    at = tl.arange(0, 8)
    tl.store(tl.where(at < n, a + at, b + at), tl.load(c))


@triton.jit
def advances_a_block(a, b, c, n):
    block = tl.make_block_ptr(b, (8,), (1,), (0,), (2,), (0,))
    for _ in range(n):
        tl.store(block, tl.load(a + tl.arange(0, 2)))
        block = tl.advance(block, (2,))


@triton.jit
def adds_atomically(a, b, c, n):
    tl.atomic_add(a + tl.arange(0, 8), 1)
    tl.atomic_cas(c, 0, 1)


@triton.jit
def follows_a_table(a, b, c, n):
    tl.store(tl.load(a).to(tl.pointer_type(tl.int64)), 1)


@triton.jit
def goes_through_an_integer(a, b, c, n):
    tl.store((b.to(tl.int64) + 8).to(tl.pointer_type(tl.int64)), 1)


@triton.jit
def offsets_one_by_another(a, b, c, n):
    tl.store(a + (b.to(tl.int64) - a.to(tl.int64)) // 8, 1)


@pytest.mark.parametrize(
    ("kernel", "needed", "read", "written", "elsewhere"),
    [
        (copies, "ab", "a", "b", False),
        (rotates_pointers, "abcn", "", "abc", False),
        (selects, "abcn", "c", "ab", False),
        (advances_a_block, "abn", "a", "b", False),
        (adds_atomically, "ac", "ac", "ac", False),
        (follows_a_table, "a", "a", "", True),
        (goes_through_an_integer, "b", "", "b", True),
        (offsets_one_by_another, "ab", "", "ab", False),
    ],
)
def test_uses(kernel, needed, read, written, elsewhere):
    uses = kernel.warmup(*torch.zeros(3, 8, dtype=torch.int64), 3, grid=(1,)).uses
    assert ["".join("abcn"[at] for at in each) for each in uses[:3]] == [needed, read, written]
    assert uses.writes_elsewhere == elsewhere


def test_each_of_many_arguments_is_told_apart():
    @triton.jit
    def kernel(first, middle, last):
        for at in tl.static_range(len(first)):
            tl.store(last, tl.load(first[at]) + tl.load(middle))

    x = torch.zeros(4)
    uses = kernel.warmup((x,) * 100, x, x, grid=(1,)).uses
    assert (uses.read, uses.written) == ((0, 1), (2,))
