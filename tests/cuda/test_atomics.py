import pytest
import torch
import triton
import triton.language as tl


@triton.jit
def contended(x, sums, lows, highs, programs, N: tl.constexpr):
    i = tl.arange(0, N)
    value = tl.load(x + tl.program_id(0) * N + i)
    tl.atomic_add(sums + i % 7, value, mask=i != 2)
    tl.atomic_min(lows + i, value)
    tl.atomic_max(highs + i % 3, value)
    tl.atomic_add(programs, 1)
    tl.atomic_add(programs + 1 + tl.arange(0, 2), 1)


@pytest.mark.parametrize(
    "dtype",
    [torch.int8, torch.int16, torch.int32, torch.int64, torch.float16, torch.bfloat16, torch.float32, torch.float64],
)
def test_each_atomic_happens_once(gpu, dtype):
    x = torch.randint(-2, 3, (6, 150)).to(dtype)
    results = [torch.zeros(150, dtype=dtype) for _ in range(3)]
    gpu.agree(contended, (6,), x, *results, torch.zeros(3, dtype=torch.int32), N=150)


@triton.jit
def add_rows(x, totals, length, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.atomic_add(totals + i, tl.load(x + tl.program_id(0) * N + i), i < length, sem="relaxed")


@pytest.mark.parametrize(
    ("dtype", "width", "length", "offset"),
    [
        (torch.float32, 1024, 1001, 0),
        (torch.float16, 64, 48, 0),
        (torch.bfloat16, 2048, 2048, 0),
        (torch.bfloat16, 512, 500, 1),
    ],
)
def test_rows_of_floats_are_added_by_vectors(gpu, dtype, width, length, offset):
    x, totals = torch.randint(-2, 3, (9, width)).to(dtype), torch.ones(width + 8, dtype=dtype)[offset:]
    assert "add_words" in gpu.agree(add_rows, (9,), x, totals, length, width).source


@triton.jit
def old_values(x, out, N: tl.constexpr):
    i, few = tl.arange(0, N), tl.arange(0, 3)
    first = tl.atomic_xor(x + i, i.to(x.dtype.element_ty), mask=i % 4 != 1)
    second = tl.atomic_cas(x + N - 1 - i, first, first + 1)
    third = tl.sum(tl.atomic_xchg(x + few, 9), 0) + tl.atomic_or(x + 5, 16)
    tl.store(out + i, first + second + third)


@pytest.mark.parametrize("dtype", [torch.int16, torch.int32, torch.int64])
def test_every_thread_sees_the_old_value(gpu, dtype):
    x = torch.randint(3, (700,)).to(dtype)
    gpu.agree(old_values, (1,), x, torch.zeros_like(x), N=700)


@triton.jit
def under_lock(lock, totals, N: tl.constexpr):
    i = tl.arange(0, N)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(totals + i, tl.load(totals + N - 1 - i) + 1)
    tl.atomic_xchg(lock, 0)


def test_a_lock_orders_plain_accesses(gpu):
    programs = 5 if gpu.emulated else 2000
    totals = torch.zeros(1024, dtype=torch.int32)
    gpu.launch(under_lock, (programs,), torch.zeros(1, dtype=torch.int32), totals, N=1024)
    assert totals.tolist() == [programs] * 1024


@triton.jit
def pass_on(slots, out, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.store(out + tl.program_id(0) * N + i, tl.atomic_xchg(slots + i, tl.program_id(0) + 1 + 0 * i))


def test_ascend_programs_exchange_tiles_in_order(real_gpu):
    import torch_npu  # noqa: F401

    slots, out = (torch.zeros(shape, dtype=torch.int32, device="npu") for shape in [256, (300, 256)])
    pass_on[(300,)](slots, out, N=256)
    assert torch.equal(out.cpu(), torch.arange(300, dtype=torch.int32)[:, None].expand(300, 256))


@triton.jit
def copy_once_set(flags, x, out):
    i = tl.arange(0, 64)
    tl.atomic_poll(flags + i, 1)
    tl.atomic_store(out + i, tl.atomic_load(x + i), mask=i < 50)


def test_atomic_loads_stores_and_polls(gpu):
    gpu.agree(copy_once_set, (1,), torch.ones(64, dtype=torch.int32), torch.randn(64).half(), torch.zeros(64).half())
