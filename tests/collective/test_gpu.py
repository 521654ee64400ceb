"""What only a GPU can show. With one, the other files run on it too, since it then backs npu."""

import os
import signal
import threading

import pytest
import torch
import torch.distributed as dist
import torch_npu

pytestmark = pytest.mark.skipif(not (torch.version.cuda and os.path.exists("/dev/nvidiactl")), reason="needs a GPU")


def use_streams(rank, size):
    hcom, side = dist.group.WORLD._get_backend(torch.device("npu")).get_hccl_comm_name(rank), torch.cuda.Stream()
    for place in ("npu", "cuda"):
        for async_op in (False, True):
            with torch.cuda.stream(side):
                values = torch.zeros(1 << 20, device=place)
                torch.cuda._sleep(100_000_000)  # a collective that ignored the stream would see zeros
                values += rank + 1
                work = dist.all_reduce(values, async_op=async_op)
            work.wait() if async_op else side.synchronize()
            assert values.unique().tolist() == [size * (size + 1) // 2]
    x, scales = torch.full((size, 128), -7, dtype=torch.int8).npu(), torch.full((size, 1), 0.5).npu()
    assert torch_npu.npu_quant_all_reduce(x, scales, hcom, size).float().unique().tolist() == [-3.5 * size]
    return dist.group.WORLD._get_backend(torch.device("npu"))._communicator._gpus is not None


@pytest.mark.parametrize("size", [1, 2])
def test_calls_follow_the_stream_and_use_nccl_only_with_a_gpu_each(ranks, size):
    used_nccl = ranks(use_streams, size, environment={"LOWLAND_BACKEND": "cuda"})
    assert used_nccl == [size <= torch.cuda.device_count()] * size


def wait_behind_a_kernel(rank, size, async_op):
    values = torch.ones(8, device="npu")
    dist.all_reduce(values)
    dist.barrier()
    torch.cuda._sleep(6_000_000_000)  # about 3 s
    done = torch.cuda.current_stream().record_event()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        dist.all_reduce(values, async_op=async_op).wait()
    return not done.query()


@pytest.mark.parametrize(("size", "async_op"), [(1, True), (2, False)])
def test_ctrl_c_ends_a_wait_for_the_gpu(ranks, size, async_op):
    if size <= torch.cuda.device_count() and not async_op:
        pytest.skip("a call through NCCL does not wait")
    assert all(ranks(wait_behind_a_kernel, size, async_op, environment={"LOWLAND_BACKEND": "cuda"}))
