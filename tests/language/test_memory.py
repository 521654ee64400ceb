"""Pointers, block pointers, descriptors, atomics, and Ascend's gathers and scatters."""

import math

import pytest
import torch
import triton
import triton.language as tl
import triton.language.extra.cann.extension as al
from triton.language.extra.kernels import gather_2d_simd
from triton.tools.tensor_descriptor import TensorDescriptor

from lowland.device import backend


@triton.jit
def move_rows(addresses, row_bytes, sources, targets, count, MOST: tl.constexpr):
    """Each program moves rows within one array, which it knows only by its address."""
    array = tl.load(addresses + tl.program_id(0)).to(tl.pointer_type(tl.uint8))
    width = tl.load(row_bytes + tl.program_id(0))
    move = tl.arange(0, MOST)
    source = tl.load(sources + move, mask=move < count)[:, None]
    target = tl.load(targets + move, mask=move < count)[:, None]
    for start in range(0, width, 48):
        byte = start + tl.arange(0, 48)[None, :]
        live = (move[:, None] < count) & (byte < width)
        tl.store(array + target * width + byte, tl.load(array + source * width + byte, mask=live), mask=live)


@pytest.mark.parametrize("device", ["cpu", "npu"])
def test_pointers_that_are_loaded_from_memory(device):
    arrays = [torch.randn(6, 7, 5, device=device).half(), torch.randn(6, 33, device=device)]
    want = [array[[0, 1, 2, 1, 4, 0]] for array in arrays]
    addresses = torch.tensor([array.data_ptr() for array in arrays], dtype=torch.uint64, device=device)
    widths = torch.tensor([array[0].nbytes for array in arrays], device=device)
    sources, targets = (torch.tensor(rows, dtype=torch.int32, device=device) for rows in ([1, 0], [3, 5]))
    move_rows[(2,)](addresses, widths, sources, targets, 2, MOST=3)
    torch.testing.assert_close(arrays, want)


@triton.jit
def magnitudes(x, out, A: tl.constexpr, B: tl.constexpr, C: tl.constexpr):
    at = (tl.arange(0, A)[:, None, None] * B + tl.arange(0, B)[None, :, None]) * C + tl.arange(0, C)[None, None, :]
    tl.store(out + at, tl.abs(tl.load(x + at)))


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 10, 17)])
def test_three_axes_of_any_length(shape):
    x = torch.randn(shape, device="npu")
    out = torch.empty_like(x)
    magnitudes[(1, 1, 1)](x, out, *shape)
    torch.testing.assert_close(out, x.abs())


@triton.jit
def sum_of_blocks(x, out, rows, columns, PADDING: tl.constexpr):
    block = tl.make_block_ptr(x, (rows, columns), (columns, 1), (-1, 0), (4, 3), (1, 0))
    total = tl.zeros((4, 3), block.dtype.element_ty)
    for _ in range(tl.cdiv(columns, 3)):
        total += tl.load(block, boundary_check=(0, 1), padding_option=PADDING)
        block = block.advance((0, 3))
    tl.make_block_ptr(out, (4, 2), (2, 1), (0, 0), (4, 3), (1, 0)).store(total, boundary_check=(1,))


@pytest.mark.parametrize(("padding", "fill"), [("zero", 0), ("nan", math.nan)])
def test_block_pointers_pad_both_edges(padding, fill):
    x, out = torch.randn(2, 7), torch.zeros(5, 2)
    sum_of_blocks[(1,)](x, out, 2, 7, padding)
    want = torch.nn.functional.pad(x, (0, 2, 1, 1), value=fill).view(4, 3, 3).sum(1)[:, :2]
    torch.testing.assert_close(out, torch.cat([want, torch.zeros(1, 2)]), equal_nan=True)


@triton.jit
def add_transposed(source, out, rows, columns):
    target = tl.make_tensor_descriptor(out, [columns, rows], [rows, 1], [4, 4])
    i, j = tl.program_id(0) * 4, tl.program_id(1) * 4
    target.atomic_add([j, i], source.load([i, j]).T)


def test_descriptors_from_the_host_and_from_the_kernel():
    x, out = torch.randn(5, 6), torch.ones(6, 5)
    add_transposed[(2, 2)](TensorDescriptor.from_tensor(x, [4, 4]), out, 5, 6)
    torch.testing.assert_close(out, x.T + 1)


