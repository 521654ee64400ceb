"""A masked-off lane never touches memory: each array ends, or starts, at a page that faults."""

import ctypes
import mmap

import numpy as np
import pytest
import triton
import triton.language as tl


def fenced(count, dtype, at_end):
    pages = mmap.mmap(-1, 3 * mmap.PAGESIZE)
    memory = np.frombuffer(pages, np.uint8)
    for page in (0, 2):
        start = ctypes.c_void_p(memory.ctypes.data + page * mmap.PAGESIZE)
        assert ctypes.CDLL(None).mprotect(start, mmap.PAGESIZE, 0) == 0
    usable = memory[mmap.PAGESIZE : 2 * mmap.PAGESIZE].view(dtype)
    return usable[-count:] if at_end else usable[:count]


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32, np.int64])
def test_lanes_past_either_end_are_never_touched(dtype, isa):
    @triton.jit
    def copy(source, targets, places, bounded, by_data, backwards, gathered, rows, n, BLOCK: tl.constexpr):
        i = tl.arange(0, BLOCK) - 21
        inside = (i >= 0) & (i < n)
        tl.store(bounded + i, tl.load(source + i, inside), inside)
        wanted = tl.load(targets + tl.arange(0, BLOCK)) != 0
        tl.store(by_data + i, tl.load(source + i, wanted), wanted)
        tl.store(backwards + n - 1 - i, tl.load(source + n - 1 - i, inside), inside)
        place = tl.load(places + tl.arange(0, BLOCK))
        tl.store(gathered + place, tl.load(source + place, wanted), wanted)
        flat = tl.arange(0, 12)[:, None] * 11 + tl.arange(0, 11)[None, :]
        tl.store(rows + flat, tl.load(source + flat, flat < n), flat < n)

    for n in (2, 7, 8, 31, 33, 65):
        for at_end in (False, True):
            source, *copies = (fenced(n, dtype, at_end) for _ in range(6))
            source[:] = np.arange(1, n + 1)
            i = np.arange(150, dtype=np.int32) - 21
            wanted = (i >= 0) & (i < n)
            copy[(1,)](source, wanted.astype(np.int8), np.where(wanted, i, i * 30), *copies, n, BLOCK=150)
            for result in copies:
                np.testing.assert_array_equal(result, source)


def test_a_tile_that_ends_inside_a_vector_stops_there(isa):
    @triton.jit
    def double_and_sum(x, total, BLOCK: tl.constexpr):
        values = tl.load(x + tl.arange(0, BLOCK))
        tl.store(total, tl.sum(values))
        tl.store(x + tl.arange(0, BLOCK), values * 2)

    for length in (5, 43):
        x, total = fenced(length, np.float32, at_end=True), np.zeros(1, np.float32)
        x[:] = np.arange(length)
        double_and_sum[(1,)](x, total, length)
        assert total[0] == length * (length - 1) / 2
        np.testing.assert_array_equal(x, 2 * np.arange(length))
