"""One rank of a test. conftest.py runs this file with the job as its globals."""

import ctypes
import os
import pickle
import runpy
from datetime import timedelta

import torch
import torch.distributed as dist
import torch_npu

_NETWORK_NAMESPACE = 0x40000000


def main(job):
    rank, size = job["rank"], job["size"]
    os.chdir(job["folder"])
    if job["namespace"]:
        with open(f"/run/netns/{job['namespace']}") as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), _NETWORK_NAMESPACE) == 0
        os.environ["HCCL_SOCKET_IFNAME"] = "eth"
    os.environ.update(job["environment"])
    torch.set_num_threads(1)
    function = runpy.run_path(job["file"])[job["function"]]
    if job["join"]:
        torch_npu.npu.set_device(rank % 8)
        dist.init_process_group("hccl", f"file://{job['folder']}/store", timedelta(seconds=job["timeout"]), size, rank)
    result = function(rank, size, *job["arguments"])
    (job["folder"] / f"result{rank}").write_bytes(pickle.dumps(result))
    if job["join"] and dist.is_initialized():
        dist.destroy_process_group()


main(globals())