@triton.jit
def take_tickets(counter, largest, tickets, lock):
    tl.store(tickets + tl.program_id(0), tl.atomic_add(counter, 1))
    tl.atomic_max(largest + tl.arange(0, 2), -1.0 - tl.program_id(0), mask=tl.arange(0, 2) == 0)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(lock + 1, tl.load(lock + 1, volatile=True) + 1)
    tl.atomic_xchg(lock, 0)


def test_atomics_across_programs():
    counter, lock, tickets = (torch.zeros(count, dtype=torch.int32) for count in (1, 2, 500))
    largest = torch.full((2,), -9.0)
    take_tickets[(500,)](counter, largest, tickets, lock)
    assert sorted(tickets.tolist()) == list(range(500))
    assert (largest.tolist(), lock.tolist()) == ([-1, -9], [0, 500])


@triton.jit
def pass_on(shared, previous):
    at = tl.arange(0, 64)
    tl.store(previous + tl.program_id(0) * 64 + at, tl.atomic_xchg(shared + at, tl.program_id(0) + 1))


@pytest.mark.skipif(backend() != "cpu", reason="a GPU keeps no order")
def test_ascends_programs_exchange_tiles_in_order():
    shared, previous = (torch.zeros(rows, 64, dtype=torch.int32, device="npu") for rows in (1, 5000))
    pass_on[(5000,)](shared, previous)
    assert torch.equal(previous.cpu(), torch.arange(5000, dtype=torch.int32)[:, None].expand(-1, 64))


@triton.jit
def ascend_indexing(x, rows, gathered, selected, put, scattered):
    at = tl.arange(0, 2)[:, None] * 3 + tl.arange(0, 3)[None, :]
    row = tl.load(rows + tl.arange(0, 2))
    index = (row[:, None] + at) % 5
    values = al.gather_out_to_ub(x, index, 4, 0, (3, 1), (2, 3), (0, 0), other=-1.0)
    tl.store(gathered + at, values)
    al.scatter_ub_to_out(scattered, values, index, 4, 0, (3, 1), (2, 3), (0, 0))
    tail = al.index_select_simd(x, 0, row, (4, 3), (-1, 1), (-1, 3))
    tl.store(selected + at, tail)
    al.index_put(put, row, tail, 0, 4, (2, 3), (0, 1), (3, 1))


def test_ascends_gathers_and_scatters():
    x, rows = torch.arange(1.0, 13.0).view(4, 3), torch.tensor([3, 1])
    outputs = [torch.zeros(count, 3, device="npu") for count in (2, 2, 4, 4)]
    ascend_indexing[(1,)](x.npu(), rows.npu(), *outputs)
    gathered, selected, put, scattered = (each.tolist() for each in outputs)
    assert gathered == [[10, -1, 3], [-1, 2, 6]]
    assert scattered == [[0, 2, 3], [0, 0, 6], [0, 0, 0], [10, 0, 0]]
    assert selected == [[11, 12, 0], [5, 6, 0]]
    assert put == [[0, 0, 0], [0, 5, 6], [0, 0, 0], [0, 11, 12]]


def test_the_shipped_gather_kernel():
    x, index = torch.randn(5, 9, device="npu"), torch.randint(9, (5, 4), device="npu")
    out = torch.empty(5, 4, device="npu")
    gather_2d_simd[(2,)](x, index, out, 5, 9, 4, XBLOCK=3, XBLOCK_SUB=2)
    torch.testing.assert_close(out, x.gather(1, index))


@triton.jit
def halves(out, WAIT_FIRST: tl.constexpr):
    if not WAIT_FIRST:
        with al.scope(core_mode="cube"):
            al.sync_block_set("cube", "vector", 3)
    with al.scope(core_mode="vector"):
        al.sync_block_wait("cube", "vector", 3)
        tl.store(out + al.sub_vec_id(), al.sub_vec_id() + al.sub_vec_num())


def test_cube_and_vector_code_runs_in_order_or_says_that_it_cannot():
    out = torch.zeros(2, dtype=torch.int32, device="npu")
    halves[(1,)](out, WAIT_FIRST=False)
    assert out.tolist() == [2, 3]
    with pytest.raises(RuntimeError, match="not set yet"):
        halves[(1,)](out, WAIT_FIRST=True)
