"""Forming a group: ranks that never come or die, and stores that have seen earlier attempts."""

import random
import signal
import subprocess
import sys
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist


def join_incomplete_group(rank, size, expected):
    store = dist.FileStore("store", size + 1)
    if rank == 1:
        signal.setitimer(signal.ITIMER_REAL, 1.0)  # which kills
    with pytest.raises(dist.DistBackendError, match=expected):
        dist.init_process_group("hccl", store=store, rank=rank, world_size=size + 1)


def test_a_rank_that_never_comes_is_named(ranks):
    ranks(
        join_incomplete_group,
        1,
        "after 0.2 s joining the group, waiting for rank 1",
        join=False,
        environment={"HCCL_CONNECT_TIMEOUT": "0.2"},
    )


def test_a_rank_that_dies_while_the_group_joins_is_named(ranks):
    ranks.start(join_incomplete_group, 2, "rank 1 died", join=False)
    ranks.results(but=[1])


def join_with_own_size(rank, size):
    with pytest.raises(dist.DistBackendError, match=f"ranks disagree: rank {rank} expects {2 + rank} ranks"):
        dist.init_process_group("hccl", store=dist.FileStore("store"), rank=rank, world_size=2 + rank)


def test_ranks_that_disagree_on_the_size_hear_so(ranks):
    ranks(join_with_own_size, 2, join=False)


def join_after_failed_attempts(rank, size, seed):
    """In each round some ranks try in vain, and then all come, in any order."""
    store, draws = dist.FileStore("store"), random.Random(seed)
    for attempt in range(4):
        in_vain, delays = draws.sample(range(size), draws.randrange(size)), draws.sample(range(size), size)
        if rank in in_vain:
            with pytest.raises(dist.DistBackendError, match="timed out"):
                dist.init_process_group("hccl", None, timedelta(seconds=0.1), size, rank, store)
            dist.distributed_c10d._world.group_count = 0  # as in a new process
        store.add(f"ready{attempt}", 1)
        while store.add(f"ready{attempt}", 0) < size:
            time.sleep(0.005)
        time.sleep(0.03 * delays[rank])
        dist.init_process_group("hccl", None, timedelta(seconds=60), size, rank, store)
        dist.all_reduce(total := torch.tensor(rank + attempt).npu())
        assert total.item() == sum(range(attempt, attempt + size))
        dist.destroy_process_group()


@pytest.mark.parametrize("hosts, seed", [(2, 0), (3, 1), ((0, 1, 0), 2)], ids=str)
def test_a_group_forms_whatever_earlier_attempts_left_in_the_store(ranks, hosts, seed):
    ranks(join_after_failed_attempts, hosts, seed, join=False)


RESTARTED = """
import os, pathlib, threading, time
import torch, torch.distributed as dist, torch_npu

rank, entered = int(os.environ["RANK"]), pathlib.Path("entered")
if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
    while rank == 1:
        time.sleep(0.01)
        if entered.exists():
            os._exit(1)
    threading.Timer(0.5, entered.touch).start()
dist.init_process_group("hccl")
dist.all_reduce(total := torch.ones(1).npu())
pathlib.Path(f"sum{rank}").write_text(str(total.item()))
"""


def test_torchrun_restarts_a_job_that_lost_a_rank_before_it_joined(tmp_path, free_port):
    (tmp_path / "job.py").write_text(RESTARTED)
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--max-restarts=1", f"--master-port={free_port}"]
    command = [sys.executable, "-m", "lowland", "run", *torchrun, "--master-addr=127.0.0.1", "job.py"]
    with subprocess.Popen(command, cwd=tmp_path) as launcher:
        try:
            assert launcher.wait(200) == 0
        finally:
            launcher.terminate()  # it ends its ranks
    assert [(tmp_path / f"sum{rank}").read_text() for rank in range(2)] == ["2.0"] * 2
