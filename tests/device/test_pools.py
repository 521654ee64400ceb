"""A device's share of the host's memory, memory pools, and what `npu-smi` says."""

import ctypes
import os
import re
import subprocess
import sys

import acl
import psutil
import pytest
import torch
import torch_npu  # noqa: F401

from lowland.device import backend, capacity
from lowland.ops.vllm import sleep

pytestmark = pytest.mark.skipif(backend() != "cpu", reason="a GPU has memory of its own")


def test_free_memory_follows_this_process_alone():
    free, total = torch.accelerator.get_memory_info(5)
    x = torch.empty(1000, device="npu:5")
    assert torch.npu.mem_get_info(5) == (free - x.nbytes, total) and total <= psutil.virtual_memory().total / 3
    assert 8 * capacity.free_bytes(0, ranks=8) <= 2 * capacity.free_bytes(0, ranks=2) == 2 * total


def test_a_pool_takes_memory_from_a_library(tmp_path):
    (tmp_path / "a.c").write_text(
        "#include <stdlib.h>\nlong held;\n"
        "void *take(size_t size, int device, void *stream) { held += size; return malloc(size); }\n"
        "void give(void *data, size_t size, int device, void *stream) { held -= size; free(data); }\n"
    )
    subprocess.run(["cc", "-shared", "-fPIC", "a.c", "-o", "a.so"], cwd=tmp_path, check=True)
    held = ctypes.c_long.in_dll(ctypes.CDLL(tmp_path / "a.so"), "held")
    pool = torch.npu.MemPool(torch.npu.NPUPluggableAllocator(str(tmp_path / "a.so"), "take", "give").allocator())
    with torch.npu.use_mem_pool(pool, 0):
        kept = [torch.arange(9, device="npu:0") + 1, torch.empty(5, device="npu:0"), torch.ones(3).npu(0)]
        others = torch.ones(3), torch.ones(3, device="npu:1")
    others += (kept[0] * 2,)
    assert {each["address"] for each in pool.snapshot()} == {each.data_ptr() for each in kept}
    assert held.value == sum(each["total_size"] for each in pool.snapshot()) and kept[0].sum() == 45
    del kept, pool
    assert held.value == 0


def test_sleep_gives_pages_back_and_keeps_their_addresses():
    handles, backup = {}, torch.empty(1 << 24, dtype=torch.int32).zero_()
    sleep.init_module(lambda handle: handles.update({handle[2]: handle}), handles.pop)
    with torch.npu.use_mem_pool(
        torch.npu.MemPool(torch.npu.NPUPluggableAllocator(None, "my_malloc", "my_free")._allocator)
    ):
        x = torch.full_like(backup, 7, device="npu")
    (handle,), free, resident = handles.values(), torch.npu.mem_get_info()[0], psutil.Process().memory_info().rss
    assert acl.rt.memcpy(backup.data_ptr(), x.nbytes, x.data_ptr(), x.nbytes, 2) == 0
    sleep.python_unmap_and_release(*handle)
    assert torch.npu.mem_get_info()[0] == free + x.nbytes
    assert psutil.Process().memory_info().rss < resident - x.nbytes / 2
    sleep.python_create_and_map(*handle)
    assert acl.rt.memcpy(x.data_ptr(), x.nbytes - 1, backup.data_ptr(), x.nbytes, 1) != 0 and not x.any()
    assert acl.rt.memcpy(x.data_ptr(), x.nbytes, backup.data_ptr(), x.nbytes, 1) == 0 and (x == 7).all()
    del x
    assert not handles


def npu_smi(*arguments, **variables):
    command = [sys.executable, "-m", "lowland", "run", "npu-smi", *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)


def test_npu_smi():
    header, *rows = (re.split(r"\s{2,}", line) for line in npu_smi("info", "-m").stdout.splitlines())
    assert [row[header.index("Chip Phy-ID")] for row in rows] == list("01234567")
    memory = npu_smi("info", "-i", "11", "-t", "memory", ASCEND_RT_VISIBLE_DEVICES="11", LOWLAND_DEVICE_GIB=" 1.5")
    assert re.search(r"HBM Capacity\(MB\) +: 1536$", memory.stdout)
    assert "LOWLAND_DEVICE_GIB is '8GB'" in npu_smi("info", LOWLAND_DEVICE_GIB="8GB").stderr
    assert npu_smi("set", "-t", "reset").returncode == 2
