"""Tuning, streams and Ctrl-C beside a real GPU."""

import contextlib
import os
import signal
import threading

import pytest
import torch
import triton
import triton.language as tl


@triton.jit
def step(x, marks, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(x + at, tl.load(x + at, at < 4) + 1, at < 4)
    tl.store(marks + BLOCK, 1)


@pytest.mark.parametrize("settings", [{}, {"post_hook": lambda *_, **__: None}], ids=["copies", "in place"])
@pytest.mark.parametrize("where", ["cuda", "npu", "pinned"])
def test_tuning_leaves_one_launch(real_gpu, where, settings):
    if where == "npu":
        import torch_npu  # noqa: F401
    configs = [triton.Config({"BLOCK": size}) for size in (8, 16)]
    kernel = triton.autotune(configs, key=[], cache_results=False, **settings)(step)
    x = torch.zeros(9).pin_memory() if where == "pinned" else torch.zeros(9, device=where)
    marks = torch.zeros(17, device="npu" if where == "npu" else "cuda")
    kernel[(1,)](x[1:], marks)
    assert marks.sum().item() == 1 and x.tolist() == [0] + [1] * 4 + [0] * 4 and len(kernel.configs_timings) == 2


@triton.jit
def wait_for(flag, out):
    while tl.load(flag, volatile=True) == 0:
        pass
    tl.device_assert(tl.load(flag) == 1)
    tl.store(out, 7)


def test_a_compiled_kernel_goes_to_the_stream_that_is_named(real_gpu):
    flag, out, stream = torch.zeros(1).pin_memory(), torch.zeros(1, device="cuda"), torch.cuda.Stream()
    kernel = wait_for.warmup(flag, out, grid=(1,))
    torch.cuda.synchronize()
    kernel[(1, 1, 1)](flag, out, stream=stream.cuda_stream)
    busy = not stream.query(), not torch.cuda.current_stream().query()
    flag[0] = 1
    stream.synchronize()
    assert busy == (True, False) and out.item() == 7


@contextlib.contextmanager
def ctrl_c_soon():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        signal.signal(signal.SIGINT, before)


def test_ctrl_c_ends_the_wait_for_a_kernel(real_gpu):
    flag, out = torch.zeros(1).pin_memory(), torch.zeros(1, device="cuda")
    wait_for.warmup(flag, out, grid=(1,), debug=True)
    release = threading.Timer(20, flag.fill_, (1,))
    release.start()
    with ctrl_c_soon():
        wait_for[(1,)](flag, out, debug=True)
    assert flag[0] == 0
    flag[0] = 1
    release.cancel()
    assert out.item() == 7


def assert_ends_behind_other_work(wait, stream=None):
    """PyTorch's kernel, which Ctrl-C cannot stop, takes about 3 s."""
    torch.cuda.synchronize()
    with stream or contextlib.nullcontext():
        torch.cuda._sleep(6_000_000_000)
        done = torch.cuda.current_stream().record_event()
    with ctrl_c_soon():
        wait()
    assert not done.query()
    torch.cuda.synchronize()


@pytest.mark.parametrize("what", ["device", "other stream", "stream", "event"])
def test_ctrl_c_ends_the_npu_waits(real_gpu, what):
    import torch_npu  # noqa: F401

    waits = {
        "stream": torch.npu.current_stream().synchronize,
        "event": lambda: torch.npu.current_stream().record_event().synchronize(),
    }
    stream = torch.npu.Stream() if what == "other stream" else None
    assert_ends_behind_other_work(waits.get(what, torch.npu.synchronize), stream)
