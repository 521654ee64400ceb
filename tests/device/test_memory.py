import ctypes

import pytest
import torch
import torch_npu

from lowland.device import backend


def test_memory_figures():
    before = torch.npu.memory_allocated(6)
    torch.npu.reset_peak_memory_stats(6)
    x = torch.empty(1000, device="npu:6")
    assert torch.npu.memory_allocated(6) == torch.accelerator.memory_allocated(6) == before + x.nbytes
    assert torch.npu.memory_reserved(6) >= x.nbytes
    del x
    assert (torch.npu.memory_allocated(6), torch.npu.max_memory_allocated(6)) == (before, before + 4000)
    free, total = torch.npu.mem_get_info()
    assert 0 < free <= total == torch.npu.get_device_properties().total_memory


@pytest.mark.skipif(backend() != "cpu", reason="CUDA's allocator pools its memory")
def test_host_memory_has_room_for_a_kernel_to_overrun():
    usable_bytes = ctypes.CDLL(None).malloc_usable_size
    x = torch.ones(3).npu()
    results = [x, x + 1, torch.zeros_like(x), x.new_empty(0).resize_(9), x.abs(), x.half().rsqrt(), x.bool().abs()]
    results += torch_npu.npu_rms_norm(x, x)
    for storage in (torch.UntypedStorage(8, device="npu"), *(each.untyped_storage() for each in results)):
        assert usable_bytes(ctypes.c_void_p(storage.data_ptr())) >= storage.nbytes() + 4096
    for plain in (torch.ones(3), x.cpu()):
        assert usable_bytes(ctypes.c_void_p(plain.data_ptr())) < 4096


@pytest.mark.parametrize(
    "allocate",
    [
        lambda x, count: x.new_empty(count),
        lambda x, count: x.expand(count) + 1,
        lambda x, count: x.resize_(count),
        lambda x, count: x.untyped_storage().resize_(count),
        lambda x, count: torch.UntypedStorage(count, device=x.device),
    ],
)
def test_running_out_of_memory_can_be_survived(allocate):
    x, failures = torch.ones(1, device="npu:4"), torch.npu.memory_stats(4)["num_ooms"]
    with pytest.raises(torch.OutOfMemoryError, match="^NPU out of memory"):
        allocate(x, 1 << 56)
    assert torch.npu.memory_stats(4)["num_ooms"] == failures + 1 and x.tolist() == [1]
