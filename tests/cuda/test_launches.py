import ctypes
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import triton
import triton.language as tl

from lowland._core import cuda
from lowland.jit.arguments import Memory


@triton.jit
def mark_program(out):
    x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    at = (z * tl.num_programs(1) + y) * tl.num_programs(0) + x
    tl.store(out + at, tl.load(out + at) + at + 1)


@pytest.mark.parametrize("grid", [(2, 3, 4), (1, 65540, 1), (1, 1, 65537)])
def test_each_program_of_any_grid_runs_once(gpu, grid):
    out = torch.zeros(grid[0] * grid[1] * grid[2], dtype=torch.int32)
    gpu.launch(mark_program, grid, out)
    assert torch.equal(out, torch.arange(1, len(out) + 1, dtype=torch.int32))


@triton.jit
def checked(x, out, N: tl.constexpr):
    i = tl.arange(0, N)
    value = tl.load(x + i)
    tl.device_assert(value >= 0, "no negatives")
    tl.store(out + i, value)


def test_a_failed_assertion_stops_the_program_and_spares_the_context(gpu):
    x, out = torch.ones(1000), torch.zeros(1000)
    x[777] = -1
    with pytest.raises(Exception, match="no negatives"):
        gpu.launch(checked, (2,), x, out, N=1000, debug=True)
    assert not out.any()
    gpu.launch(checked, (2,), x.abs(), out, N=1000, debug=True)
    assert out.all()


@triton.jit
def talk(x):
    tile = tl.load(x + tl.arange(0, 2)[:, None] * 3 + tl.arange(0, 3)[None, :])
    tl.device_print('100% "$0"', tile, tile.to(tl.int8))
    tl.device_print("bits", tl.sum(tile), hex=True)


def test_printing_matches_the_cpu(gpu, capfd, monkeypatch):
    monkeypatch.setenv("TRITON_DEVICE_PRINT", "1")
    x = torch.arange(6) - 2.5 * 2
    talk[(1,)](x)
    want = capfd.readouterr().out
    gpu.launch(talk, (1,), x)
    ctypes.CDLL(None).fflush(None)
    assert capfd.readouterr().out == want
    assert want.count("\n") == 13


@triton.jit
def reverse(x, N: tl.constexpr):
    row = x + tl.program_id(0).to(tl.int64) * N
    i = tl.arange(0, N)
    tl.store(row + i, tl.load(row + N - 1 - i) + 1)


def test_a_grid_with_more_scratch_than_one_launch_gets(real_gpu):
    x = torch.randint(100, (300, 1 << 20), dtype=torch.int32, device="cuda")
    want = x.flip(1) + 1
    reverse[(300,)](x, N=1 << 20)
    assert torch.equal(x, want)


@pytest.mark.parametrize("n", [512, 1 << 17])
def test_launches_follow_the_stream_into_a_graph(real_gpu, n):
    x, graph = torch.zeros(4, n, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        reverse[(4,)](x, N=n)
    assert not x.any()
    graph.replay()
    graph.replay()
    assert (x == 2).all()


def test_compiled_functions_run_around_kernels(real_gpu):
    def work(x):
        y = x * 2
        reverse[(1,)](y, N=16)
        return y.sin()

    x = torch.arange(16.0, device="cuda")
    torch.testing.assert_close(torch.compile(work, fullgraph=True)(x), (x.flip(0) * 2 + 1).sin())


def test_launches_that_start_early_see_earlier_work(real_gpu):
    x = torch.randint(100, (1000, 4096), dtype=torch.int32, device="cuda")
    want = x + 300
    for _ in range(50):
        for length in 4096, 1024, 1024, 4096:
            reverse[(x.numel() // length,)](x, N=length)
        x += 2
    assert torch.equal(x, want)


def test_reported_cores_fill_the_gpu(real_gpu, monkeypatch):
    processors = cuda.describe(0)[2]
    assert torch.npu.get_device_properties().vector_core_num == 8 * processors
    assert triton.runtime.driver.active.utils.get_aicore_num() == 2 * processors
    monkeypatch.setenv("LOWLAND_SOC", "Ascend910B1")
    assert torch.npu.get_device_properties().vector_core_num == 48


def test_threads_launch_one_kernel_on_several_gpus(gpu):
    outs = [torch.zeros(50, dtype=torch.int32) for _ in range(4)]

    def work(index):
        device = f"cuda:{index % cuda.count()}"
        out = outs[index] if gpu.emulated else outs[index].to(device)
        for _ in range(20):
            mark_program[(50,)](Memory(out.data_ptr(), out.dtype, device))
        return out.cpu()

    with ThreadPoolExecutor(4) as pool:
        for out in pool.map(work, range(4)):
            assert torch.equal(out, 20 * torch.arange(1, 51, dtype=torch.int32))
    with pytest.raises(ValueError, match="there is no GPU 63"):
        mark_program[(1,)](Memory(outs[0].data_ptr(), torch.int32, "cuda:63"))


@triton.jit
def walk(bounds, out, STEP: tl.constexpr):
    trips, total = 0, tl.zeros((), tl.int64)
    for i in range(tl.load(bounds), tl.load(bounds + 1), STEP or tl.load(bounds + 2)):
        trips += 1
        total = total * 3 + i
    tl.store(out, trips)
    tl.store(out + 1, total)


@pytest.mark.parametrize("dtype", [torch.int16, torch.int32, torch.int64])
@pytest.mark.parametrize("step", [1, 3, -3])
def test_long_loops_make_each_trip_once(gpu, dtype, step):
    """They run in stretches of 1,024 trips, and look for Ctrl-C in between."""
    edge = torch.iinfo(dtype).max if step > 0 else torch.iinfo(dtype).min
    for trips in 0, 1, 1023, 1024, 1025, 2048, 5000:
        for start, stop in (-7, trips * step - 7), (edge - trips * step, edge), (edge, edge - trips * step):
            bounds = torch.tensor([start, stop, step], dtype=dtype)
            gpu.agree(walk, (1,), bounds, torch.zeros(2, dtype=torch.int64), STEP=int(step == 1))


@pytest.mark.parametrize("grid", [((1 << 24) + 5, 1, 1), (300, 300, 300)])
@pytest.mark.parametrize("captured", [False, True])
def test_each_program_of_a_huge_grid_runs_once(real_gpu, grid, captured):
    out, graph = torch.zeros(grid[0] * grid[1] * grid[2], dtype=torch.int32, device="cuda"), torch.cuda.CUDAGraph()
    if captured:
        with torch.cuda.graph(graph):
            mark_program[grid](out)
        graph.replay()
    else:
        mark_program[grid](out)
    assert torch.equal(out, torch.arange(1, len(out) + 1, dtype=torch.int32, device="cuda"))
